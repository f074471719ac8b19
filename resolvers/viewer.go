package resolvers

import (
	"context"
	"strings"

	"switchboard/graph"
)

// Viewer is the identity of a caller in the clients file. It is zero for a caller with its own provider credentials.
// It is comparable, because only requests with equal Viewers may share an execution.
type Viewer struct {
	Client  string // The clients of one account share its quota round-robin.
	Account string
	// Accounts has the account of every client that the caller's token matches, each followed by a NUL.
	Accounts string
}

func (queryResolver) Viewer(ctx context.Context) (*graph.Viewer, error) {
	s := getSession(ctx)
	if err := s.caller.getAuthError(); err != nil {
		return nil, err
	}
	s.reader.PreventReuse() // The response cache's key has no Viewer, so that an account's clients share their other responses.
	accounts := strings.Split(s.viewer.Accounts, "\x00")
	return &graph.Viewer{
		Client: newOptionalString(s.viewer.Client), Account: newOptionalString(s.viewer.Account),
		Accounts: accounts[:len(accounts)-1], HasHistory: s.caller.HistoryAccount != "",
	}, nil
}
