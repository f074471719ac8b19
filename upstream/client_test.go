package upstream

import (
	"bytes"
	"errors"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"net/url"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"switchboard/telemetry"
	"switchboard/upstream/apierror"
	"switchboard/upstream/ratelimit"
)

type namedPayload struct {
	Name string `json:"name"`
}

func newTestClient(t *testing.T, baseURL string, transport http.RoundTripper) *Client {
	client, err := NewClient("reason", baseURL, Options{Timeout: time.Minute, MaxBody: 1 << 20, Metrics: telemetry.NewMetrics(), Transport: transport})
	if err != nil {
		t.Fatal(err)
	}
	return client
}

func newMockClient(t *testing.T, handler http.HandlerFunc) *Client {
	return newTestClient(t, "http://127.0.0.1", httptest.NewTestServer(t, handler).Client().Transport)
}

func fetchPayload(t *testing.T, client *Client) (*namedPayload, error) {
	return client.Do[namedPayload](t.Context(), ratelimit.NewLimiter(ratelimit.Limits{Concurrency: 1}, nil).NewRequest("secret-key", nil), Call{Path: "/secret-id"})
}

func TestResponseMayStartWithBOM(t *testing.T) {
	payload, err := fetchPayload(t, newMockClient(t, func(w http.ResponseWriter, _ *http.Request) {
		_, _ = io.WriteString(w, "\uFEFF"+`{"name": "café"}`)
	}))
	if err != nil || payload.Name != "café" {
		t.Errorf("got %v and error %v, expected the name café", payload, err)
	}

	_, err = fetchPayload(t, newMockClient(t, func(w http.ResponseWriter, _ *http.Request) {
		http.Error(w, "\uFEFF"+`{"required_scope": "mcp:read"}`, http.StatusForbidden)
	}))
	if failure, ok := errors.AsType[*apierror.Error](err); !ok || failure.RequiredScope != "mcp:read" {
		t.Errorf("got %#v, expected RequiredScope mcp:read", err)
	}

	_, err = fetchPayload(t, newMockClient(t, func(w http.ResponseWriter, _ *http.Request) {
		http.Error(w, "\uFEFF"+`{"error": "not_found"}`, http.StatusNotFound)
	}))
	if apierror.KindOf(err) != apierror.NotFound {
		t.Errorf("got %#v, expected NotFound", err)
	}
}

func TestServerErrorIsRetriedIfRetryAfterGivesNoDelay(t *testing.T) {
	for _, retryAfter := range []string{"0", "-1", "soon", "Thu, 01 Jan 1970 00:00:00 GMT"} {
		synctest.Test(t, func(t *testing.T) {
			callCount := 0
			_, err := fetchPayload(t, newMockClient(t, func(w http.ResponseWriter, _ *http.Request) {
				callCount++
				w.Header().Set("Retry-After", retryAfter)
				w.WriteHeader(http.StatusServiceUnavailable)
			}))
			if apierror.KindOf(err) != apierror.Unavailable || callCount != maxAttempts {
				t.Errorf("Retry-After: %s: got %v after %d calls, expected Unavailable after %d", retryAfter, err, callCount, maxAttempts)
			}
		})
	}
}

func TestTransportErrorIsLoggedOnceAndHiddenFromCallers(t *testing.T) {
	untrusted := httptest.NewTLSServer(nil)
	defer untrusted.Close()
	proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusProxyAuthRequired) }))
	defer proxy.Close()
	proxied := newTransport()
	proxied.pool.Proxy = http.ProxyURL(&url.URL{Scheme: "http", User: url.UserPassword("user", "secret-password"), Host: proxy.Listener.Addr().String()})
	echo := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		conn, _, _ := http.NewResponseController(w).Hijack()
		_, _ = io.WriteString(conn, "HTTP/1.1 200 OK\r\n"+r.Header.Get("Authorization")+"\r\n\r\n")
		conn.Close()
	}))
	defer echo.Close()
	closed := httptest.NewServer(nil)
	closed.Close()

	defer slog.SetDefault(slog.Default())
	for _, c := range []struct {
		client        *Client
		expectedCause string
	}{
		{newTestClient(t, untrusted.URL, nil), "certificate signed by unknown authority"},
		{newTestClient(t, closed.URL, nil), "connection refused"},
		{newTestClient(t, untrusted.URL, proxied), "the proxy responded with 407"},
		{newTestClient(t, closed.URL, proxied), "the proxy responded with 407"},
		{newTestClient(t, echo.URL, nil), "malformed MIME header"},
	} {
		var log bytes.Buffer
		slog.SetDefault(slog.New(slog.NewTextHandler(&log, &slog.HandlerOptions{Level: slog.LevelWarn})))
		_, err := fetchPayload(t, c.client)
		if apierror.KindOf(err) != apierror.Unavailable || err.Error() != "the provider connection failed or the response was truncated" {
			t.Errorf("%s: the caller's error is %v", c.expectedCause, err)
		}
		if strings.Count(log.String(), c.expectedCause) != 1 || strings.Contains(log.String(), "secret") {
			t.Errorf("expected %q once and no secret in the log:\n%s", c.expectedCause, &log)
		}
	}
}

func TestOutageStopsRetriesForAllCredentialsUntilACallSucceeds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const fetchCount = 200
		callCount, status := 0, http.StatusServiceUnavailable
		client := newMockClient(t, func(w http.ResponseWriter, _ *http.Request) {
			callCount++
			w.WriteHeader(status)
			_, _ = io.WriteString(w, `{"name":"a"}`)
		})
		countCalls := func(fetchCount, responseStatus int) int {
			callCount, status = 0, responseStatus
			for range fetchCount {
				_, _ = fetchPayload(t, client)
			}
			return callCount
		}
		got := []int{countCalls(fetchCount, http.StatusServiceUnavailable), countCalls(1, http.StatusOK), countCalls(1, http.StatusServiceUnavailable)}
		if expected := []int{fetchCount + maxFailedRetries, 1, maxAttempts}; !slices.Equal(got, expected) {
			t.Errorf("got %v calls, expected %v", got, expected)
		}
	})
}
