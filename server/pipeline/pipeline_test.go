package pipeline

import (
	"bytes"
	"context"
	"encoding/json"
	"io"
	"log/slog"
	"runtime"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/cespare/xxhash/v2"
	"github.com/prometheus/client_golang/prometheus"

	"switchboard/engine"
	"switchboard/graph"
	"switchboard/inflight"
	"switchboard/internal/bufferpool"
	"switchboard/internal/provider"
	"switchboard/internal/testutil/resolvertest"
	"switchboard/resolvers"
	"switchboard/server/clients"
	"switchboard/telemetry"
	"switchboard/upstream/simulator"
)

// Package server tests the pipeline through its transports. These tests need its internals.

const statusQuery = `{ organization { service(id: "linear") { status } } }`

var testCredentials = Credentials{"Bearer " + simulator.ReasonKey("one")}

func newTestPipeline(t *testing.T, serviceCount int) *Pipeline {
	providers := simulator.New(simulator.Config{Services: serviceCount, ConnectionsPerService: 3, Reasons: 2, Latency: 100 * time.Millisecond})
	options := Options{
		Resolvers: resolvertest.NewInMemory(t, providers), Metrics: telemetry.NewMetrics(), Log: telemetry.NewLog(io.Discard, slog.LevelInfo),
		Memory: inflight.NewPools(4 << 20), OperationCacheSize: 1 << 24, EncodingCacheSize: 1 << 20,
		Limits: Limits{
			Subscriptions: 100, SubscriptionsPerCaller: 100, Reads: resolvertest.HighLimits,
			Engine: engine.Limits{Tokens: 1 << 16, Depth: 20, Aliases: 1 << 16, Selections: 1 << 16, Fields: 1 << 30, Bytes: 1 << 30},
		},
	}
	options.Limits.Reads.Timeout = 10 * time.Second
	return New(options)
}

func runOnFakeClock(t *testing.T, serviceCount int, test func(*testing.T, *Pipeline)) {
	synctest.Test(t, func(t *testing.T) {
		test(t, newTestPipeline(t, serviceCount))
		time.Sleep(5 * time.Minute) // Background work ends.
	})
}

// prepareRequest returns a request that is ready for Stream.
func prepareRequest(t *testing.T, p *Pipeline, credentials Credentials, query string) *Request {
	r := new(Request)
	r.Begin(t.Context(), p.NewTransport("test", true), "", credentials, nil)
	t.Cleanup(r.End)
	text, _ := json.Marshal(map[string]string{"query": query})
	if err := r.Prepare(Input{Text: text, IsStreamed: true}); err != nil {
		t.Fatalf("%s", FormatErrors(err.Errors))
	}
	return r
}

func getFirstResult(r *Request) (result string) {
	_, _ = r.Stream(r.Context(), func(body []byte) error {
		result = string(body)
		return context.Canceled
	})
	return result
}

// acquireAllSlots takes every slot of r's owner.
func acquireAllSlots(slots *inflight.CPUSlots, r *Request) (release func()) {
	acquired := make([]inflight.CPUSlot, runtime.GOMAXPROCS(0))
	for i := range acquired {
		acquired[i], _ = slots.Acquire(r.Context(), r.task.deadline, r.task.owner())
	}
	return func() {
		for i := range acquired {
			acquired[i].Release()
		}
	}
}

// panickingCounter panics after a delay, in which followers can join the execution.
type panickingCounter struct{ prometheus.Counter }

func (panickingCounter) Inc() {
	time.Sleep(time.Second)
	panic("SECRET")
}

func TestPanicOutsideTheEngineFailsTheLeaderAndItsFollowers(t *testing.T) {
	for _, query := range []string{statusQuery, `subscription { live { __typename } }`} {
		runOnFakeClock(t, 1, func(t *testing.T, p *Pipeline) {
			p.Metrics.Executions = panickingCounter{}
			var streams sync.WaitGroup
			defer streams.Wait()
			for range 3 {
				r := prepareRequest(t, p, testCredentials, query)
				streams.Go(func() {
					errs, _ := r.Stream(r.Context(), func(body []byte) error {
						t.Errorf("%s: got the body %q", query, body)
						return context.Canceled
					})
					if len(errs) != 1 || errs[0].Extensions.Code != graph.CodeInternal || strings.Contains(errs[0].Message, "SECRET") {
						t.Errorf("%s: got the errors %v", query, errs)
					}
				})
			}
		})
	}
}

func TestEachProvidersCredentialDistinguishesCallers(t *testing.T) {
	p := newTestPipeline(t, 1)
	seen := map[resolvers.Caller]string{}
	for i, descriptor := range provider.All {
		for _, value := range []string{"one", "another", "not a token"} {
			var credentials Credentials
			credentials[i] = value
			caller := p.admit(t.Context(), credentials).caller
			if p.admit(t.Context(), credentials).caller != caller {
				t.Errorf("%s: %s is a different caller each time", descriptor.Header, value)
			}
			if other, isDuplicate := seen[caller]; isDuplicate {
				t.Errorf("%s: %s is the same caller as %s", descriptor.Header, value, other)
			}
			seen[caller] = descriptor.Header + ": " + value
		}
	}
}

func TestAdmittingAKnownCallerAllocatesNothing(t *testing.T) {
	p, ctx := newTestPipeline(t, 1), t.Context()
	credentials := provider.Map(func(provider.Descriptor) string { return "Bearer known" })
	if allocationCount := testing.AllocsPerRun(1000, func() { p.admit(ctx, credentials) }); allocationCount > 0 {
		t.Errorf("got %v allocations", allocationCount)
	}
}

