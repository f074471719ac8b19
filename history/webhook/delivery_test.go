package webhook_test

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	standardwebhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"

	"switchboard/graph"
	"switchboard/history"
	"switchboard/history/webhook"
)

const day = 24 * time.Hour

func TestNewWebhookStartsAtThePresentAndFiltersEvents(t *testing.T) {
	runWithHarness(t, func(h *harness) {
		h.commit(newEvent(broken, "old"))
		config, otherProvider, otherAccount := newConfig("a"), newConfig("b"), newConfig("a")
		config.Kinds, otherProvider.Providers, otherAccount.Account = []graph.EventKind{broken}, []graph.Provider{graph.ProviderTurnzero}, "other"
		h.start(config, otherProvider, otherAccount)
		h.startReplica()
		h.commit(newEvent(broken, "1"), newEvent(changed, "2"), newEvent(broken, "3"))
		h.expectRequests("the new events", time.Minute, "connection.broken 1", "connection.broken 3")
	})
}

func TestStandardMessage(t *testing.T) {
	runWithHarness(t, func(h *harness) {
		h.start(newConfig("a"))
		event := newEvent(broken, "Linéar")
		event.Changes = []history.FieldChange{{Field: "status", After: []byte(`"UNKNOWN"`)}}
		h.commit(event)
		r := h.takeRequests(0)[0]
		verifier, _ := standardwebhooks.NewWebhook(secret)
		h.requireNoError(verifier.Verify(r.body, r.header))
		expectEqual(h, "the body", string(r.body), `{"type":"connection.broken","timestamp":"2000-01-01T00:00:00.001Z","data":{"account":"main","id":"`+
			r.header.Get("webhook-id")+`","kind":"CONNECTION_BROKEN","provider":"REASON","observedAt":"2000-01-01T00:00:00.001Z","previousObservedAt":null,`+
			`"subjectKey":"Linéar","subjectName":"Linéar","serviceId":null,"changes":[{"field":"status","before":null,"after":"UNKNOWN"}],"affectedReasons":null}}`)
	})
}

func TestBackoffIsSharedByReplicas(t *testing.T) {
	runWithHarness(t, func(h *harness) {
		replicas := []*replica{h.start(newConfig("a")), h.startReplica()}
		h.setStatus(http.StatusInternalServerError)
		h.commit(newEvent(broken, "1"), newEvent(broken, "2"))
		requests, limit := h.takeRequests(time.Hour), 250*time.Millisecond
		for i, r := range requests[1:] {
			if gap := r.receivedAt.Sub(requests[i].receivedAt); gap > limit || gap < limit*4/5 {
				h.Errorf("retry %d came after %s, expected up to a fifth under %s", i+1, gap, limit)
			}
			expectEqual(h, "the id", r.header.Get("webhook-id"), requests[0].header.Get("webhook-id"))
			expectEqual(h, "the timestamp", r.header.Get("webhook-timestamp"), fmt.Sprint(r.receivedAt.Unix()))
			limit = min(2*limit, 5*time.Minute)
		}
		expectEqual(h, "the errors", replicas[0].getMetric("requests_total", "error")+replicas[1].getMetric("requests_total", "error"), float64(len(requests)))
		for _, r := range replicas {
			expectEqual(h, "the lag", r.getMetric("lag_seconds", ""), 3600)
		}
		h.setStatus(http.StatusOK)
		h.expectRequests("after the outage", 6*time.Minute, "connection.broken 1", "connection.broken 2")
		expectEqual(h, "the lag", replicas[0].getMetric("lag_seconds", "")+replicas[1].getMetric("lag_seconds", ""), 0)
	})
}

func TestRetryAfterPersistsAcrossARestartButNotANewURLOrSecret(t *testing.T) {
	runWithHarness(t, func(h *harness) {
		config := newConfig("a")
		first := h.start(config)
		h.setHandler(func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Retry-After", "3600")
			w.WriteHeader(http.StatusTooManyRequests)
		})
		h.commit(newEvent(broken, "1"))
		first.stop()
		h.start(config)
		h.expectRequests("within the hour", time.Hour-time.Second, "connection.broken 1")
		h.expectRequests("after the hour", time.Second, "connection.broken 1")

		config.URL += "-new"
		h.setConfigs(config)
		expectEqual(h, "the path", h.takeRequests(0)[0].path, "/a-new")
		config.Secret = strings.Repeat("A", 32)
		h.setConfigs(config)
		r := h.takeRequests(0)[0]
		verifier, _ := standardwebhooks.NewWebhook(config.Secret)
		h.requireNoError(verifier.Verify(r.body, r.header))
	})
}

