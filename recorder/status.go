package recorder

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"time"

	"switchboard/graph"
	"switchboard/history"
	"switchboard/internal/provider"
	"switchboard/internal/times"
)

const (
	// failureDelay is how long a provider gives no data before SOURCE_FAILED.
	failureDelay = 5 * time.Minute
	// After inactiveTTLs times the TTL without a snapshot, plus a margin for catchUpDelay, the stored credential is inactive.
	inactiveTTLs = 3
)

// credential identifies the credential with which a replica made an observation.
type credential struct {
	Fingerprint string    `json:"fingerprint"`
	LoadedAt    time.Time `json:"loadedAt"`
}

// newCredential keeps too little of the hash to identify secret, or to confirm a guess.
func newCredential(account, secret string) credential {
	sum := sha256.Sum256([]byte(account + "\x00" + secret))
	return credential{hex.EncodeToString(sum[:4]), getNow()}
}

// providerStatus is what all replicas have observed of the provider's availability.
type providerStatus struct {
	Credential   credential `json:"credential,omitzero"` // of the latest snapshot
	FreshAt      time.Time  `json:"freshAt,omitzero"`    // its fetch time
	FailingSince time.Time  `json:"failingSince,omitzero"`
	FailedAt     time.Time  `json:"failedAt,omitzero"` // the time of a SOURCE_FAILED that has had no SOURCE_RECOVERED
	ErrorCode    graph.Code `json:"errorCode,omitzero"`
}

// isInactive reports whether no replica has recorded a snapshot for a while at o's time. The time before since does not count.
func (s *providerStatus) isInactive(o *observation, since time.Time, ttl time.Duration) bool {
	return o.receivedAt.Sub(times.Latest(s.FreshAt, since)) > inactiveTTLs*ttl+2*catchUpDelay
}

// isReplaced reports whether o was made with a credential that another replica has replaced. Replicas reload at different
// times, and two keys may see different data, so recording both would report each difference again at every fetch.
//
// The older credential counts again if the newer one is inactive, other than through an outage of the provider or the database.
func (s *providerStatus) isReplaced(o *observation, databaseUpSince time.Time, ttl time.Duration) bool {
	return o.credential.Fingerprint != s.Credential.Fingerprint && o.credential.LoadedAt.Before(s.Credential.LoadedAt) &&
		!s.isInactive(o, times.Latest(o.freshSince, databaseUpSince), ttl)
}

// applyStatus records a list of connections, or a failure to get one, in the status source. It reports whether it added an
// event or changed the credential, which must be committed before any more subjects.
func (d *draft) applyStatus(o *observation, ttl time.Duration) (mustCommit bool) {
	s := &d.Status
	if o.failure == nil {
		if !o.fetchedAt.After(s.FreshAt) || o.fetchedAt.Before(s.FailedAt) {
			return false
		}
		if mustCommit = !s.FailedAt.IsZero(); mustCommit {
			d.addStatusEvent(graph.EventKindSourceRecovered, o.fetchedAt, s.FailedAt,
				newFieldChange("state", graph.SourceStateFailed, graph.SourceStateFresh), newFieldChange("error", &sourceError{Code: s.ErrorCode}, nil))
		}
		if s.Credential.Fingerprint != o.credential.Fingerprint {
			s.Credential, mustCommit = o.credential, true
		}
		*s = providerStatus{Credential: s.Credential, FreshAt: o.fetchedAt}
		return mustCommit
	}

	// A replica's failure does not count while another has fresh data. Nor does a cached 401 that another's snapshot has disproved.
	isRejected := o.failure.Code == graph.CodeCredentialRejected && (!o.failingSince.Before(s.FreshAt) || s.isInactive(o, time.Time{}, ttl))
	if !s.FailedAt.IsZero() || !isRejected && o.receivedAt.Sub(s.FreshAt) < ttl {
		return false
	}
	s.FailingSince = cmp.Or(s.FailingSince, o.receivedAt)
	if !isRejected && o.receivedAt.Sub(s.FailingSince) < failureDelay {
		return false
	}
	s.FailedAt, s.ErrorCode = o.receivedAt, o.failure.Code
	previousState := new(graph.SourceStateFresh)
	if s.FreshAt.IsZero() {
		previousState = nil
	}
	d.addStatusEvent(graph.EventKindSourceFailed, o.receivedAt, s.FreshAt,
		newFieldChange("state", previousState, new(graph.SourceStateFailed)), newFieldChange("error", nil, &sourceError{o.failure.Code, o.failure.Message}))
	return true
}

// sourceError is the part of graph.SourceError that an event has.
type sourceError struct {
	Code    graph.Code `json:"code"`
	Message string     `json:"message,omitzero"`
}

// newFieldChange encodes the values of a field of graph.Source. A zero value is null.
func newFieldChange[T comparable](field string, before, after T) history.FieldChange {
	encode := func(value T) (text jsontext.Value) {
		if value != *new(T) {
			text, _ = json.Marshal(value, jsonOptions) // It has only strings.
		}
		return text
	}
	return history.FieldChange{Field: field, Before: encode(before), After: encode(after)}
}

func (d *draft) addStatusEvent(kind graph.EventKind, observedAt, previousObservedAt time.Time, changes ...history.FieldChange) {
	d.events = append(d.events, history.Event{
		Kind: kind, ObservedAt: observedAt, PreviousObservedAt: previousObservedAt, SubjectName: provider.Get(d.source.Provider).Name, Changes: changes,
	})
}

// lease is the right to poll. Its expiry is by the holder's clock: a wrong clock can only pause or duplicate polls.
type lease struct {
	Holder    string    `json:"holder"`
	ExpiresAt time.Time `json:"expiresAt"`
}

// update acquires or renews l for holder if isNeeded is true, and otherwise releases it. It reports whether holder has it.
func (l *lease) update(holder string, isNeeded bool, duration time.Duration) (isHeld bool) {
	now := getNow()
	switch isHeld = l.Holder == holder; {
	case !isHeld && (!isNeeded || now.Before(l.ExpiresAt)):
		return false
	case !isNeeded:
		*l = lease{}
	case l.ExpiresAt.Sub(now) < duration*3/4:
		*l = lease{holder, now.Add(duration)}
	}
	return isNeeded
}

// roundTime gives t the precision of the database, so that a stored time equals the one that was observed.
func roundTime(t time.Time) time.Time { return t.Truncate(time.Millisecond).UTC() }

func getNow() time.Time { return roundTime(time.Now()) }
