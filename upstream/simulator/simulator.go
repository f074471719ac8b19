// Package simulator implements the APIs of Reason and TurnZero in one http.Handler, for the demo, tests and benchmarks.
//
// It has no list of users: a credential's prefix and name determine the caller and its permissions. All callers share one
// workspace, which is rendered once with a placeholder that is replaced by the caller's Marker as a response is written. So
// a caller costs only its counters, and a test can detect a response that reached the wrong caller.
//
// A response is computed and counted when its call arrives, before any latency, Hold or fault applies. A slow response
// therefore has the data from the time of the call. All methods are safe for concurrent use: Simulator.mu is the only lock,
// and it is not held while a response is delayed or written.
package simulator

import (
	"io"
	"math"
	"math/rand/v2"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"time"

	"switchboard/internal/wait"
)

// Simulator serves both providers. It starts no goroutine, so there is nothing to stop.
type Simulator struct {
	routes    *http.ServeMux
	workspace *workspace

	mu              sync.Mutex
	config          Config // its latency and quota can change
	retryAfter      *string
	workspaceQuotas map[string]*quotaCounter
	rng             *rand.Rand
	faults          []*faultRule
	holds           []*Hold
	revoked         map[string]bool
	usage           map[string]*usage
	inFlight        gauge
}

// New returns a simulator for a Config that passes Validate.
func New(config Config) *Simulator {
	s := &Simulator{
		routes:          http.NewServeMux(),
		workspace:       newWorkspace(config),
		config:          config,
		workspaceQuotas: map[string]*quotaCounter{OrgID: {}, OtherOrgID: {}},
		rng:             rand.New(rand.NewPCG(1, 2)),
		revoked:         map[string]bool{},
		usage:           map[string]*usage{},
	}
	const org = "GET /v3/organizations/{org}"
	w := s.workspace
	s.addRoute("GET /v3/self", Self, getSelf)
	s.addRoute(org+"/connections", Connections, requireScope(scopeMCP, w.listServices))
	s.addRoute(org+"/reasons", Reasons, requireScope(scopeSessions, w.listReasons))
	s.addRoute(org+"/reasons/{reason}", OneReason, requireScope(scopeSessions, w.getReason))
	s.addRoute(org+"/plugins/{slug}/reasons/{reason}", Settings, requireScope(scopeMCP, w.getSettings))
	s.addRoute("POST /api/v1/actions/list_connections", SignIns, w.listSignIns)
	s.addRoute("/", Unrouted, nil)
	return s
}

// ServeHTTP handles a call to either provider.
func (s *Simulator) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	s.routes.ServeHTTP(w, r)
}

// SetLatency changes the delay before each response.
func (s *Simulator) SetLatency(latency time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.config.Latency = latency
}

// call is a parsed request.
type call struct {
	request    *http.Request
	body       []byte
	resource   Resource
	credential string
	caller     caller
}

// endpoint computes the response to a call whose credential was accepted. It runs with Simulator.mu held.
type endpoint func(call) response

const maxRequestBodyBytes = 1 << 16

func (s *Simulator) addRoute(pattern string, resource Resource, serve endpoint) {
	s.routes.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
		// net/http detects a client's disconnection only after the body has been read.
		body, err := io.ReadAll(io.LimitReader(r.Body, maxRequestBodyBytes))
		if err != nil {
			return
		}
		c := call{request: r, body: body, resource: resource}
		if credential, ok := strings.CutPrefix(r.Header.Get("Authorization"), "Bearer "); ok {
			c.credential = credential
		}
		c.caller = identifyCaller(resource.provider(), c.credential)

		s.mu.Lock()
		result := s.buildResponse(c, serve)
		usage := s.recordCallStart(c, result.status)
		hold, latency := s.findHold(c), s.config.Latency
		s.mu.Unlock()

		hold.waitForRelease(r.Context())
		if result.fault == Hang {
			<-r.Context().Done()
		} else if latency > 0 {
			wait.Sleep(r.Context(), latency)
		}
		// This precedes the write, since the client may send its next call as soon as it has read the response.
		s.recordCallEnd(usage)
		result.write(w, Marker(c.credential))
	})
}

// buildResponse requires s.mu.
func (s *Simulator) buildResponse(c call, serve endpoint) response {
	var quotaWait time.Duration
	result, hasFault := s.findFault(c)
	switch {
	case hasFault:
	case c.resource == Unrouted:
		result = newFailure(http.StatusNotFound, "not_found", "No such route.")
	case !c.caller.isValid || s.revoked[c.credential]:
		result = newFailure(http.StatusUnauthorized, "unauthorized", "The credential is missing, wrong or expired.")
	default:
		if quotaWait = s.chargeQuota(c); quotaWait > 0 {
			result = newFailure(http.StatusTooManyRequests, "rate_limited", "Too many requests.")
		} else {
			result = serve(c)
		}
	}
	switch {
	case result.status != http.StatusTooManyRequests:
	case s.retryAfter != nil:
		result.retryAfter = *s.retryAfter
	default:
		result.retryAfter = strconv.Itoa(max(1, int(math.Ceil(quotaWait.Seconds()))))
	}
	return result
}

// Provider is one of the two simulated services.
type Provider string

// The providers.
const (
	Reason   Provider = "reason"
	TurnZero Provider = "turnzero"
)

// Resource is a kind of call.
type Resource string

// The resources. All but SignIns and Unrouted are Reason's.
const (
	Self        Resource = "self"
	Connections Resource = "connections"
	Reasons     Resource = "reasons"
	OneReason   Resource = "reason"
	Settings    Resource = "settings"
	SignIns     Resource = "list_connections"
	Unrouted    Resource = "unrouted" // a path or method that neither provider has
)

func (r Resource) provider() Provider {
	switch r {
	case SignIns:
		return TurnZero
	case Unrouted:
		return ""
	}
	return Reason
}

// Match selects calls. An empty field matches every call.
type Match struct {
	Provider   Provider
	Resource   Resource
	Credential string
}

func (m Match) matches(resource Resource, credential string) bool {
	return (m.Provider == "" || m.Provider == resource.provider()) &&
		(m.Resource == "" || m.Resource == resource) &&
		(m.Credential == "" || m.Credential == credential)
}
