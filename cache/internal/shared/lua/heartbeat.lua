-- Replies with 'OOM' if Redis has reached its maxmemory, and otherwise 'OK'.

local reply = { outOfMemory and 'OOM' or 'OK' }
