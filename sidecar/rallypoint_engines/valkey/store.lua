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

-- A list is the cheapest to join and to wake, but not to search.
local function index_if_long(list, older)
  if call('LLEN', list) <= MAX_SEARCHED then return end
  local last = call('ZRANGE', older, '-1', '-1', 'WITHSCORES')[2] or 0
  for at, token in ipairs(call('LRANGE', list, '0', '-1')) do
    if token ~= OLDER then call('ZADD', older, last + at, token) end
  end
  call('DEL', list)
  call('RPUSH', list, OLDER)
end

local function remove_token(list, older, token)
  if call('LREM', list, '1', token) == 1 then return 1 end
  if call('ZREM', older, token) == 0 then return 0 end
  if call('EXISTS', older) == 0 then call('LPOP', list) end
  return 1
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
      call('PUBLISH', WAKE_CHANNEL .. link, table.concat(tokens, '', first, at - 1))
      first, link = at, next_link
    end
  end
end

-- The first token whose link has received it, if any.
local function wake_first(range_command, name, away)
  local at = 0
  repeat
    local tokens = call(range_command, name, at, 2 * at)
    for _, token in ipairs(tokens) do
      local link = string.sub(token, 1, LINK_ID_SIZE)
      if not away[link] and call('PUBLISH', WAKE_CHANNEL .. link, token) > 0 then return token end
      away[link] = true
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
  remove_token(list, older, woken or wake_first('LRANGE', list, away) or oldest)
end

local function enlist(space, key, joined)
  local tokens = {}
  for at = 1, #joined, TOKEN_SIZE do tokens[#tokens + 1] = string.sub(joined, at, at + TOKEN_SIZE - 1) end
  call('RPUSH', space .. 'waiters/' .. key, unpack(tokens))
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

-- park, barrier and recheck return 1 while the tokens wait, and 0 if they need not.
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
  index_if_long(list, older)
  return (call('LPOS', list, token) or call('ZSCORE', older, token)) and 1 or 0
end

function ops.withdraw(space, key, token)
  local list, older = waiter_keys(space, key)
  index_if_long(list, older)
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

-- A link numbers its batches and has one in flight, so the last number and its results make a resend harmless.
function verbs.apply(args)
  local links, link, number = args[2], args[3], tonumber(args[4])
  local record = call('HGET', links, link)
  if not record then return redis.error_reply('the record of this link is gone') end
  local last, last_reply = cmsgpack.unpack(record)
  if number <= last then return number == last and last_reply or {} end
  local results, recorded, at = {}, {}, 5
  if args[at] == 'guard' then  -- the length of its list follows
    at = 7 + args[6]
    if announce_changes(links, args, 7, at - 1) then return redis.error_reply('LEASED try again later') end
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
  if CALLER_FORMAT == 1 and mentions_symmetric_memory(args) then drop_caches() end
  call('HSET', links, link, cmsgpack.pack(number, as_reply(recorded)))
  return as_reply(results)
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
  return verbs[args[1]](args)
end)
