package redisconn

import (
	"time"

	"github.com/redis/go-redis/v9"
)

// Command is one execution of a script that returns a list of strings.
type Command struct {
	Script     *redis.Script
	Keys, Args []string

	// Reply is nil if the command failed. Otherwise Redis executed it between SentAt and ReceivedAt.
	Reply              []string
	SentAt, ReceivedAt time.Time

	err error
}

func (c *Command) countArgBytes() (byteCount int) {
	for _, arg := range c.Args {
		byteCount += len(arg)
	}
	return byteCount
}