func TestEventsFailAfterThreeDays(t *testing.T) {
	runWithHarness(t, func(h *harness) {
		r := h.start(newConfig("a"))
		h.setHandler(func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Retry-After", "7200") // It spares the test a thousand requests.
			w.WriteHeader(http.StatusServiceUnavailable)
		})
		h.commit(newEvent(broken, "1"), newEvent(broken, "2"))
		synctest.Sleep(day)
		h.commit(newEvent(broken, "3"))
		h.takeRequests(2*day - time.Second)
		expectEqual(h, "failed events before three days", r.getMetric("events_total", "failed"), 0)
		h.expectRequests("each gets a last attempt", 5*time.Hour, "connection.broken 1", "connection.broken 2", "connection.broken 3")
		expectEqual(h, "failed events", r.getMetric("events_total", "failed"), 2)
		expectEqual(h, "errors in the log", strings.Count(h.getLogs(), "level=ERROR"), 2)
		h.setStatus(http.StatusOK)
		h.expectRequests("the newer event", 4*time.Hour, "connection.broken 3")
		page, err := h.store.ReadPage(h.Context(), account, history.Query{Limit: 10})
		h.requireNoError(err)
		expectEqual(h, "events in the history", len(page.Events), 3)
	})
}

func TestPendingEventsSurviveDowntimeAndPruning(t *testing.T) {
	runWithHarness(t, func(h *harness) {
		r := h.start(newConfig("a"))
		h.commit(newEvent(broken, "delivered"))
		r.stop()
		h.commit(newEvent(broken, "pending"))
		h.takeRequests(10 * day)
		h.requireNoError(h.store.Prune(h.Context(), time.Now()))
		page, err := h.store.ReadPage(h.Context(), account, history.Query{Limit: 10})
		h.requireNoError(err)
		expectEqual(h, "events after pruning", len(page.Events), 1)

		h.setStatus(http.StatusBadGateway)
		h.startReplica()
		h.setStatus(http.StatusOK)
		h.expectRequests("one failure does not skip an old event", time.Second, "connection.broken pending", "connection.broken pending")
	})
}

func TestRemovedAndRenamedWebhooks(t *testing.T) {
	runWithHarness(t, func(h *harness) {
		r := h.start(newConfig("a"))
		h.setConfigs()
		h.commit(newEvent(broken, "1"))
		h.expectRequests("removed", day)
		h.setConfigs(newConfig("renamed"))
		h.expectRequests("renamed", time.Minute)
		h.setConfigs(newConfig("a"))
		h.expectRequests("added again within three days", 0, "connection.broken 1")

		h.setConfigs()
		h.commit(newEvent(broken, "2"))
		families, _ := r.registry.Gather()
		expectEqual(h, "metrics without a webhook", len(families), 0)
		synctest.Sleep(3*day + time.Hour)
		h.setConfigs(newConfig("a"))
		h.commit(newEvent(broken, "3"))
		h.expectRequests("added again later", 0, "connection.broken 3")
	})
}

func TestEventsOfAFormerWorkspaceAreNotSent(t *testing.T) {
	runWithHarness(t, func(h *harness) {
		h.start(newConfig("a"))
		h.setStatus(http.StatusInternalServerError)
		h.commit(newEvent(broken, "former"))
		h.takeRequests(0)
		h.source = &history.Source{Account: account, Provider: graph.ProviderReason, WorkspaceID: "org_2"}
		h.commit(newEvent(broken, "current"))
		h.setStatus(http.StatusOK)
		h.expectRequests("after the change", time.Minute, "connection.broken current")
	})
}

func TestSlowRequestKeepsItsLeaseAndDelaysNoOtherWebhook(t *testing.T) {
	runWithHarness(t, func(h *harness) {
		h.start(newConfig("slow"), newConfig("fast"))
		h.startReplica()
		h.setHandler(func(_ http.ResponseWriter, r *http.Request) {
			if r.URL.Path == "/slow" {
				time.Sleep(14 * time.Second)
			}
		})
		h.commit(newEvent(broken, "1"), newEvent(broken, "2"))
		expectEqual(h, "requests at once", len(h.takeRequests(0)), 3)
		h.setConfigs(newConfig("slow"))
		h.expectRequests("during the request, and a reload", 13*time.Second)
		h.expectRequests("after it", time.Minute, "connection.broken 2")
	})
}

func TestHolderWithoutDatabaseCancelsItsRequestBeforeTheTakeover(t *testing.T) {
	runWithHarness(t, func(h *harness) {
		holder := h.start(newConfig("a"))
		h.setLatency(14 * time.Second)
		h.commit(newEvent(broken, "1"), newEvent(broken, "2"))
		holder.store.Close()
		h.startReplica()
		h.setStatus(http.StatusOK)
		h.expectRequests("before the lease expires", 5500*time.Millisecond, "connection.broken 1")
		expectEqual(h, "interruptions", strings.Count(h.getLogs(), "was interrupted"), 1)
		h.expectRequests("after it", time.Minute, "connection.broken 1", "connection.broken 2")
	})
}