func TestReadmissionAppliesTheClientsDocumentsAndRate(t *testing.T) {
	key, hash := clients.NewKey()
	files := map[string]string{"clients.yaml": "version: 1", "secret": "credential", "manifest.json": `{"a": "{ listed: __typename }"}`}
	p := newTestPipeline(t, 1)
	p.Clients = clients.New("clients.yaml", func(string) error { return nil })
	loadClients := func() {
		if err := p.Clients.Load(func(path string) ([]byte, error) { return []byte(files[path]), nil }); err != nil {
			t.Fatal(err)
		}
	}
	loadClients()
	var requests []*Request
	for _, alias := range []string{"unlisted", "listed", "listed"} {
		requests = append(requests, prepareRequest(t, p, Credentials{key}, "{ "+alias+": __typename }"))
	}

	files["clients.yaml"] += "\naccounts: {main: {reason: {file: secret}}}\nclients: [{name: web, account: main, rate: 0.001, documents: manifest.json, key_hash: '" + hash + "'}]"
	loadClients()
	for i, expected := range []graph.Code{graph.CodeOperationNotAllowed, "", graph.CodeTooManyRequests} {
		var got graph.Code
		if err := requests[i].Readmit(); err != nil {
			got = err.Errors[0].Extensions.Code
		}
		if got != expected {
			t.Errorf("operation %d: got the code %q, expected %q", i, got, expected)
		}
	}
}

func TestClientDoesNotQueueBehindAnotherOfItsAccount(t *testing.T) {
	runOnFakeClock(t, 3, func(t *testing.T, p *Pipeline) {
		for _, query := range []string{statusQuery, "subscription { live " + statusQuery + " }"} {
			busy, idle := prepareRequest(t, p, testCredentials, query), prepareRequest(t, p, testCredentials, query)
			busy.task.principal.Client, idle.task.principal.Client = "busy", "idle"
			releaseSlots := acquireAllSlots(&p.executionSlots, busy)
			go getFirstResult(busy)
			synctest.Wait()
			startTime := time.Now()
			if getFirstResult(idle); time.Since(startTime) > time.Second {
				t.Errorf("%s took %v", query, time.Since(startTime))
			}
			releaseSlots()
			synctest.Wait()
		}
	})
}

func TestLargeEventWaitsForASlotThatNoStalledSubscriberHolds(t *testing.T) {
	runOnFakeClock(t, 300, func(t *testing.T, p *Pipeline) {
		const largeSubscription = `subscription { live { organization { services { nodes { id name status connections { id name } } } } } }`
		verified := prepareRequest(t, p, testCredentials, statusQuery)
		getFirstResult(verified)
		releaseSlots := acquireAllSlots(&p.sendSlots, verified)
		testEnded := make(chan struct{})
		defer close(testEnded)
		for range runtime.GOMAXPROCS(0) {
			stalled := prepareRequest(t, p, testCredentials, largeSubscription)
			go func() {
				_, _ = stalled.Stream(stalled.Context(), func([]byte) error {
					<-testEnded
					return context.Canceled
				})
			}()
		}
		synctest.Wait()
		large, largeEvents := prepareRequest(t, p, testCredentials, largeSubscription), make(chan string, 1)
		go func() { largeEvents <- getFirstResult(large) }()
		if event := getFirstResult(prepareRequest(t, p, testCredentials, "subscription { live "+statusQuery+" }")); !strings.Contains(event, "CONNECTED") {
			t.Errorf("got the small event %q", event)
		}
		if synctest.Sleep(time.Second); len(largeEvents) > 0 {
			t.Fatalf("an event of %d bytes was sent without a slot", len(<-largeEvents))
		}
		releaseSlots()
		if synctest.Wait(); len(largeEvents) == 0 || !strings.Contains(<-largeEvents, `"linear"`) {
			t.Error("the large event was not sent after the slots were released")
		}
	})
}

func TestExecutionWithoutAnEventReleasesTheMemoryThatItWaitedFor(t *testing.T) {
	runOnFakeClock(t, 3, func(t *testing.T, p *Pipeline) {
		r := prepareRequest(t, p, testCredentials, "subscription { connectionUpdates { connections { id } } }")
		first := r.executor.executeUnshared(r.operation)
		first.Release()
		next := &Response{refCount: 1, buffer: bodyBuffer{reservation: p.Memory.Responses.NewReservation(r.task.owner())}}
		const size = 100_000
		if err := r.executor.waitForMemory(&next.buffer, size); err != nil {
			t.Fatal(err)
		}
		_, _ = r.executor.tryExecute(r.operation, first.summary.State, size, next)
		if usedBytes, _ := p.Memory.Responses.Usage(); usedBytes > 0 || next.body != nil {
			t.Errorf("%d bytes are reserved for %q", usedBytes, next.body)
		}
	})
}

func TestLiveFingerprintIsNotComputedFromABufferThatWasReturnedToThePool(t *testing.T) {
	const bufferSize = 256 << 10
	body := bytes.Repeat([]byte("x"), bufferSize/3) // It is short enough to be copied out of its buffer.
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	go func() { // another request, which overwrites the buffers that it gets
		for ctx.Err() == nil {
			clear((*bufferpool.Get(bufferSize))[:len(body)])
		}
	}()
	for range 2000 {
		response := new(Response)
		response.summary.State.Live = true
		written := response.buffer.write(bufferSize, func(buffer []byte) engine.Response {
			return engine.Response{Body: append(buffer, body...), HasData: true}
		})
		// sync.Pool keeps one buffer private to this goroutine's P. With that slot filled, other goroutines can get the next.
		bufferpool.Put(new(make([]byte, 0, bufferSize)))
		if setResult(response, written); response.summary.State.Fingerprint != xxhash.Sum64(body) {
			t.Fatal("the fingerprint is not that of the body")
		}
	}
}
