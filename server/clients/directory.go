// Package clients authenticates callers, and decides which provider credentials a request may use.
//
// An account is a set of provider credentials that the gateway stores. A client is an entry of the clients file that
// gives access to one account. A caller sends one of:
//   - a gateway key, whose hash identifies a client;
//   - an OIDC token, whose claims match a client's rule;
//   - its own provider credentials, which are passed through if the clients file allows it or there is no file.
//
// Invariants: a gateway key, or a token of a trusted issuer, is never passed to a provider. A config is immutable once it
// is active. An invalid or ambiguous entry never widens access. No error message quotes a credential.
//
// Lock order: issuer.mu is the only lock, and it is not held during I/O.
package clients

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"golang.org/x/time/rate"

	"switchboard/internal/memcache"
	"switchboard/internal/provider"
	"switchboard/server/documents"
	"switchboard/server/reload"
)

// Principal is the result of authentication: the credentials and operations that a caller may use.
type Principal struct {
	Client        string                 // the name in the clients file; safe to log
	Credentials   provider.Array[string] // any element may be empty
	ServerManaged bool                   // Credentials belong to an account, not to the caller
	Documents     *documents.List        // the only operations allowed; nil if the client has no manifest

	Account    string
	HasHistory bool
	// Accounts has the distinct accounts of every client that the caller matches, each followed by a NUL.
	// It is not a slice, so that it is comparable.
	Accounts string

	rateKey   rateKey
	configCtx context.Context // canceled when the clients file is reloaded; nil without a clients file
	keysCtx   context.Context // canceled when the key set that verified the token is replaced; nil without a token
	recheckAt time.Time       // when the token must be verified again; zero without a token
}

// Directory authenticates callers against a clients file. A nil Directory is a gateway without that file.
type Directory struct {
	path          string
	checkDocument func(document string) error
	config        reload.Active[*config]
	limiters      *memcache.Cache[rateKey, *rate.Limiter]
	now           func() time.Time // replaced in tests
}

// config is the parsed clients file. A reload replaces it atomically.
type config struct {
	passthrough bool
	keys        map[keyHash]Principal // ServerManaged is false for a disabled key
	accounts    []Account
	issuers     map[string]*issuer // by issuerName
	rules       map[*issuer][]rule
	tokenCache  *memcache.Cache[string, *verifiedToken]
	now         func() time.Time

	// The next reload falls back on these for entries that have become invalid.
	clients   map[string]Principal       // by name
	secrets   map[string]string          // by path
	manifests map[string]*documents.List // by path, since clients may share one
}

// New returns a Directory for the clients file at path. Load must succeed before any other method is called.
// checkDocument validates each document of the clients' manifests.
func New(path string, checkDocument func(document string) error) *Directory {
	return &Directory{path: path, checkDocument: checkDocument, limiters: newLimiterCache(), now: time.Now}
}

// Close stops the goroutine that removes idle rate limiters.
func (d *Directory) Close() {
	if d != nil {
		d.limiters.StopAllGoroutines()
	}
}

// Load reads the clients file and the secret files and manifests that it names, and activates them atomically.
// It contacts no issuer. Calls must not overlap.
//
// After the first load, a file that is valid YAML always takes effect, so that no error delays a revocation. Its invalid
// clients are disabled, and the error wraps reload.ErrPartial. Any other error leaves the active config unchanged.
func (d *Directory) Load(readFile func(path string) ([]byte, error)) error {
	text, err := readFile(d.path)
	if err != nil {
		return fmt.Errorf("cannot read the clients file: %w", err)
	}
	previous, _ := d.config.Current()
	l := loader{
		config: &config{
			keys:      map[keyHash]Principal{},
			issuers:   map[string]*issuer{},
			rules:     map[*issuer][]rule{},
			now:       func() time.Time { return d.now() },
			clients:   map[string]Principal{},
			secrets:   map[string]string{},
			manifests: map[string]*documents.List{},
		},
		previous:       cmp.Or(previous, &config{}),
		manifestReader: documents.Reader{ReadFile: readFile, Check: d.checkDocument},
	}
	file := &yamlFile{path: d.path}
	l.readRoot(file.parse(text))
	if file.malformed || file.firstErr != nil && previous == nil {
		return file.firstErr
	}
	l.tokenCache = newTokenCache()
	d.config.Set(l.config)
	if file.firstErr != nil {
		return fmt.Errorf("%w (%w; lines of disabled clients: %v)", file.firstErr, reload.ErrPartial, l.disabledLines)
	}
	return nil
}

// Accounts returns the active accounts in file order, and a context that is canceled when the file is reloaded.
func (d *Directory) Accounts() (_ []Account, activeCtx context.Context) {
	current, activeCtx := d.config.Current()
	return current.accounts, activeCtx
}

// AfterChange calls f once, in a new goroutine, when principal must be authenticated again: its token has expired or
// reached recheckAt, the issuer's key set was replaced, or the clients file was reloaded. If that has already happened,
// f is called immediately. As with [context.AfterFunc], stop reports whether it prevented the call.
func (d *Directory) AfterChange(principal Principal, f func()) (stop func() bool) {
	if principal.keysCtx == nil {
		return context.AfterFunc(cmp.Or(principal.configCtx, context.Background()), f)
	}
	validCtx, cancel := context.WithTimeout(principal.configCtx, principal.recheckAt.Sub(d.now()))
	stopCall, stopKeys := context.AfterFunc(validCtx, f), context.AfterFunc(principal.keysCtx, cancel)
	return func() bool {
		defer cancel()
		stopKeys()
		return stopCall()
	}
}