func TestDatabaseOutageAndGracefulStopRepeatNothing(t *testing.T) {
	runWithHarness(t, func(h *harness) {
		first := h.start(newConfig("a"))
		h.setLatency(3 * time.Second)
		h.commit(newEvent(broken, "1"), newEvent(broken, "2"))
		first.stop()
		h.expectRequests("before the stop", 0, "connection.broken 1")
		h.startReplica()
		h.startReplica()
		h.expectRequests("the lease was released", 0, "connection.broken 2")

		h.database.Execute(h, `ALTER TABLE history_webhooks RENAME TO interrupted`)
		synctest.Sleep(time.Minute)
		h.database.Execute(h, `ALTER TABLE interrupted RENAME TO history_webhooks`)
		h.expectRequests("after the outage", time.Minute)
	})
}

func TestResponses(t *testing.T) {
	runWithHarness(t, func(h *harness) {
		for expected, respond := range map[string]http.HandlerFunc{
			"200 <nil>": func(w http.ResponseWriter, r *http.Request) { // The body is endless.
				for r.Context().Err() == nil {
					_, _ = w.Write(make([]byte, 1024))
					_ = http.NewResponseController(w).Flush()
					time.Sleep(10 * time.Millisecond)
				}
			},
			"307 the receiver returned 307, and redirects are not followed": func(w http.ResponseWriter, r *http.Request) {
				http.Redirect(w, r, "/other", http.StatusTemporaryRedirect)
			},
			"404 the receiver returned 404":             http.NotFound,
			"0 the receiver did not respond within 15s": func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() },
			"0 the connection closed before a response": func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) },
			"0 the connection failed, or the response was not valid HTTP": func(w http.ResponseWriter, r *http.Request) {
				connection, _, _ := http.NewResponseController(w).Hijack()
				defer connection.Close()
				_, _ = fmt.Fprintf(connection, "%s\r\n\r\n", r.Host)
			},
		} {
			h.setHandler(respond)
			result := h.sender.SendSample(h.Context(), new(newConfig("a")))
			expectEqual(h, "the result", fmt.Sprint(result.Status, " ", result.Err), expected)
			expectEqual(h, "the requests", len(h.takeRequests(time.Second)), 1)
		}
	})
}

func newDelayedConfig() webhook.Config {
	config := newConfig("a")
	config.Delay = 5 * time.Minute
	return config
}

func TestDelay(t *testing.T) {
	runWithHarness(t, func(h *harness) {
		r := h.start(newDelayedConfig())
		h.commit(newEvent(changed, "first"), newEvent(broken, "brief"), newEvent(changed, "second"), newEvent(broken, "long"))
		h.expectRequests("a break delays the events after it", 4*time.Minute, "connection.changed first")
		expectEqual(h, "the lag", r.getMetric("lag_seconds", ""), 0)
		h.commit(newEvent(recovered, "brief"), newEvent(broken, "brief"))
		h.expectRequests("its recovery releases them", time.Minute-time.Second, "connection.changed second")

		r.stop()
		h.startReplica()
		h.expectRequests("after the delay, and a restart", time.Second, "connection.broken long")
		h.commit(newEvent(recovered, "long"))
		h.expectRequests("the second break has its own delay", 4*time.Minute-time.Second)
		h.expectRequests("after that", time.Second, "connection.broken brief", "connection.recovered long")
	})
}

func TestDelaySendsTheRecoveryOfABreakThatWasAttempted(t *testing.T) {
	runWithHarness(t, func(h *harness) {
		h.start(newDelayedConfig())
		h.setStatus(http.StatusGatewayTimeout)
		h.commit(newEvent(broken, "1"))
		synctest.Sleep(time.Minute)
		recordedLate := newEvent(recovered, "1")
		h.takeRequests(5 * time.Minute)
		h.setStatus(http.StatusOK)
		h.commit(recordedLate)
		h.expectRequests("both", 5*time.Minute, "connection.broken 1", "connection.recovered 1")
	})
}

func TestDelayAppliesWithoutBreaksInKinds(t *testing.T) {
	runWithHarness(t, func(h *harness) {
		config := newDelayedConfig()
		config.Kinds = []graph.EventKind{recovered}
		h.start(config)
		h.commit(newEvent(broken, "long"))
		var breaks, recoveries []history.Event
		for i := range 150 { // They exceed a page.
			breaks, recoveries = append(breaks, newEvent(broken, fmt.Sprint(i))), append(recoveries, newEvent(recovered, fmt.Sprint(i)))
		}
		h.commit(slices.Concat(breaks, recoveries)...)
		synctest.Sleep(time.Hour)
		h.commit(newEvent(recovered, "long"))
		h.expectRequests("the recoveries", time.Second, "connection.recovered long")
	})
}
