package webhook

import (
	"context"
	"crypto/rand"
	"log/slog"
	"sync"
	"time"

	"switchboard/history"
	"switchboard/internal/wait"
)

const (
	// removalDelay is how long the progress of a webhook is kept once no replica has it. Replicas do not reload at the same
	// time, and an invalid entry must not lose events, so it cannot be deleted at once.
	removalDelay = 3 * 24 * time.Hour
	// retainInterval is the interval between the reports of which webhooks are configured.
	retainInterval = 10 * time.Minute
)

// Dispatcher runs a worker for each configured webhook. It is a prometheus.Collector.
type Dispatcher struct {
	store  *history.Store
	sender *Sender
	logger *slog.Logger

	mu      sync.Mutex
	workers map[history.WebhookKey]*worker
}

// NewDispatcher returns a Dispatcher of store's events. It needs store.Run.
func NewDispatcher(store *history.Store, sender *Sender, logger *slog.Logger) *Dispatcher {
	return &Dispatcher{store: store, sender: sender, logger: logger}
}

// Run delivers events until ctx is canceled, and then waits for the requests in progress.
// It calls getConfigs again whenever activeCtx is canceled.
func (d *Dispatcher) Run(ctx context.Context, getConfigs func() (_ []Config, activeCtx context.Context)) {
	var workerGroup sync.WaitGroup
	defer workerGroup.Wait()
	for ctx.Err() == nil {
		configs, activeCtx := getConfigs()
		keys := d.reconcileWorkers(ctx, &workerGroup, configs)
		retainCtx, cancel := context.WithCancel(ctx)
		stop := context.AfterFunc(activeCtx, cancel)
		for delay := time.Duration(0); wait.Sleep(retainCtx, delay); {
			delay = retainInterval
			if d.store.RetainWebhooks(retainCtx, keys, time.Now().Add(-removalDelay)) != nil { // The store logs the error.
				delay = 5 * pollInterval
			}
		}
		stop()
		cancel()
	}
}

// reconcileWorkers starts, updates and stops workers to match configs, and returns their keys.
func (d *Dispatcher) reconcileWorkers(ctx context.Context, workerGroup *sync.WaitGroup, configs []Config) (keys []history.WebhookKey) {
	d.mu.Lock()
	defer d.mu.Unlock()
	workers := map[history.WebhookKey]*worker{}
	for _, config := range configs {
		key := config.getKey()
		w := d.workers[key]
		if w != nil {
			w.config.Store(&config)
			wait.Notify(w.reconfigured)
		} else {
			workerCtx, stop := context.WithCancel(ctx)
			w = &worker{
				store: d.store, sender: d.sender, logger: d.logger.With("account", key.Account, "webhook", key.Name),
				id: rand.Text(), startTime: time.Now(), stop: stop, reconfigured: make(chan struct{}, 1),
			}
			w.config.Store(&config)
			workerGroup.Go(func() { w.run(workerCtx) })
		}
		workers[key], keys = w, append(keys, key)
	}
	for key, w := range d.workers {
		if workers[key] == nil {
			w.stop()
		}
	}
	d.workers = workers
	return keys
}
