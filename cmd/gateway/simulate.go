package main

import (
	"context"
	"log/slog"
	"time"

	"switchboard/server/reload"
	"switchboard/upstream/simulator"
)

// The demo uses short intervals, so that changes are visible within seconds.
const (
	demoTTL              = 5 * time.Second
	demoHealthChange     = 4 * time.Second
	demoLatency          = 20 * time.Millisecond
	demoSettingsPollRate = 200
)

type simulateCommand struct {
	Listen string `default:"127.0.0.1:9090" help:"Address for both providers."`
	tlsFlags
	simulator.Config
	logFlags
}

func (c *simulateCommand) Run(ctx context.Context, tasks *taskGroup) error {
	defer c.startLogging().Flush()
	tlsConfig, err := c.watchKeyPair(reload.NewWatcher(nil), nil) // The watcher is never run, so the files are read once.
	if err != nil {
		return err
	}
	providers, err := tasks.listen("--listen", c.Listen, simulator.New(c.Config), listenOptions{tlsConfig: tlsConfig})
	if err != nil {
		return err
	}
	slog.Info("listening", "url", providers.url)
	<-ctx.Done()
	return nil
}

// startDemo serves the simulator on a free loopback port until the command returns.
func startDemo(tasks *taskGroup) (url string, err error) {
	config := simulator.DefaultConfig()
	config.HealthChange, config.Latency = demoHealthChange, demoLatency
	providers, err := tasks.listen("--demo", "127.0.0.1:0", simulator.New(config), listenOptions{})
	if err != nil {
		return "", err
	}
	return providers.url, nil
}
