package redisconn

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/url"
	"strings"

	"github.com/redis/go-redis/v9"
)

func init() { redis.SetLogger(debugLogger{}) }

// debugLogger logs go-redis's messages, one for each failed dial, at debug level. The breaker logs an outage once.
type debugLogger struct{}

func (debugLogger) Printf(ctx context.Context, format string, args ...any) {
	slog.DebugContext(ctx, "redis client", "detail", fmt.Sprintf(format, args...))
}

var errInvalidURL = errors.New("expected a URL that begins with redis://, rediss://, redis+cluster:// or redis+sentinel://, " +
	"with special characters in a password percent-encoded")

// newUniversalClient parses a go-redis URL whose scheme may end in +cluster or +sentinel.
// Its errors never quote the URL, which may hold a password.
func newUniversalClient(address string, dialer *dialer) (redis.UniversalClient, error) {
	scheme, rest, _ := strings.Cut(strings.TrimSpace(address), "://")
	scheme, topology, _ := strings.Cut(strings.ToLower(scheme), "+")
	address = scheme + "://" + rest
	if _, err := url.Parse(address); err != nil || scheme != "redis" && scheme != "rediss" && scheme != "unix" {
		return nil, errInvalidURL
	}

	// An @ after the host means that an unescaped character truncated the password, and go-redis's error would quote the rest of it.
	if end := strings.IndexAny(rest, "/?#"); end >= 0 && strings.Contains(rest[end:], "@") {
		return nil, errInvalidURL
	}

	// By default go-redis ignores deadlines and retries for many seconds. Here the pipeline enforces timeouts and the breaker retries.
	switch topology {
	case "":
		options, err := redis.ParseURL(address)
		if err != nil {
			return nil, err
		}
		options.ContextTimeoutEnabled, options.MaxRetries, options.DialerRetries = true, -1, 1
		options.Dialer, options.ReadTimeout, options.WriteTimeout = dialer.newDialFunc(options.TLSConfig), -1, -1
		return redis.NewClient(options), nil
	case "cluster":
		options, err := redis.ParseClusterURL(address)
		if err != nil {
			return nil, err
		}
		options.ContextTimeoutEnabled, options.MaxRetries, options.DialerRetries = true, -1, 1
		options.Dialer, options.ReadTimeout, options.WriteTimeout = dialer.newDialFunc(options.TLSConfig), -1, -1
		options.MinRetryBackoff = -1 // A delay before a redirect would delay the whole batch.
		return redis.NewClusterClient(options), nil
	case "sentinel":
		options, err := redis.ParseFailoverURL(address)
		if err != nil {
			return nil, err
		}
		if options.MasterName == "" {
			return nil, errors.New("a Sentinel URL needs ?master_name=NAME")
		}
		options.ContextTimeoutEnabled, options.MaxRetries, options.DialerRetries = true, -1, 1
		options.Dialer, options.ReadTimeout, options.WriteTimeout = dialer.newDialFunc(options.TLSConfig), -1, -1
		return redis.NewFailoverClient(options), nil
	}
	return nil, errors.New("the scheme may end in +cluster or +sentinel, and nothing else")
}
