package e2e

import (
	"context"
	"encoding/json/v2"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	standardwebhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"

	"switchboard/internal/testutil/databasetest"
	"switchboard/internal/testutil/gatewaytest"
	"switchboard/internal/testutil/historytest"
)

const (
	webhookSecret = "whsec_c2VjcmV0LW1hcmtlci1zZWNyZXQtbWFya2Vy"
	webhookPath   = "/url-marker"
)

// flakyReceiver verifies each request, and fails some at random.
type flakyReceiver struct {
	t *testing.T

	mu                        sync.Mutex
	rng                       *rand.Rand
	accepted                  []historytest.Event // without repeats
	lastAddress               string              // of the connection that had the last accepted request
	isClosed                  map[string]bool     // by the address of a connection
	repeatCount, failureCount int
	// If stalled is set, the next request is accepted but gets no response, and its context is sent on it.
	stalled chan context.Context
}

func (f *flakyReceiver) trackConnection(connection net.Conn, state http.ConnState) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.isClosed[connection.RemoteAddr().String()] = state == http.StateClosed
}

func (f *flakyReceiver) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	body, err := io.ReadAll(r.Body)
	if err != nil {
		return
	}
	var message struct {
		Data historytest.Event `json:"data"`
	}
	verifier, _ := standardwebhooks.NewWebhook(webhookSecret)
	if err := verifier.Verify(body, r.Header); err != nil || json.Unmarshal(body, &message) != nil || message.Data.ID != r.Header.Get("webhook-id") {
		f.t.Errorf("invalid request: %v\n%v\n%s", err, r.Header, body)
	}
	switch status, stalled := f.recordRequest(message.Data, r.RemoteAddr); {
	case stalled != nil:
		stalled <- r.Context()
		<-r.Context().Done()
	case status == 0:
		panic(http.ErrAbortHandler)
	default:
		w.Header().Set("Location", "/elsewhere")
		w.WriteHeader(status)
	}
}

// recordRequest returns the status of the response, or 0 to close the connection.
func (f *flakyReceiver) recordRequest(event historytest.Event, address string) (status int, stalled chan context.Context) {
	f.mu.Lock()
	defer f.mu.Unlock()
	switch {
	case len(f.accepted) > 0 && f.accepted[len(f.accepted)-1].ID == event.ID:
		if f.repeatCount++; !f.isClosed[f.lastAddress] {
			f.t.Errorf("%s was repeated while its first sender is connected", event.ID)
		}
	case f.rng.IntN(7) == 0:
		f.failureCount++
		return []int{0, http.StatusFound, http.StatusBadRequest, http.StatusInternalServerError}[f.failureCount%4], nil
	default:
		f.accepted = append(f.accepted, event)
		stalled, f.stalled = f.stalled, nil
	}
	f.lastAddress = address
	return http.StatusOK, stalled
}

func TestWebhookDeliversEveryEventDespiteFaults(t *testing.T) {
	t.Parallel()
	databasetest.ForEach(t, func(t *testing.T, database databasetest.Database) {
		stalled := make(chan context.Context, 1)
		receiver := &flakyReceiver{t: t, rng: rand.New(rand.NewPCG(*recordingSeed, 0)), isClosed: map[string]bool{}, stalled: stalled}
		server := httptest.NewUnstartedServer(receiver)
		server.Config.ConnState = receiver.trackConnection
		server.Start()
		t.Cleanup(server.Close)
		deployment := historytest.Start(t, historytest.Options{
			Seed: *recordingSeed, Database: database, Env: []string{"AUDIT_URL=" + server.URL + webhookPath, "AUDIT_SECRET=" + webhookSecret},
			AccountFields: "    webhooks: [{name: audit, url: {env: AUDIT_URL}, secret: {env: AUDIT_SECRET}}]",
		})

		// Random kills seldom hit a request, so the first one is held until its sender is killed.
		deployment.MakeChange()
		for request := gatewaytest.WaitForValue(t, "the first request", stalled); request.Err() == nil; {
			deployment.KillReplica()
		}
		deployment.RunSteps(100)
		events := deployment.WaitForConvergence()
		gatewaytest.WaitUntil(t, "the last event", func() bool {
			receiver.mu.Lock()
			defer receiver.mu.Unlock()
			return slices.ContainsFunc(receiver.accepted, func(e historytest.Event) bool { return e.ID == events[len(events)-1].ID })
		})

		receiver.mu.Lock()
		defer receiver.mu.Unlock()
		assertEqual(t, "the accepted events", receiver.accepted[:min(len(events), len(receiver.accepted))], events)
		if receiver.repeatCount == 0 || receiver.repeatCount > deployment.KillCount {
			t.Errorf("%d repeats, expected from 1 to the %d SIGKILLs", receiver.repeatCount, deployment.KillCount)
		}
		for i := range 3 {
			assertNotContains(t, "the log", deployment.GetReplica(i).Logs(), webhookPath, server.Listener.Addr().String(), webhookSecret)
		}
		t.Logf("%d events, %d failed requests, %d SIGKILLs, %d repeats", len(events), receiver.failureCount, deployment.KillCount, receiver.repeatCount)
	})
}

