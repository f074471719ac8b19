package redistest

import (
	"context"
	"crypto/rand"
	"syscall"

	"github.com/redis/go-redis/v9"
)

// Kill sends SIGKILL to the server.
func (s *Server) Kill() { s.process.kill() }

// Restart kills the server and starts it on the same port, with the data of its last SAVE, if any.
func (s *Server) Restart() error {
	s.Kill()
	if err := s.process.start(); err != nil {
		return err
	}
	return waitUntil("the restarted server", func() bool { return s.client.Ping(context.Background()).Err() == nil })
}

// Pause sends SIGSTOP to the server: connections stay open, but commands get no reply.
func (s *Server) Pause() error { return s.process.cmd.Process.Signal(syscall.SIGSTOP) }

// Resume undoes Pause.
func (s *Server) Resume() error { return s.process.cmd.Process.Signal(syscall.SIGCONT) }

// Flush drops every key and every loaded script.
func (s *Server) Flush() error {
	ctx := context.Background()
	if err := s.client.FlushAll(ctx).Err(); err != nil {
		return err
	}
	return s.client.ScriptFlush(ctx).Err()
}

// ExhaustMemory makes the server reject writes with an OOM error. Reads still succeed.
func (s *Server) ExhaustMemory() error {
	return s.client.ConfigSet(context.Background(), "maxmemory", "1").Err()
}

// FreeMemory undoes ExhaustMemory.
func (s *Server) FreeMemory() error {
	return s.client.ConfigSet(context.Background(), "maxmemory", "0").Err()
}

// CorruptValues overwrites every string and hash field with random bytes, and removes its expiry.
func (s *Server) CorruptValues() error {
	return s.rewriteKeys(`
		if redis.call('TYPE', key).ok == 'hash' then
			for _, field in ipairs(redis.call('HKEYS', key)) do redis.call('HSET', key, field, ARGV[1]) end
			redis.call('PERSIST', key)
		else
			redis.call('SET', key, ARGV[1])
		end`)
}

// CorruptTypes turns every key into a list with no expiry.
func (s *Server) CorruptTypes() error {
	return s.rewriteKeys(`redis.call('DEL', key) redis.call('RPUSH', key, ARGV[1])`)
}

// rewriteKeys runs lua on each key atomically, so that no client sees a partial result.
func (s *Server) rewriteKeys(lua string) error {
	garbage := make([]byte, 64)
	rand.Read(garbage)
	script := redis.NewScript(`for _, key in ipairs(redis.call('KEYS', '*')) do ` + lua + ` end return 0`)
	return script.Eval(context.Background(), s.client, nil, garbage).Err()
}

// Fault is a server failure. Begin injects it, and End reverts it.
type Fault struct {
	Name       string
	Begin, End func(*Server) error
}

// The failures that a client must tolerate. End does not restore flushed or corrupted data.
var (
	Killed          = Fault{"killed", func(s *Server) error { s.Kill(); return nil }, (*Server).Restart}
	Paused          = Fault{"paused", (*Server).Pause, (*Server).Resume}
	Flushed         = Fault{"flushed", (*Server).Flush, doNothing}
	OutOfMemory     = Fault{"out of memory", (*Server).ExhaustMemory, (*Server).FreeMemory}
	CorruptedValues = Fault{"with corrupted values", (*Server).CorruptValues, doNothing}
	CorruptedTypes  = Fault{"with corrupted types", (*Server).CorruptTypes, doNothing}

	Faults = []Fault{Killed, Paused, Flushed, OutOfMemory, CorruptedValues, CorruptedTypes}
)

func doNothing(*Server) error { return nil }
