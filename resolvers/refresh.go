package resolvers

import (
	"context"

	"switchboard/graph"
)

// Refresh invalidates the caller's cached data for onlyProvider, or for all providers if it is nil.
func (mutationResolver) Refresh(ctx context.Context, onlyProvider *graph.Provider) (*graph.RefreshPayload, error) {
	providers := graph.AllProvider
	if onlyProvider != nil {
		providers = []graph.Provider{*onlyProvider}
	}
	s := getSession(ctx)
	if err := s.caller.requireAnyCredential(providers); err != nil {
		return nil, err
	}
	var authError error
	invalidated := false
	for _, providerEnum := range providers {
		if access := s.caller.getAccess(providerEnum); access.Partition != nil {
			s.reader.Invalidate(access.Partition)
			invalidated = true
		} else if access.AuthError != nil {
			authError = access.AuthError
		}
	}
	if !invalidated {
		return nil, authError
	}
	s.resetBatch()
	s.organization, s.lastReasonKey, s.surveys = nil, reasonKey{}, surveySet{}
	return &graph.RefreshPayload{}, nil
}
