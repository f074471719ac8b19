-- Deletes KEYS[1].

local reply = {}
redis.call('DEL', KEYS[1])
