package main

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/pprof"
	"os"
	"os/signal"
	"syscall"
	"time"

	"switchboard/server"
	"switchboard/server/clients"
	"switchboard/server/connlimit"
	"switchboard/server/reload"
	"switchboard/telemetry"
)

type serveCommand struct {
	Listen         string `default:"127.0.0.1:8080" group:"Server" help:"Address for /graphql, /mcp, the playground, /healthz and /readyz."`
	MaxConnections int    `default:"25000" group:"Server" help:"Maximum open connections on --listen. It is lowered to fit the file descriptor limit."`
	tlsFlags       `group:"Server"`
	AdminListen    string `placeholder:"ADDRESS" group:"Observability" help:"Address for /metrics and pprof."`
	Clients        string `placeholder:"FILE" group:"Access" help:"YAML file of server-managed credentials, and the clients that may use them."`
	documentFlags  `group:"Access"`
	CORSOrigin     []server.Origin `name:"cors-origin" placeholder:"ORIGIN" group:"Access" help:"Web origin that may call the gateway, over WebSocket too. Repeatable."`
	DrainDelay     time.Duration   `default:"0s" zero:"" group:"Server" help:"How long to keep accepting requests after SIGTERM, with /readyz failing."`
	logFlags       `group:"Observability"`
	gatewayFlags
}

func (c *serveCommand) Run(ctx context.Context, tasks *taskGroup) error {
	reloadSignals := make(chan os.Signal, 1)
	signal.Notify(reloadSignals, syscall.SIGHUP)
	log := c.startLogging()
	defer log.Flush()
	stopTracing := telemetry.StartTracing(ctx, version)
	defer func() {
		ctx, cancel := context.WithTimeout(context.Background(), 3*time.Second)
		defer cancel()
		_ = stopTracing(ctx)
	}()

	options := server.Options{Metrics: telemetry.NewMetrics(), Log: log, Origins: c.CORSOrigin, Version: version}
	log.RegisterMetrics(options.Metrics.Registerer())
	watcher := reload.NewWatcher(options.Metrics.Registerer())
	tlsConfig, err := c.watchKeyPair(watcher, options.Metrics.Registerer())
	if err != nil {
		return err
	}
	if c.OnlyDocuments && len(c.Documents) == 0 && c.Clients == "" {
		return errors.New("--only-documents needs --documents, or every operation would be rejected")
	}
	check := c.newDocumentCheck()
	if options.Documents, err = c.watchDocuments(watcher, check); err != nil {
		return fmt.Errorf("--documents: %w", err)
	}
	if c.Clients != "" {
		options.Clients = clients.New(c.Clients, check)
	}
	gateway, err := c.openGateway(tasks, options)
	if err != nil {
		return err
	}
	defer gateway.Redis.Close()
	if gateway.Clients != nil {
		if err := watcher.Add("clients", gateway.Clients.Load); err != nil {
			return fmt.Errorf("--clients: %w", err)
		}
	}
	if err := c.startAccounts(ctx, tasks, gateway); err != nil {
		return err
	}
	tasks.group.Go(func() error { return watcher.Run(ctx, reloadSignals) })
	return c.serveAndDrain(ctx, tasks, gateway, tlsConfig)
}

// closeGracePeriod is the time for active keep-alive connections to receive a response with "Connection: close".
const closeGracePeriod = 250 * time.Millisecond

// maxAdminConnections prevents --admin-listen from exhausting the file descriptors that --max-connections leaves free.
const maxAdminConnections = 32

// serveAndDrain runs the listeners until ctx is canceled, and then completes every request that was accepted.
func (c *serveCommand) serveAndDrain(ctx context.Context, tasks *taskGroup, gateway *server.Server, tlsConfig *tls.Config) error {
	maxConnections := connlimit.FitDescriptorLimit(c.MaxConnections)
	public, err := tasks.listen("--listen", c.Listen, gateway, listenOptions{
		writeTimeout: c.Timeout + time.Minute, tlsConfig: tlsConfig, stallTimeout: c.Keepalive,
		limiter: connlimit.New(connlimit.NewLimits(maxConnections), gateway.Metrics.Registerer()), overloaded: gateway.NewOverloadedHandler(),
	})
	if err != nil {
		return err
	}
	addresses := []any{"url", public.url, "version", version, "max_connections", maxConnections}
	if c.AdminListen != "" {
		handler := newAdminHandler(gateway.Metrics)
		admin, err := tasks.listen("--admin-listen", c.AdminListen, handler, listenOptions{
			limiter: connlimit.New(connlimit.NewLimits(maxAdminConnections), nil), overloaded: handler,
		})
		if err != nil {
			return err
		}
		addresses = append(addresses, "admin", admin.url)
	}
	slog.Info("listening", addresses...)
	<-ctx.Done()

	slog.Info("draining")
	gateway.Drain()
	time.Sleep(c.DrainDelay)
	public.stopAccepting()
	gateway.EndStreams()
	time.Sleep(closeGracePeriod)
	ctx, cancel := context.WithTimeout(context.Background(), c.Timeout+5*time.Second)
	defer cancel()
	if err := public.Shutdown(ctx); errors.Is(err, context.DeadlineExceeded) {
		slog.Warn("the drain timed out before some clients had read their responses")
	}
	gateway.WaitForSockets(ctx)
	return nil
}

func newAdminHandler(metrics *telemetry.Metrics) http.Handler {
	routes := http.NewServeMux()
	routes.Handle("GET /metrics", metrics.Handler())
	// /debug/pprof/cmdline is omitted, because the command line may contain the Redis password.
	routes.HandleFunc("/debug/pprof/", pprof.Index)
	routes.HandleFunc("/debug/pprof/profile", pprof.Profile)
	routes.HandleFunc("/debug/pprof/symbol", pprof.Symbol)
	routes.HandleFunc("/debug/pprof/trace", pprof.Trace)
	return routes
}
