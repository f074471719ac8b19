package redisconn

import (
	"errors"
	"fmt"
	"slices"

	"github.com/redis/go-redis/v9"
)

var (
	errBreakerOpen = errors.New("the circuit breaker is open")
	errOutOfMemory = errors.New("OOM: Redis has reached its maxmemory and rejects writes")
)

// isSlotError reports whether err is a Cluster error that concerns only the command's slot.
// A driver for a Cluster returns MOVED or ASK only if the redirects form a loop.
func (d *driver) isSlotError(err error) bool {
	return d.cluster != nil && hasErrorPrefix(err, "TRYAGAIN", "ASK ", "MOVED ", "CLUSTERDOWN Hash slot not served")
}

// isScriptError reports whether a script failed on its own keys or arguments.
func isScriptError(err error) bool { return hasErrorPrefix(err, "user_script", "WRONGTYPE") }

func hasErrorPrefix(err error, prefixes ...string) bool {
	return slices.ContainsFunc(prefixes, func(prefix string) bool { return redis.HasErrorPrefix(err, prefix) })
}

// addErrorHint adds the fix to an error whose message does not suggest it.
func addErrorHint(err error) error {
	if _, moved := redis.IsMovedError(err); moved {
		return fmt.Errorf("this is one node of a Cluster, so the URL's scheme must end in +cluster (%w)", err)
	}
	return err
}
