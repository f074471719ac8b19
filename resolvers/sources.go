package resolvers

import (
	"errors"

	"switchboard/cache"
	"switchboard/graph"
	"switchboard/internal/provider"
	"switchboard/resolvers/internal/catalog"
)

// source is one provider's part in the list of all connections.
type source struct {
	provider graph.Provider
	state    graph.SourceState
	list     *catalog.ConnectionList // nil unless FRESH or STALE
	err      *graph.Error            // why it is STALE or FAILED
	expiry   cache.Expiry
}

// readSources reads the providers concurrently. A list that expires while another provider is slow is read again,
// so that each source's state depends only on its own provider.
func (s *Session) readSources(providers []graph.Provider) ([]source, error) {
	if err := s.caller.requireAnyCredential(providers); err != nil {
		return nil, err
	}
	sources := make([]source, len(providers))
	var pendingErr error
	expired := s.reader.ReadTogether(func() (hasMissed bool) {
		for i, providerEnum := range providers {
			var err error
			if sources[i], err = s.readSource(providerEnum); err != nil {
				pendingErr = err // Continue, so that all providers are fetched in this round.
			}
		}
		return pendingErr != nil
	})
	if pendingErr != nil {
		return nil, pendingErr
	}
	if len(expired) == 0 {
		return sources, nil
	}
	if s.batch != nil {
		for _, key := range expired {
			s.batch.Clear(s, key)
		}
	}
	return s.readSources(providers)
}

// readSource returns no error other than graph.ErrPending. A failure is in source.err.
func (s *Session) readSource(providerEnum graph.Provider) (source, error) {
	result := source{provider: providerEnum, state: graph.SourceStateNoCredential}
	if s.caller.getAccess(providerEnum) == (Access{}) {
		return result, nil
	}
	list, err := s.root.resources[provider.IndexOf(providerEnum)].readConnections(s)
	result.list, result.expiry = list.Value, list.Expiry
	switch failure, hasFailed := errors.AsType[*graph.Error](err); {
	case hasFailed:
		result.state, result.err = graph.SourceStateFailed, failure
	case err != nil:
		return result, err
	case list.Stale():
		result.state, result.err = graph.SourceStateStale, s.caller.translateError(providerEnum, list.Err)
	default:
		result.state = graph.SourceStateFresh
	}
	return result, nil
}

func (s *Session) buildSourceModel(from *source) *graph.Source {
	model := &graph.Source{Provider: from.provider, State: from.state}
	if from.list != nil {
		model.FetchedAt = &from.list.FetchedAt
	}
	if from.err != nil {
		model.Error = newSourceError(from.err)
	} else if from.expiry != 0 {
		s.reader.TrackExpiry(from.expiry, sourceCallback{&s.caller, model})
	}
	return model
}

func newSourceError(err *graph.Error) *graph.SourceError {
	model := &graph.SourceError{Code: string(err.Code), Message: err.Message}
	if err.RetryAfter > 0 {
		model.RetryAfter = &err.RetryAfter
	}
	return model
}

// collectSourceFailures returns the errors of the failed sources. An error that all providers share is returned once.
func collectSourceFailures(sources []source) (failures graph.Partial) {
	for _, source := range sources {
		if source.state == graph.SourceStateFailed && (len(failures) == 0 || failures[0].Err != source.err) {
			failures = append(failures, graph.PartialError{Err: source.err})
		}
	}
	return failures
}

// sourceCallback sets a Source's state to STALE if its list expires while the request waits for another read.
type sourceCallback struct {
	caller *Caller
	model  *graph.Source
}

// MarkStale implements cache.StaleCallback.
func (c sourceCallback) MarkStale() bool {
	c.model.State, c.model.Error = graph.SourceStateStale, newSourceError(c.caller.translateError(c.model.Provider, cache.ErrExpired))
	return true
}
