package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"time"

	"switchboard/history"
	"switchboard/history/webhook"
	"switchboard/internal/provider"
	"switchboard/monitor"
	"switchboard/server"
	"switchboard/server/clients"
	"switchboard/server/pipeline"
)

const (
	defaultDatabaseURL      = "sqlite:switchboard.db"
	defaultSettingsPollRate = 2
	// maxHistoryDays keeps the retention within a time.Duration.
	maxHistoryDays = 100_000
)

type historyFlags struct {
	DatabaseURL      string   `name:"database-url" placeholder:"URL" help:"Database for the accounts with history: sqlite:PATH, or postgres:// for replicas. The default is sqlite:switchboard.db, or memory with --demo."`
	HistoryDays      int      `default:"400" zero:"" help:"Days for which events are kept. 0 is forever."`
	SettingsPollRate *float64 `zero:"" placeholder:"2" help:"Background calls per second for the Reasons and plugin settings of each account with history, across all replicas. 0 disables them. The default is 200 with --demo."`
}

// newHistoryStore returns the store that the flags describe, without opening it.
func (c *gatewayFlags) newHistoryStore() (*history.Store, error) {
	options := history.Options{Retention: time.Duration(min(c.HistoryDays, maxHistoryDays)) * 24 * time.Hour, Logger: slog.Default()}
	defaultURL := defaultDatabaseURL
	switch {
	case c.Demo:
		defaultURL = history.MemoryURL
	case c.RedisURL != "" && c.DatabaseURL == "":
		options.Unusable = errors.New("with --redis-url, an account with history needs --database-url, so that all replicas share one history")
	}
	store, err := history.New(cmp.Or(c.DatabaseURL, defaultURL), options)
	if err != nil {
		return nil, fmt.Errorf("--database-url: %w", err)
	}
	return store, nil
}

// startAccounts monitors and records the accounts, and delivers their webhooks, until ctx is canceled.
// It opens the history store if an account has history,
// and otherwise when a reload gives one history. A database that can never be used is an error only at startup. The store
// reports every other failure, and retries.
func (c *gatewayFlags) startAccounts(ctx context.Context, tasks *taskGroup, gateway *server.Server) error {
	store, getAccounts := gateway.Resolvers.History, gateway.Clients.Accounts
	if gateway.Clients == nil {
		getAccounts = c.getDemoAccounts
	}
	accounts, configCtx := getAccounts()
	if hasHistory(accounts) {
		if err := store.Connect(tasks.ctx); errors.Is(err, history.ErrUnusable) {
			return fmt.Errorf("--database-url: %w", err)
		}
	}
	accountMonitor := monitor.New(monitor.Options{Root: gateway.Resolvers, SettingsPollRate: c.getSettingsPollRate(), Timeout: c.Timeout})
	gateway.Metrics.Registerer().MustRegister(accountMonitor)
	monitorDone := make(chan struct{})
	tasks.group.Go(func() error {
		defer close(monitorDone)
		return accountMonitor.Run(ctx, getAccounts)
	})
	tasks.startTask(func(storeCtx context.Context) error {
		var dispatcherGroup sync.WaitGroup
		defer func() {
			<-monitorDone // Its recorders commit once more when they stop.
			dispatcherGroup.Wait()
			store.Close()
		}()
		for !hasHistory(accounts) {
			select {
			case <-storeCtx.Done():
				return nil
			case <-configCtx.Done():
				accounts, configCtx = getAccounts()
			}
		}
		store.RegisterMetrics(gateway.Metrics.Registerer())
		dispatcher := webhook.NewDispatcher(store, newWebhookSender(), slog.Default())
		gateway.Metrics.Registerer().MustRegister(dispatcher)
		dispatcherGroup.Go(func() {
			dispatcher.Run(ctx, func() ([]webhook.Config, context.Context) {
				accounts, configCtx := getAccounts()
				return listWebhooks(accounts), configCtx
			})
		})
		return store.Run(storeCtx)
	})
	return nil
}

func hasHistory(accounts []clients.Account) bool {
	return slices.ContainsFunc(accounts, func(account clients.Account) bool { return account.History })
}

// getDemoAccounts replaces clients.Directory.Accounts for a gateway without a clients file.
func (c *gatewayFlags) getDemoAccounts() (accounts []clients.Account, _ context.Context) {
	if c.Demo {
		credentials := provider.Map(func(p provider.Descriptor) string { return p.DemoCredential })
		accounts = append(accounts, clients.Account{Name: pipeline.DemoAccount, Credentials: credentials, Monitor: true, History: true})
	}
	return accounts, context.Background()
}

func (c *gatewayFlags) getSettingsPollRate() float64 {
	switch {
	case c.SettingsPollRate != nil:
		return *c.SettingsPollRate
	case c.Demo:
		return demoSettingsPollRate
	}
	return defaultSettingsPollRate
}
