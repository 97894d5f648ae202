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

local function load(space, key)
  local stored = call('HGET', space .. 'keys', key)
  if stored and is_bulk(stored) then return call('HGET', space .. 'bulk', key) end
  return stored
end

-- Returns whether the key is new.
local function save(space, key, value)
  if #value > MAX_INLINE or is_bulk(value) then
    call('HSET', space .. 'bulk', key, value)
    return call('HSET', space .. 'keys', key, BULK_MARK .. #value) == 1
  end
  if call('HSET', space .. 'keys', key, value) == 1 then return true end
  call('HDEL', space .. 'bulk', key)
  return false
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

local function wake_all(space, key)
  local list = space .. 'waiters/' .. key
  local tokens = call('LRANGE', list, '0', '-1')
  if #tokens == 0 then return end
  call('DEL', list)
  local first, link = 1, string.sub(tokens[1], 1, LINK_ID_SIZE)
  for at = 2, #tokens + 1 do
    local next_link = tokens[at] and string.sub(tokens[at], 1, LINK_ID_SIZE)
    if next_link ~= link then
      call('PUBLISH', WAKE_CHANNEL .. link, table.concat(tokens, '', first, at - 1))
      first, link = at, next_link
    end
  end
end

-- A link that is away may be dead, so it is passed over, unless all are away.
local function wake_oldest(space, key)
  local list, at = space .. 'waiters/' .. key, 0
  local token = call('LINDEX', list, at)
  while token do
    if call('PUBLISH', WAKE_CHANNEL .. string.sub(token, 1, LINK_ID_SIZE), token) > 0 then
      return call('LREM', list, '1', token)
    end
    at = at + 1
    token = call('LINDEX', list, at)
  end
  if at > 0 then call('LPOP', list) end
end

local function enlist(space, key, joined)
  local tokens = {}
  for at = 1, #joined, TOKEN_SIZE do tokens[#tokens + 1] = string.sub(joined, at, at + TOKEN_SIZE - 1) end
  call('RPUSH', space .. 'waiters/' .. key, unpack(tokens))
end

-- Operations. Each takes a key space, a key and two arguments.

local ops = {}

function ops.set(space, key, value, cached)
  local new = save(space, key, value)
  wake_all(space, key)
  if new then return 1 end
  if cached ~= '' then call('PUBLISH', NOTICE_CHANNEL, 'stale') end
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
  if cached ~= '' then call('PUBLISH', NOTICE_CHANNEL, 'stale') end
  return 0
end

function ops.stale()
  return call('PUBLISH', NOTICE_CHANNEL, 'stale')
end

function ops.append(space, key, value)
  return ops.set(space, key, (load(space, key) or '') .. value, '')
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
  return call('LPOS', space .. 'waiters/' .. key, token) and 1 or 0
end

function ops.withdraw(space, key, token)
  local removed = call('LREM', space .. 'waiters/' .. key, '1', token)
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

-- A link numbers its batches and has one in flight, so the last number and its results make a resend harmless.
function verbs.apply(args)
  local links, link, number = args[2], args[3], tonumber(args[4])
  local record = call('HGET', links, link)
  if not record then return redis.error_reply('the record of this link is gone') end
  local last, last_reply = cmsgpack.unpack(record)
  if number <= last then return number == last and last_reply or {} end
  local results, at = {}, 5
  while args[at] do
    local op, space, key, first, second = unpack(args, at, at + 4)
    at = at + 5
    if op == 'sets' then  -- its list follows it, and `first` is that list's length
      first, at = {unpack(args, at, at + first - 1)}, at + first
    end
    local ok, result = pcall(ops[op], space, key, first, second)
    if not ok then result = {err = type(result) == 'table' and result.err or result} end
    results[#results + 1] = result
  end
  local reply = as_reply(results)
  call('HSET', links, link, cmsgpack.pack(number, reply))
  return reply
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
    return {'unreadable', format or 'unknown'}
  end
  if current and tonumber(current) > tonumber(generation) then return {'superseded', current} end
  if current ~= generation then
    unlink_all(ROOT)
    -- With microseconds, because the same link can find the shard empty twice in one second.
    local new_epoch = link .. table.concat(call('TIME'), '.')
    call('HSET', GENERATION_KEY, 'number', generation, 'epoch', new_epoch, 'place', place, 'format', FORMAT)
    call('PUBLISH', NOTICE_CHANNEL, 'begun ' .. generation)
  end
  local epoch, own_place, lost = unpack(call('HMGET', GENERATION_KEY, 'epoch', 'place', 'lost'))
  if own_place ~= place then return {'misplaced', own_place} end
  local last = cmsgpack.unpack(call('HGET', links, link) or NO_BATCH)
  if lost or (known_epoch ~= '' and known_epoch ~= epoch) or last < tonumber(acknowledged) then
    verbs.mark({'mark', generation, 'lost'})
    return {'lost', epoch}
  end
  call('HSETNX', links, link, NO_BATCH)
  return {'ok', epoch}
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
