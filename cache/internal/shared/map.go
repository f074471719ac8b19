package shared

import (
	"strconv"
	"time"
)

const mapTTL = 24 * time.Hour

// Map shares up to Capacity small values between replicas, and evicts the least recently used.
// Each value is encrypted with its key, so only a caller that knows the key can read it.
type Map struct {
	Redis    *Client // if nil, nothing is stored
	Name     string
	Capacity int
}

// Put stores value under key, if Redis is available.
func (m Map) Put(key, value string) {
	sealer := newSealer(m.Name, key)
	m.runScript(sealer, string(sealer.seal(m.Name, []byte(value))))
}

// Get returns the value that any replica has stored under key.
func (m Map) Get(key string) (value string, ok bool) {
	sealer := newSealer(m.Name, key)
	reply := m.runScript(sealer)
	if len(reply) != 1 {
		return "", false
	}
	plaintext, err := sealer.open(m.Name, []byte(reply[0]))
	return string(plaintext), err == nil
}

func (m Map) runScript(sealer *sealer, newValue ...string) []string {
	if m.Redis == nil {
		return nil
	}
	prefix := keyPrefix + "{" + m.Name + "}:"
	command := newCommand(mapScript, []string{prefix + "values", prefix + "order"},
		append([]string{sealer.hashTag, strconv.Itoa(m.Capacity), formatMilliseconds(mapTTL)}, newValue...)...)
	m.Redis.conn.Run(command)
	return command.Reply
}
