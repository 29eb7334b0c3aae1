-- The KEYS of a key script, which keys/redis/scripts.h describes, and the fields of `head`.
local head = redis.call('HMGET', KEYS[5], 'count', 'revision', 'staged', 'until', 'adder')
local keys = {
  rows = KEYS[1], names = KEYS[2], changes = KEYS[3], replaced = KEYS[4], head = KEYS[5],
  count = tonumber(head[1]) or 0, revision = tonumber(head[2]) or 0,
  staged = tonumber(head[3]) or 0, busy_until_ms = tonumber(head[4]) or 0, adder = head[5],
  FORGOTTEN = 'ERR it lost changes while they were read',
}

-- The serial of the key that has this id or digest, or false. A staged row is not a key yet.
function keys.serial_of(name)
  local serial = redis.call('HGET', keys.names, name)
  return serial and tonumber(serial) <= keys.count and serial
end

-- A row starts with the number of its digests in one byte, the id in 8, and each digest in 32.
function keys.id_in(row) return row:sub(2, 9) end

function keys.names_in(row)
  local names = {keys.id_in(row)}
  for i = 1, row:byte(1) do names[i + 1] = row:sub(32 * i - 22, 32 * i + 9) end
  return names
end

function keys.remembers(revision)
  if revision == 0 or revision == keys.revision then return true end
  local function count_in(set) return redis.call('ZCOUNT', set, revision, revision) end
  return revision < keys.revision and count_in(keys.changes) + count_in(keys.replaced) > 0
end

-- Lists these serials as changed, under a new revision.
function keys.publish(first, last, now_us)
  local revision = math.max(now_us, keys.revision + 1)
  redis.call('ZADD', keys.changes, revision, first .. '-' .. last)
  redis.call('HSET', keys.head, 'revision', revision, 'count', math.max(keys.count, last))
end

-- Removes up to 500 staged rows. True when none is left.
function keys.clear_staged()
  local left = math.max(keys.staged - 500, 0)
  for serial = keys.count + left + 1, keys.count + keys.staged do
    local row = redis.call('HGET', keys.rows, serial)
    if row then redis.call('HDEL', keys.names, unpack(keys.names_in(row))) end
    redis.call('HDEL', keys.rows, serial)
  end
  keys.staged = left
  redis.call('HSET', keys.head, 'staged', left, 'adder', '', 'until', 0)
  return left == 0
end

return keys
