package redisconn

import (
	"context"
	"time"

	"github.com/redis/go-redis/v9"
)

// driver is a go-redis client with its dialer.
type driver struct {
	redis.UniversalClient
	cluster *redis.ClusterClient // the same client if the URL is a Cluster's, and otherwise nil
	dialer  dialer
}

// newDriver limits each request for a Cluster's slot map to slotMapTimeout.
func newDriver(url string, slotMapTimeout time.Duration) (*driver, error) {
	d := &driver{dialer: dialer{stats: map[string]*connectionStats{}}}
	var err error
	if d.UniversalClient, err = newUniversalClient(url, &d.dialer); err != nil {
		return nil, err
	}
	if d.cluster, _ = d.UniversalClient.(*redis.ClusterClient); d.cluster != nil {
		d.cluster.OnNewNode(func(client *redis.Client) { client.AddHook(timeoutHook{slotMapTimeout}) })
	}
	return d, nil
}

// canceledContext makes go-redis return an error instead of loading a slot map that it does not have yet.
var canceledContext = func() context.Context {
	ctx, cancel := context.WithCancel(context.Background())
	cancel()
	return ctx
}()

// findMasterAddress returns the address of the live Cluster master for key, or "" if none is known. It does not block.
func (d *driver) findMasterAddress(key string) string {
	if d.cluster == nil {
		return ""
	}
	master, err := d.cluster.MasterForKey(canceledContext, key)
	if err != nil {
		return ""
	}
	return master.Options().Addr
}

// reloadSlotMap does not block. go-redis itself reloads every 60 s or on MOVED, which a failed master never sends.
func (d *driver) reloadSlotMap() {
	if d.cluster != nil {
		d.cluster.ReloadState(context.Background())
	}
}

// evalScripts sends each command with EVALSHA, and then with EVAL if the server has not cached its script.
func (d *driver) evalScripts(ctx context.Context, commands []*Command) []*redis.Cmd {
	results := make([]*redis.Cmd, len(commands))
	builder := d.Pipeline() // only constructs commands, and is never executed
	for _, withSource := range []bool{false, true} {
		// Each result holds its own error.
		_, _ = d.Pipelined(ctx, func(pipe redis.Pipeliner) error {
			for i, c := range commands {
				switch {
				case !withSource:
					results[i] = c.Script.EvalSha(ctx, builder, c.Keys, c.Args)
				case redis.HasErrorPrefix(results[i].Err(), "NOSCRIPT"):
					results[i] = c.Script.Eval(ctx, builder, c.Keys, c.Args)
				default:
					continue
				}
				_ = pipe.Process(ctx, noRetryCmd{results[i]})
			}
			return nil
		})
	}
	return results
}

// noRetryCmd disables retries, but not redirects. Otherwise, if the first command of a Cluster
// batch gets TRYAGAIN, go-redis resends the whole batch, including the commands that succeeded.
type noRetryCmd struct{ *redis.Cmd }

func (noRetryCmd) NoRetry() bool { return true }

// timeoutHook sets a deadline on commands outside a pipeline. go-redis requests the slot map with no deadline and
// from one node at a time, so an unresponsive node would otherwise block every later reload.
type timeoutHook struct{ timeout time.Duration }

func (h timeoutHook) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		ctx, cancel := context.WithTimeout(ctx, h.timeout)
		defer cancel()
		return next(ctx, cmd)
	}
}

func (timeoutHook) DialHook(next redis.DialHook) redis.DialHook { return next }

func (timeoutHook) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return next
}
