package main

import (
	"fmt"
	"log/slog"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"switchboard/engine"
	"switchboard/graph"
	"switchboard/internal/provider"
	"switchboard/resolvers"
	"switchboard/server/clients"
	"switchboard/server/documents"
	"switchboard/server/reload"
)

// newUnauthorizedReporter returns an upstream.Options.OnUnauthorized that logs each 401 for an account's credential and
// records it in a metric. Callers can replace their own credentials, but only the operator can replace an account's.
func newUnauthorizedReporter(directory *clients.Directory, metrics prometheus.Registerer) func(providerID, credential string) {
	rejectedAt := promauto.With(metrics).NewGaugeVec(prometheus.GaugeOpts{
		Name: "switchboard_credential_rejected_timestamp_seconds", Help: "Time at which a provider last returned 401 for an account's credential.",
	}, []string{"account", "provider"})
	return func(providerID, credential string) {
		accounts, _ := directory.Accounts()
		for _, account := range accounts {
			for i, accountCredential := range account.Credentials {
				if accountCredential == credential && provider.All[i].ID() == providerID {
					slog.Error("a provider rejected an account's credential; replace it", "account", account.Name, "provider", providerID)
					rejectedAt.WithLabelValues(account.Name, providerID).SetToCurrentTime()
				}
			}
		}
	}
}

type documentFlags struct {
	Documents     []string `placeholder:"FILE" help:"Apollo or Relay manifest, whose operations can be requested by id. Repeatable."`
	OnlyDocuments bool     `help:"Reject every operation that is not in a manifest."`
}

// watchDocuments returns a Store that is updated when the manifests change, or nil if neither flag is set.
// An invalid manifest is an error at startup. On reload it takes effect, as documents.Reader.Read describes.
func (f *documentFlags) watchDocuments(watcher *reload.Watcher, check func(document string) error) (*documents.Store, error) {
	if len(f.Documents) == 0 && !f.OnlyDocuments {
		return nil, nil
	}
	store := &documents.Store{}
	return store, watcher.Add("documents", func(readFile func(string) ([]byte, error)) error {
		previous, _ := store.Current()
		list, err := documents.Reader{ReadFile: readFile, Check: check, Previous: previous}.Read(f.OnlyDocuments, f.Documents...)
		if err != nil && previous == nil {
			return err
		}
		store.Set(list)
		if err != nil {
			return fmt.Errorf("%w (%w)", err, reload.ErrPartial)
		}
		return nil
	})
}

// newDocumentCheck returns a function that validates a stored document against the schema and these limits. It runs no resolver.
func (f *limitFlags) newDocumentCheck() func(document string) error {
	return documents.NewCheck(engine.New(graph.Bind(&resolvers.Root{}), f.buildLimits(0).Engine))
}