func TestManualNotifiesAChatChannel(t *testing.T) {
	t.Parallel()
	files, providers, messages := newConfigDirectory(t), startSmallSimulator(t), make(chan string, 100)
	chatURL := gatewaytest.Serve(t, http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		messages <- string(body)
	})) + webhookPath
	env := []string{"REASON_API_KEY=" + serverManagedAccount.Reason, "CHAT_WEBHOOK_URL=" + chatURL}
	// Only the delay differs from the manual.
	path := files.writeFile("clients.yaml", strings.Replace(findInManual(t, "webhooks.md", "(?s)```yaml\r?\n(.*?)```")[0], "delay: 2m", "delay: 1s", 1))
	findArguments := func(prefix string) []string {
		return strings.Fields(strings.Replace(findInManual(t, "webhooks.md", `(?m)^gateway (`+prefix+`.*)`)[0], "clients.yaml", path, 1))
	}

	result := gatewaytest.Run(t, env, findArguments("webhook test")...)
	assertContains(t, result.Stdout+result.Stderr, "chat of account production: the receiver returned 200")
	assertEqual(t, "the exit code", result.ExitCode, 0)
	assertContains(t, gatewaytest.WaitForValue(t, "the sample", messages), "Connection broken: Sample")

	databasePath := filepath.Join(files.dir, "history.db")
	g := gatewaytest.StartWith(t, gatewaytest.Options{Providers: providers.URL, Env: env,
		Flags: append(findArguments("--clients"), fastRenewalFlag, "--settings-poll-rate=200", "--database-url=sqlite:"+databasePath)})
	database := databasetest.Database{URL: "sqlite:" + databasePath}.Open(t)
	gatewaytest.WaitUntil(t, "every Reason's settings for linear", func() bool {
		var isPolled bool
		err := database.QueryRow(`SELECT count(*) > 0 AND count(*) = (SELECT count(*) FROM history_subjects WHERE state ->> 'kind' = 'reason')
			FROM history_subjects WHERE state ->> 'kind' = 'settings' AND state ->> 'serviceId' = 'linear'`).Scan(&isPolled)
		return err == nil && isPolled
	})
	breakLinear(providers)
	message := gatewaytest.WaitForValue(t, "the message", messages)
	assertContains(t, message, "Connection broken: ", `(linear)\nCause: status CONNECTED → NEEDS_ATTENTION`, `\nSince: 2`, `\nAffected Reasons: `)
	assertNotContains(t, "the message", message, "Reasons: not known", "Reasons: none")
	t.Log(message)

	waitUntilMetricEquals(t, g, 1, "switchboard_webhook_events_total", "account", "production", "webhook", "chat", "outcome", "delivered")
	metrics := g.Get(t, g.AdminURL+"/metrics").Body
	stopCleanly(t, g)
	stored, _ := os.ReadFile(databasePath)
	wal, _ := os.ReadFile(databasePath + "-wal")
	assertNotContains(t, "the log, metrics or database", g.Logs()+string(slices.Concat(metrics, stored, wal)), webhookPath)
}

func TestWebhookTestReportsFailures(t *testing.T) {
	t.Parallel()
	files, untrusted := newConfigDirectory(t), httptest.NewTLSServer(http.NotFoundHandler())
	defer untrusted.Close()
	files.writeFile("not-found", gatewaytest.Serve(t, http.NotFoundHandler())+webhookPath)
	files.writeFile("untrusted", untrusted.URL+webhookPath)
	path := files.writeFile("clients.yaml", `version: 1
accounts:
  a: {reason: {file: reason}, history: true, webhooks: [{name: chat, format: slack, url: {file: not-found}}]}
  b: {reason: {file: reason}, history: true, webhooks: [{name: chat, format: slack, url: {file: untrusted}}]}`)
	for arguments, expected := range map[string]string{
		"chat":             "2 accounts have a webhook named chat; add --account",
		"other":            `no webhook matches; the clients file has ["chat of account a" "chat of account b"]`,
		"chat --account=a": "chat of account a: the receiver returned 404",
		"chat --account=b": "chat of account b: the TLS certificate is untrusted",
	} {
		result := gatewaytest.Run(t, []string{"GATEWAY_CLIENTS=" + path}, strings.Fields("webhook test "+arguments)...)
		assertEqual(t, "the exit code", result.ExitCode, 1)
		assertContains(t, result.Stderr, expected)
		assertNotContains(t, "the output", result.Stdout+result.Stderr, webhookPath, "127.0.0.1")
	}
}
