package main

import (
	"context"
	"fmt"
	"time"

	"github.com/alecthomas/kong"

	"switchboard/cache"
	"switchboard/inflight"
	"switchboard/internal/provider"
	"switchboard/resolvers"
	"switchboard/server"
	"switchboard/telemetry"
	"switchboard/upstream"
)

const (
	defaultTTL     = 30 * time.Second
	minMemoryBytes = 1 << 20
)

// gatewayFlags configure the gateway of `serve`, and the in-process gateway of `query`.
type gatewayFlags struct {
	Demo bool `help:"Serve simulated providers from this process. Requests need no credentials."`
	backendFlags
	CacheTTL            *time.Duration `name:"cache-ttl" placeholder:"30s" group:"Cache" help:"Maximum age of data that is not marked stale. The default is 5s with --demo."`
	SettingsMaxAge      time.Duration  `default:"1h" zero:"" group:"Cache" help:"Maximum maxAge of plugin settings, which is also how long they are cached."`
	StaleIfError        time.Duration  `default:"5m" zero:"" group:"Cache" help:"How long after the TTL stale data may be served while a provider fails. 0 disables it."`
	CacheSize           byteSize       `default:"256MiB" group:"Cache" help:"Total memory of all caches."`
	MaxInFlight         byteSize       `default:"256MiB" group:"Limits" help:"Memory for in-progress requests, provider bodies and responses."`
	NoResponseCache     bool           `group:"Cache" help:"Execute every operation. Cached provider data is still used."`
	UpstreamConcurrency int            `default:"32" group:"Providers" help:"Maximum concurrent provider calls per credential."`
	UpstreamRate        float64        `zero:"" placeholder:"N" group:"Providers" help:"Maximum provider calls per second per credential, across all replicas."`

	Keepalive    time.Duration `default:"15s" group:"Server" help:"Interval between a stream's pings. A client that is unresponsive for this long is disconnected."`
	limitFlags   `group:"Limits"`
	historyFlags `group:"History"`
}

// openGateway completes options from the flags and builds the gateway. The caller must close its Redis, if it has one,
// and call startHistory once the clients file is loaded.
func (c *gatewayFlags) openGateway(tasks *taskGroup, options server.Options) (_ *server.Server, err error) {
	ttl := defaultTTL
	switch {
	case c.CacheSize < minMemoryBytes:
		return nil, fmt.Errorf("--cache-size: must be at least 1MiB, but got %d bytes", c.CacheSize)
	case c.MaxInFlight < minMemoryBytes:
		return nil, fmt.Errorf("--max-in-flight: must be at least 1MiB, but got %d bytes", c.MaxInFlight)
	case c.CacheTTL != nil:
		ttl = *c.CacheTTL
	case c.Demo:
		ttl = demoTTL
	}
	tasks.startTask(func(ctx context.Context) error { return runGCTuner(ctx, int64(c.CacheSize)) })
	options.Demo, options.Keepalive, options.Limits = c.Demo, c.Keepalive, c.buildLimits(c.Timeout)
	options.Memory = inflight.NewPools(int(c.MaxInFlight))

	var simulatorURL string
	if c.Demo {
		if simulatorURL, err = startDemo(tasks); err != nil {
			return nil, err
		}
	}
	upstreamOptions := upstream.Options{Metrics: options.Metrics}
	if options.Clients != nil {
		upstreamOptions.OnUnauthorized = newUnauthorizedReporter(options.Clients, options.Metrics.Registerer())
	}
	apis, err := c.connectProviders(simulatorURL, upstreamOptions)
	if err != nil {
		return nil, err
	}
	historyStore, err := c.newHistoryStore()
	if err != nil {
		return nil, err
	}
	if c.RedisURL != "" {
		if options.Redis, err = c.openRedis(options.Metrics); err != nil {
			return nil, err
		}
		options.Metrics.RedisConfigured.Set(1)
	}
	gateway := c.assembleGateway(options, ttl, apis)
	gateway.Resolvers.History = historyStore
	return gateway, nil
}

// assembleGateway wires the cache, resolvers and server together, and divides --cache-size among their caches.
func (c *gatewayFlags) assembleGateway(options server.Options, ttl time.Duration, apis provider.Array[upstream.API]) *server.Server {
	size := uint64(c.CacheSize)
	options.OperationCacheSize, options.EncodingCacheSize = size/16, size/16
	if !c.NoResponseCache {
		options.ResponseCacheSize = size * 3 / 16
	}
	store := cache.New(cache.Options{
		TTL:          ttl,
		MaxAge:       c.SettingsMaxAge,
		StaleIfError: c.StaleIfError,
		Size:         size - options.OperationCacheSize - options.EncodingCacheSize - options.ResponseCacheSize,
		Concurrency:  c.UpstreamConcurrency,
		Rate:         c.UpstreamRate,
		Redis:        options.Redis,
		Memory:       options.Memory.Providers,
		Metrics:      options.Metrics,
	})
	options.Resolvers = resolvers.New(store, apis)
	gateway := server.New(options)
	options.Metrics.WatchCacheSize(func() uint64 { return store.Size() + gateway.CacheSize() })
	options.Metrics.WatchPool("requests", options.Memory.Requests.Usage)
	options.Metrics.WatchPool("providers", options.Memory.Providers.Usage)
	options.Metrics.WatchPool("answers", options.Memory.Responses.Usage)
	options.Metrics.WatchPool("uploads", options.Memory.Uploads.Usage)
	return gateway
}

// backendFlags configure the connections to the providers and Redis.
type backendFlags struct {
	kong.Plugins    `group:"Providers"` // each provider's upstream.Flags
	RedisURL        string              `name:"redis-url" placeholder:"URL" group:"Cache" help:"Redis that replicas share: redis://, rediss://, redis+cluster:// or redis+sentinel://. Without it, the cache is in memory only."`
	RedisTimeout    time.Duration       `default:"150ms" group:"Cache" help:"Timeout of a Redis command, after which the replica continues without Redis."`
	Timeout         time.Duration       `default:"10s" group:"Limits" help:"Timeout of a query. The response then has the available data, and errors for the rest."`
	MaxUpstreamBody byteSize            `default:"64MiB" group:"Providers" help:"Maximum size of a provider's response body."`
}

func newBackendFlags(isCheckCommand bool) (f backendFlags) {
	for _, descriptor := range provider.All {
		f.Plugins = append(f.Plugins, descriptor.NewFlags(isCheckCommand))
	}
	return f
}

// connectProviders completes options from the flags and returns a client for each provider.
func (f *backendFlags) connectProviders(simulatorURL string, options upstream.Options) (apis provider.Array[upstream.API], err error) {
	options.Timeout, options.MaxBody, options.UserAgent = f.Timeout, int64(f.MaxUpstreamBody), "switchboard"
	for i, flags := range f.Plugins {
		if apis[i], err = flags.(upstream.Flags).Connect(simulatorURL, options); err != nil {
			break
		}
	}
	return apis, err
}

func (f *backendFlags) openRedis(metrics *telemetry.Metrics) (*cache.Redis, error) {
	redis, err := cache.OpenRedis(f.RedisURL, f.RedisTimeout, metrics)
	if err != nil {
		return nil, fmt.Errorf("--redis-url: %w", err)
	}
	return redis, nil
}
