package simulator

import (
	"encoding/json"
	"net/http"
	"time"
)

// SignIn is a TurnZero connection: one tool's sign-in. The caller's marker is added to its ID when it is sent.
type SignIn struct {
	ID         string     `json:"id"`
	ClientID   string     `json:"client_id"`
	SignedInAt time.Time  `json:"signed_in_at"`
	RenewedAt  *time.Time `json:"renewed_at"`
	ExpiresAt  time.Time  `json:"expires_at"`
}

type signInList struct {
	ContractVersion int      `json:"contract_version"`
	Connections     []SignIn `json:"connections"`
}

// EditSignIns replaces TurnZero's connections, for all callers, with what edit returns.
// At first there are four, of which one expires in two hours and the rest in days. Edit must not call the Simulator.
func (s *Simulator) EditSignIns(edit func([]SignIn) []SignIn) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.workspace.signIns = edit(s.workspace.signIns)
}

func newSignIns(epoch time.Time) []SignIn {
	const day = 24 * time.Hour
	return []SignIn{
		{"conn-1", "ci-runner", epoch.Add(-30 * day), nil, epoch.Add(2 * time.Hour)},
		{"conn-2", "desktop-app", epoch.Add(-12 * day), new(epoch.Add(-day)), epoch.Add(29 * day)},
		{"conn-3", "editor-extension", epoch.Add(-27 * day), nil, epoch.Add(3 * day)},
		{"conn-4", "outil-réseau", epoch.Add(-45 * day), new(epoch.Add(-16 * day)), epoch.Add(14 * day)},
	}
}

func (w *workspace) listSignIns(c call) response {
	if c.caller.isForbidden {
		return response{status: http.StatusForbidden, chunks: [][]byte{[]byte(`{"error":{"code":"forbidden"}}`)}}
	}
	var arguments map[string]json.RawMessage
	if json.Unmarshal(c.body, &arguments) != nil || arguments == nil {
		return newFailure(http.StatusBadRequest, "invalid_request", "The body must be a JSON object.")
	}
	now := time.Now()
	list := signInList{ContractVersion: 1, Connections: []SignIn{}}
	for _, signIn := range w.signIns {
		// The expiry advances with each full hour, so that the sign-ins of a long-running demo never expire.
		signIn.ExpiresAt = signIn.ExpiresAt.Add(now.Sub(w.startedAt).Truncate(time.Hour))
		signIn.ID += "-" + placeholder
		if signIn.ExpiresAt.After(now) {
			list.Connections = append(list.Connections, signIn)
		}
	}
	return newJSONResponse(http.StatusOK, list)
}
