package history

import (
	"log/slog"
	"sync"

	"github.com/prometheus/client_golang/prometheus"
)

// operation is a label value of the metrics.
type operation string

const (
	readOperation  operation = "read"
	writeOperation operation = "write"
)

// availability tracks whether the last poll and the last write succeeded. They are separate because a full database can be read.
type availability struct {
	logger       *slog.Logger
	transactions *prometheus.CounterVec

	mu        sync.Mutex
	isFailing map[operation]bool
}

func newAvailability(logger *slog.Logger) *availability {
	a := &availability{logger: logger, isFailing: map[operation]bool{}, transactions: prometheus.NewCounterVec(prometheus.CounterOpts{
		Name: "switchboard_history_transactions_total", Help: "Transactions on the history database.",
	}, []string{"operation", "outcome"})}
	for _, op := range []operation{readOperation, writeOperation} {
		a.transactions.WithLabelValues(string(op), "ok")
		a.transactions.WithLabelValues(string(op), "error")
	}
	return a
}

func (a *availability) countTransaction(op operation, err error) {
	outcome := "ok"
	if err != nil {
		outcome = "error"
	}
	a.transactions.WithLabelValues(string(op), outcome).Inc()
}

// recordResult logs when op begins or ceases to fail.
func (a *availability) recordResult(op operation, err error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	switch {
	case err != nil && !a.isFailing[op]:
		a.logger.Error("the history database is failing", "operation", op, "error", err)
	case err == nil && a.isFailing[op]:
		a.logger.Info("the history database has recovered", "operation", op)
	}
	a.isFailing[op] = err != nil
}

// RegisterMetrics adds the Store's metrics to registerer.
func (s *Store) RegisterMetrics(registerer prometheus.Registerer) {
	a := s.availability
	registerer.MustRegister(a.transactions, prometheus.NewGaugeFunc(prometheus.GaugeOpts{
		Name: "switchboard_history_up", Help: "0 if the last poll of the history database or the last write to it failed, and otherwise 1.",
	}, func() float64 {
		a.mu.Lock()
		defer a.mu.Unlock()
		if a.isFailing[readOperation] || a.isFailing[writeOperation] {
			return 0
		}
		return 1
	}))
}
