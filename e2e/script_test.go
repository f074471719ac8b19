package e2e

import (
	"cmp"
	"embed"
	"fmt"
	"io"
	"maps"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"

	"switchboard/internal/testutil/gatewaytest"
)

//go:embed testdata/*.json
var providerBodies embed.FS

const (
	reasonA = "aaaaaaaa-0000-4000-8000-00000000000a"
	reasonB = "bbbbbbbb-0000-4000-8000-00000000000b"

	selfRoute        = "GET /v3/self"
	orgRoute         = "GET /v3/organizations/org_1"
	connectionsRoute = orgRoute + "/connections"
	reasonsRoute     = orgRoute + "/reasons?first=200"
	linearRoute      = orgRoute + "/plugins/linear/reasons/" + reasonA
	sentryRoute      = orgRoute + "/plugins/sentry/reasons/" + reasonA
	turnZeroRoute    = "POST /api/v1/actions/list_connections"
)

type scriptedReply struct {
	status int // 0 means 200
	header http.Header
	body   string
}

// replyScript has a reply for each method and target, exactly as sent. All else is 404.
type replyScript map[string]scriptedReply

var defaultReplies = replyScript{
	selfRoute:        readBodyFile("self"),
	connectionsRoute: readBodyFile("connections"),
	reasonsRoute:     readBodyFile("reasons"),
	linearRoute:      readBodyFile("settings-linear"),
	sentryRoute:      readBodyFile("settings-sentry"),
	turnZeroRoute:    readBodyFile("list_connections"),

	orgRoute + "/reasons/" + reasonA: {body: `{"id": "` + reasonA + `", "name": "Veille réglementaire", "main": true, "mine": false}`},
}

func readBodyFile(name string) scriptedReply {
	body, err := providerBodies.ReadFile("testdata/" + name + ".json")
	if err != nil {
		panic(err)
	}
	return scriptedReply{body: string(body)}
}

// editReply returns a route's default reply with edits applied. The edits alternate between old and new text.
func editReply(route string, edits ...string) replyScript {
	body := defaultReplies[route].body
	for edit := range slices.Chunk(edits, 2) {
		if !strings.Contains(body, edit[0]) {
			panic(fmt.Sprintf("the reply to %s has no %s", route, edit[0]))
		}
		body = strings.Replace(body, edit[0], edit[1], 1)
	}
	return replyScript{route: {body: body}}
}

// scriptedGateway is a gateway whose providers follow a script for each caller.
// No caller sees another's cache, so one process serves a whole table of cases.
type scriptedGateway struct {
	*gatewaytest.Gateway
	providersURL string

	mu       sync.Mutex
	scripts  map[string]replyScript // by Authorization header
	received []receivedCall
}

type receivedCall struct {
	route  string
	header http.Header
	body   string
}

func startScripted(t *testing.T, flags ...string) *scriptedGateway {
	t.Helper()
	s := &scriptedGateway{scripts: map[string]replyScript{}}
	s.providersURL = gatewaytest.Serve(t, s)
	s.Gateway = gatewaytest.Start(t, s.providersURL, flags...)
	return s
}

// newCaller returns new credentials, which get the default replies except for these.
func (s *scriptedGateway) newCaller(replies replyScript) gatewaytest.Credentials {
	script := maps.Clone(defaultReplies)
	maps.Copy(script, replies)
	s.mu.Lock()
	defer s.mu.Unlock()
	credentials := gatewaytest.NewCaller(fmt.Sprint("case", len(s.scripts)))
	s.scripts["Bearer "+credentials.Reason], s.scripts["Bearer "+credentials.TurnZero] = script, script
	return credentials
}

// drainCalls returns the provider calls made since it was last called.
func (s *scriptedGateway) drainCalls() []receivedCall {
	s.mu.Lock()
	defer s.mu.Unlock()
	calls := s.received
	s.received = nil
	return calls
}

// drainRoutes is drainCalls, but returns only the routes. It omits self, which almost every query needs.
func (s *scriptedGateway) drainRoutes() (routes []string) {
	for _, call := range s.drainCalls() {
		if call.route != selfRoute {
			routes = append(routes, call.route)
		}
	}
	return routes
}

func (s *scriptedGateway) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body)
	call := receivedCall{route: r.Method + " " + r.RequestURI, header: r.Header, body: string(body)}
	s.mu.Lock()
	s.received = append(s.received, call)
	reply, ok := s.scripts[r.Header.Get("Authorization")][call.route]
	s.mu.Unlock()
	if !ok {
		reply = scriptedReply{status: http.StatusNotFound, body: `{"error": "not_found"}`}
	}
	w.Header().Set("Content-Type", "application/json")
	maps.Copy(w.Header(), reply.header)
	w.WriteHeader(cmp.Or(reply.status, http.StatusOK))
	_, _ = io.WriteString(w, reply.body)
}

// graphCase has provider replies, a query and the expected response.
type graphCase struct {
	name    string
	replies replyScript
	query   string
	data    string
	errors  []string // each as "CODE at path"
}

// runGraphCases sends each query twice, because a warm cache may take a different code path.
func runGraphCases(t *testing.T, cases []graphCase) {
	gateway := startScripted(t)
	for _, c := range cases {
		t.Run(c.name, func(t *testing.T) {
			caller := gateway.newCaller(c.replies)
			for _, query := range []string{c.query, c.query + " # warm"} {
				assertResponse(t, gateway.Query(t, caller, query), c.data, c.errors...)
			}
		})
	}
}
