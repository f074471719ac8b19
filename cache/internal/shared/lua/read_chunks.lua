-- Replies with the fields of the hash at KEYS[1] that ARGV names, up to the first that is missing.

local reply = {}
for i, name in ipairs(ARGV) do
  local content = readKey('HGET', KEYS[1], name)
  if not content then break end
  reply[i] = content
end
