-- Runs inside Valkey and makes every change to a shard. layout.py describes the keys.
-- A call is atomic and reaches the append-only file before its reply leaves.

local call, pcall_command

local function bind_api()  -- Valkey offers these only once the library is loaded
  call, pcall_command = redis.call, redis.pcall
end

local function unlink_all(prefix)
  for _, name in ipairs(call('KEYS', prefix .. '*')) do call('UNLINK', name) end
end

-- Values

local function is_bulk(stored)
  return string.sub(stored, 1, #BULK_MARK) == BULK_MARK
end

local function is_grown(stored)
  return is_bulk(stored) and string.sub(stored, -1) == GROWN
end

local function load(space, key)
  local stored = call('HGET', space .. 'keys', key)
  if not (stored and is_bulk(stored)) then return stored end
  if is_grown(stored) then return call('GET', space .. 'grown/' .. key) end
  return call('HGET', space .. 'bulk', key)
end

-- Returns whether the key is new.
local function save(space, key, value)
  local long = #value > MAX_INLINE or is_bulk(value)
  if long then call('HSET', space .. 'bulk', key, value) end
  if call('HSET', space .. 'keys', key, long and BULK_MARK .. #value or value) == 1 then return true end
  if not long then call('HDEL', space .. 'bulk', key) end
  call('UNLINK', space .. 'grown/' .. key)
  return false
end

-- Sidecars of format 1

local function has_format_1_links()
  if CALLER_FORMAT == 1 then return true end
  local counts = call('PUBSUB', 'NUMSUB', NOTICE_CHANNEL, MUTABLE_CHANNEL)
  return counts[2] > counts[4]
end

local function make_values_whole()
  if call('HDEL', GENERATION_KEY, 'grown') == 0 then return end
  for _, name in ipairs(call('KEYS', ROOT .. '*/grown/*')) do
    local space, key = string.match(name, '^(' .. ROOT .. '%d+/space/[^/]*/)grown/(.*)$')
    if space then save(space, key, call('GET', name)) end
  end
end

-- They neither hold leases nor wait for any, so caches are dropped after the change.
local function drop_caches()
  if has_format_1_links() then call('PUBLISH', NOTICE_CHANNEL, 'stale') end
  return 1
end

-- Nor do they know that these keys are cached.
local function mentions_symmetric_memory(args)
  for _, argument in ipairs(args) do
    if #argument <= MAX_INLINE and string.find(argument, 'SymmetricMemory/', 1, true) then return true end
  end
end

-- Counters. Lua's numbers are doubles, so Valkey does all the arithmetic.

local MIN, MAX = '-9223372036854775808', '9223372036854775807'

-- For what HINCRBY refuses and PyTorch accepts: text such as " 007x", and overflow.
local function increment_leniently(space, key, delta)
  local sign, digits = string.match(load(space, key), '^%s*([+-]?)0*(%d+)')
  local limit = sign == '-' and string.sub(MIN, 2) or MAX
  if not digits or #digits > #limit or (#digits == #limit and digits > limit) then return false end
  save(space, key, (sign == '-' and digits ~= '0') and '-' .. digits or digits)
  local keys = space .. 'keys'
  if type(pcall_command('HINCRBY', keys, key, delta)) ~= 'number' then
    -- Shift by 2^64 in steps that each stay in range.
    for _, step in ipairs(sign == '-' and {MAX, '1', delta, MAX, '1'} or {MIN, delta, MIN}) do
      call('HINCRBY', keys, key, step)
    end
  end
  return true
end

-- The new total, as text if a double cannot hold it, or false if the value is no counter.
local function increment(space, key, delta)
  local total = pcall_command('HINCRBY', space .. 'keys', key, delta)
  if type(total) ~= 'number' then
    if not increment_leniently(space, key, delta) then return false end
  elseif total < 1e15 and total > -1e15 then
    return total
  end
  return call('HGET', space .. 'keys', key)
end

-- Waiters. A token stays in its key's list until it is woken or withdrawn, so a sidecar that missed
-- a message can tell from the list.

local OLDER = 'older'  -- at the head of a list, in place of the tokens that were moved to a sorted set
local MAX_SEARCHED = 128

local function waiter_keys(space, key)
  return space .. 'waiters/' .. key, space .. 'older/' .. key
end

local function split_tokens(joined)
  local tokens = {}
  for at = 1, #joined, TOKEN_SIZE do tokens[#tokens + 1] = string.sub(joined, at, at + TOKEN_SIZE - 1) end
  return tokens
end

-- A list is the cheapest to join and to wake, but not to search. Nor can a token be found in a crowd.
local function index(list, older)
  local last = call('ZRANGE', older, '-1', '-1', 'WITHSCORES')[2] or 0
  for _, element in ipairs(call('LRANGE', list, '0', '-1')) do
    for _, token in ipairs(element == OLDER and {} or split_tokens(element)) do
      last = last + 1
      call('ZADD', older, last, token)
    end
  end
  call('DEL', list)
  call('RPUSH', list, OLDER)
end

local function slot_of(token)
  return string.sub(token, LINK_ID_SIZE + 1, ADDRESS_SIZE)
end

local function make_searchable(list, older, token)
  if call('LLEN', list) > MAX_SEARCHED then return index(list, older) end
  if slot_of(token) == NO_SLOT then return end
  for _, element in ipairs(call('LRANGE', list, '0', '-1')) do
    if #element > TOKEN_SIZE then return index(list, older) end
  end
end

local function remove_token(list, older, token)
  if call('LREM', list, '1', token) == 1 then return 1 end
  if call('ZREM', older, token) == 0 then return 0 end
  if call('EXISTS', older) == 0 then call('LPOP', list) end
  return 1
end

-- Valkey 9.1 garbles a message above 16 KiB if its publisher is also its subscriber.
local MAX_WAKE = 512 * TOKEN_SIZE

local function wake(link, tokens)
  for at = 1, #tokens, MAX_WAKE do call('PUBLISH', WAKE_CHANNEL .. link, string.sub(tokens, at, at + MAX_WAKE - 1)) end
end

local function wake_all(space, key)
  local list = space .. 'waiters/' .. key
  local tokens = call('LRANGE', list, '0', '-1')
  if #tokens == 0 then return end
  call('DEL', list)
  if tokens[1] == OLDER then
    local newer, _, older = tokens, waiter_keys(space, key)
    tokens = call('ZRANGE', older, '0', '-1')
    call('UNLINK', older)
    for at = 2, #newer do tokens[#tokens + 1] = newer[at] end
  end
  local first, link = 1, string.sub(tokens[1], 1, LINK_ID_SIZE)
  for at = 2, #tokens + 1 do
    local next_link = tokens[at] and string.sub(tokens[at], 1, LINK_ID_SIZE)
    if next_link ~= link then
      wake(link, table.concat(tokens, '', first, at - 1))
      first, link = at, next_link
    end
  end
end

-- `name` is any key of the generation.
local function fences_key(name, link)
  return string.match(name, '^.-/.-/') .. 'fences/' .. link
end

local function is_fenced(name, link, slot)
  return slot ~= NO_SLOT and call('SISMEMBER', fences_key(name, link), slot) == 1
end

-- The first token whose link has received it, or the first crowd, if any.
local function wake_first(range_command, name, away)
  local at = 0
  repeat
    local tokens = call(range_command, name, at, 2 * at)
    for _, token in ipairs(tokens) do
      if #token > TOKEN_SIZE then return token end
      local link, address = string.sub(token, 1, LINK_ID_SIZE), string.sub(token, 1, ADDRESS_SIZE)
      local present = not (away[address] or is_fenced(name, link, slot_of(token)))
      if present and call('PUBLISH', WAKE_CHANNEL .. link, token) > 0 then return token end
      away[address] = true
    end
    at = at + #tokens
  until #tokens == 0
end

-- A link that is away may be dead, so it is passed over, unless all are away.
local function wake_oldest(space, key)
  local list, older = waiter_keys(space, key)
  local oldest, away, woken = call('LINDEX', list, '0'), {[OLDER] = true}, nil
  if not oldest then return end
  if oldest == OLDER then
    oldest, woken = call('ZRANGE', older, '0', '0')[1], wake_first('ZRANGE', older, away)
  end
  woken = woken or wake_first('LRANGE', list, away) or oldest
  if #woken <= TOKEN_SIZE then return remove_token(list, older, woken) end
  index(list, older)
  return wake_oldest(space, key)
end

local calling_relay  -- its id, during a flight

-- A relay's own tokens stay joined, as a crowd, so that a shard pays for each relay and not for each rank.
local function enlist(space, key, joined)
  local crowd = calling_relay and string.sub(joined, 1, LINK_ID_SIZE) == calling_relay
  call('RPUSH', space .. 'waiters/' .. key, unpack(crowd and {joined} or split_tokens(joined)))
end

-- Operations. Each takes a key space, a key and two arguments.

local ops = {}
local MAX_REWRITTEN = 512  -- the most that a write logs, beyond what it was given

function ops.set(space, key, value, cached)
  local new = save(space, key, value)
  wake_all(space, key)
  if new then return 1 end
  if cached ~= '' then drop_caches() end
  return 0
end

-- Short values alone, given as a list of keys and values. A call costs far more than a key does.
function ops.sets(space, _, entries, cached)
  local count, keys, lists = #entries / 2, {}, {}
  for at = 1, count do
    keys[at] = entries[2 * at - 1]
    lists[at] = space .. 'waiters/' .. keys[at]
  end
  local all_new = call('HSET', space .. 'keys', unpack(entries)) == count
  if call('EXISTS', unpack(lists)) > 0 then
    for at = 1, count do wake_all(space, keys[at]) end
  end
  if all_new then return 1 end
  call('HDEL', space .. 'bulk', unpack(keys))
  for at = 1, count do keys[at] = space .. 'grown/' .. keys[at] end
  call('UNLINK', unpack(keys))
  if cached ~= '' then drop_caches() end
  return 0
end

ops.stale = drop_caches

-- Replaces the link's record, and so frees a long reply in it.
function ops.pass()
  return 1
end

function ops.append(space, key, value)
  local stored = call('HGET', space .. 'keys', key) or ''
  if (#stored + #value <= MAX_REWRITTEN and not is_bulk(stored)) or has_format_1_links() then
    return ops.set(space, key, (load(space, key) or '') .. value, '')
  end
  if not is_grown(stored) then
    value = (load(space, key) or '') .. value
    call('HDEL', space .. 'bulk', key)
    call('HSETNX', GENERATION_KEY, 'grown', '1')
  end
  call('HSET', space .. 'keys', key, BULK_MARK .. call('APPEND', space .. 'grown/' .. key, value) .. GROWN)
  wake_all(space, key)
  return 1
end

function ops.add(space, key, delta)
  local total = increment(space, key, delta)
  if total then wake_all(space, key) end
  return total
end

-- 1 if it swapped, otherwise the value, or 0 if there is none.
function ops.swap(space, key, expected, desired)
  local value = load(space, key)
  if (value or '') ~= expected then return value or 0 end
  ops.set(space, key, desired, '')
  return 1
end

function ops.delete(space, key)
  call('HDEL', space .. 'bulk', key)
  call('UNLINK', space .. 'grown/' .. key)
  return call('HDEL', space .. 'keys', key)
end

function ops.push(space, key, value)
  call('RPUSH', space .. 'queue/' .. key, value)
  wake_oldest(space, key)
  return 1
end

function ops.pop(space, key)
  local queue = space .. 'queue/' .. key
  return {call('LLEN', queue), call('LPOP', queue) or ''}
end

-- park, barrier, recheck and readdress return 1 while the tokens wait, and 0 if they need not.
function ops.park(space, key, tokens)
  if call('HEXISTS', space .. 'keys', key) == 1 or call('EXISTS', space .. 'queue/' .. key) == 1 then return 0 end
  enlist(space, key, tokens)
  return 1
end

function ops.barrier(space, key, tokens, size)
  local arrivals = increment(space, key, #tokens / TOKEN_SIZE)
  if not arrivals then return false end
  if tonumber(arrivals) >= tonumber(size) then
    wake_all(space, key)
    return 0
  end
  enlist(space, key, tokens)
  return 1
end

function ops.recheck(space, key, token)
  local list, older = waiter_keys(space, key)
  make_searchable(list, older, token)
  return (call('LPOS', list, token) or call('ZSCORE', older, token)) and 1 or 0
end

-- The second token takes the place of the first.
function ops.readdress(space, key, tokens)
  local list, older = waiter_keys(space, key)
  local old, new = unpack(split_tokens(tokens))
  make_searchable(list, older, old)
  local at = call('LPOS', list, old)
  if at then
    call('LSET', list, at, new)
    return 1
  end
  local score = call('ZSCORE', older, old)
  if score then call('ZADD', older, score, new) end
  return call('ZREM', older, old)
end

function ops.withdraw(space, key, token)
  local list, older = waiter_keys(space, key)
  make_searchable(list, older, token)
  local removed = remove_token(list, older, token)
  -- A push may have chosen this token after its client gave up. The item then goes to the next in line.
  if removed == 0 and call('EXISTS', space .. 'queue/' .. key) == 1 then wake_oldest(space, key) end
  return removed
end

function ops.drop(space)
  unlink_all(space)
  return 1
end

-- Valkey 9 leaves long messages out of a link's output limit. An empty one makes the follower read.
function ops.log(journal, _, entry)
  local number = call('RPUSH', journal, entry)
  return call('PUBLISH', journal, #entry > MAX_INLINE and '' or number .. ' ' .. entry)
end

-- Only a journal's follower trims it, since entries are numbered by their place in the list.
function ops.trim(journal, count, head)
  call('LTRIM', journal, count, '-1')
  if head ~= '' then call('LPUSH', journal, head) end
  return 1
end

-- Entry points

local verbs = {}
local NO_BATCH = '\0'  -- the number 0 in MessagePack

-- Most batches have one result, and Valkey sends a number at far less cost than a list.
local function as_reply(results)
  return #results == 1 and type(results[1]) == 'number' and results[1] or results
end

local MAX_MUTABLE_FOLDERS = 4  -- each costs its writer a lease, so after these a whole key space is given up
local SWAP_AGAIN = -1

local function mutable_key(links)
  return string.match(links, '^.*/') .. 'mutable'
end

-- Whether any of these pairs of a space and a key may be in a cache. leases.py has the protocol.
local function announce_changes(links, args, first, last)
  local found = false
  for at = first, last, 2 do
    local space, key = args[at], args[at + 1]
    if call('HEXISTS', space .. 'keys', key) == 1 then
      local mutable, prefix = mutable_key(links), space .. string.match(key, '^.*/')
      if call('SISMEMBER', mutable, prefix) == 0 then
        if call('SCARD', mutable) >= MAX_MUTABLE_FOLDERS then prefix = space end
        if call('SADD', mutable, prefix) == 1 then call('PUBLISH', MUTABLE_CHANNEL, prefix) end
      end
      found = true
    end
  end
  return found
end

local GONE, LEASED = 'the record of this link is gone', 'LEASED try again later'

-- The results of the operations from args[at] on, and what to record of them. Nothing if leases are in the way.
local function run(links, args, at)
  local results, recorded = {}, {}
  if args[at] == 'guard' then  -- the length of its list follows
    local first = at + 2
    at = first + args[at + 1]
    if announce_changes(links, args, first, at - 1) then return end
  end
  while args[at] do
    local op, space, key, first, second = unpack(args, at, at + 4)
    at = at + 5
    if op == 'sets' then  -- its list follows it, and `first` is that list's length
      first, at = {unpack(args, at, at + first - 1)}, at + first
    end
    local ok, result = pcall(ops[op], space, key, first, second)
    if not ok then result = {err = type(result) == 'table' and result.err or result} end
    results[#results + 1] = result
    -- A swap that failed has changed nothing, so it can be made again instead of logging the value it found.
    if op == 'swap' and CALLER_FORMAT > 1 and type(result) == 'string' and #result > MAX_REWRITTEN then
      result = SWAP_AGAIN
    end
    recorded[#results] = result
  end
  return results, recorded
end

-- A link numbers its batches and has one in flight, so the last number and its results make a resend harmless.
function verbs.apply(args)
  local links, link, number = args[2], args[3], tonumber(args[4])
  local record = call('HGET', links, link)
  if not record then return redis.error_reply(GONE) end
  local last, last_reply = cmsgpack.unpack(record)
  if number <= last then return number == last and last_reply or {} end
  local results, recorded = run(links, args, 5)
  if not results then return redis.error_reply(LEASED) end
  if CALLER_FORMAT == 1 and mentions_symmetric_memory(args) then drop_caches() end
  call('HSET', links, link, cmsgpack.pack(number, as_reply(recorded)))
  return as_reply(results)
end

local function receipts_key(links, relay)
  return string.match(links, '^.*/') .. 'receipts/' .. relay
end

-- A relay's flight: many sidecars' rounds as one batch. `who` names them, and `shares` maps the results to them.
-- It is refused if a slot was fenced that the relay does not know of, and so may have let in.
function verbs.merge(args)
  local _, links, relay, number, who, shares, known_fences, new_fences, spent = unpack(args, 1, 9)
  local record, receipts, fences = call('HGET', links, relay), receipts_key(links, relay), fences_key(links, relay)
  if not record then return redis.error_reply(GONE) end
  if tonumber(number) <= cmsgpack.unpack(record) then
    local receipt = call('HGET', receipts, who)
    return receipt and select(2, cmsgpack.unpack(receipt)) or {}
  end
  for slot in string.gmatch(new_fences, '%S+') do call('SADD', fences, slot) end
  if call('SCARD', fences) > tonumber(known_fences) then
    return redis.error_reply('FENCED ' .. table.concat(call('SMEMBERS', fences), ' '))
  end
  local results, recorded = run(links, args, 10)
  if not results then return redis.error_reply(LEASED) end
  for name in string.gmatch(spent, '%S+') do call('HDEL', receipts, name) end
  if #results > 0 then call('HSET', receipts, who, cmsgpack.pack(shares, recorded)) end
  call('HSET', links, relay, cmsgpack.pack(tonumber(number)))
  return results
end

local function is_current(generation)
  return call('HGET', GENERATION_KEY, 'number') == generation
end

function verbs.mark(args)
  local generation, mark = args[2], args[3]
  if is_current(generation) and call('HSETNX', GENERATION_KEY, mark, '1') == 1 then
    call('PUBLISH', NOTICE_CHANNEL, mark .. ' ' .. generation)
  end
  return 1
end

-- For a sidecar that has a new connection to a relay. Its old slots can change nothing after this, so its round
-- in doubt was applied if and only if it has a receipt. Returns that, with the round's name.
function verbs.settle(args)
  local _, links, generation, relay, flight, number = unpack(args, 1, 6)
  if cmsgpack.unpack(call('HGET', links, relay) or NO_BATCH) < tonumber(flight) then
    verbs.mark({'mark', generation, 'lost'})
    return redis.error_reply('it has lost data')
  end
  local found = {}
  for at = 7, #args do
    local doubted, slot = string.sub(args[at], 1, LINK_ID_SIZE), slot_of(args[at])
    local receipts, name = receipts_key(links, doubted), slot .. ':' .. number
    call('SADD', fences_key(links, doubted), slot)
    for _, who in ipairs(call('HKEYS', receipts)) do
      if string.find(',' .. who .. ',', ',' .. name .. ',', 1, true) then
        found = {name, who, cmsgpack.unpack(call('HGET', receipts, who))}
      end
    end
  end
  return found
end

-- Opens every connection. The epoch is a unique name for this generation's data on this shard.
function verbs.greet(args)
  local _, links, link, generation, place, known_epoch, acknowledged = unpack(args)
  local current, format = unpack(call('HMGET', GENERATION_KEY, 'number', 'format'))
  if (current or format) and (tonumber(format) or math.huge) > FORMAT then
    if CALLER_FORMAT > 1 then return {'unreadable', format or 'unknown'} end
    return redis.error_reply('it holds data of format ' .. tostring(format) .. ', and this sidecar reads format 1')
  end
  if current and tonumber(current) > tonumber(generation) then return {'superseded', current} end
  if current ~= generation then
    unlink_all(ROOT)
    -- With microseconds, because the same link can find the shard empty twice in one second.
    local new_epoch = link .. table.concat(call('TIME'), '.')
    call('HSET', GENERATION_KEY, 'number', generation, 'epoch', new_epoch, 'place', place, 'format', FORMAT)
    call('PUBLISH', NOTICE_CHANNEL, 'begun ' .. generation)
  end
  if CALLER_FORMAT == 1 then make_values_whole() end
  local epoch, own_place, lost = unpack(call('HMGET', GENERATION_KEY, 'epoch', 'place', 'lost'))
  if own_place ~= place then return {'misplaced', own_place} end
  local last = cmsgpack.unpack(call('HGET', links, link) or NO_BATCH)
  if lost or (known_epoch ~= '' and known_epoch ~= epoch) or last < tonumber(acknowledged) then
    verbs.mark({'mark', generation, 'lost'})
    return {'lost', epoch}
  end
  call('HSETNX', links, link, NO_BATCH)
  if CALLER_FORMAT == 1 then return {'ok', epoch} end
  if tonumber(format) ~= FORMAT then call('HSET', GENERATION_KEY, 'format', FORMAT) end
  return {'ok', epoch, unpack(call('SMEMBERS', mutable_key(links)))}
end

-- Each shard remembers its neighbour's epoch, so that a sidecar that came late still notices lost data.
function verbs.witness(args)
  local generation, epoch = args[2], args[3]
  if not is_current(generation) then return epoch end
  call('HSETNX', GENERATION_KEY, 'neighbour', epoch)
  return call('HGET', GENERATION_KEY, 'neighbour')
end

redis.register_function(FUNCTION, function(_, args)
  if not call then bind_api() end
  calling_relay = args[1] == 'merge' and args[3]
  return verbs[args[1]](args)
end)
