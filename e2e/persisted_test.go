package e2e

import (
	"crypto/sha256"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	"switchboard/internal/testutil/gatewaytest"
	"switchboard/internal/testutil/redistest"
)

// newHashRequest returns a GET request that has only the query's hash.
func newHashRequest(query string) gatewaytest.Request {
	hash := gatewaytest.Object{"version": 1, "sha256Hash": fmt.Sprintf("%x", sha256.Sum256([]byte(query)))}
	return gatewaytest.Request{Credentials: watcher, Get: true, Extensions: gatewaytest.Object{"persistedQuery": hash}}
}

func withHash(query string) gatewaytest.Request {
	request := newHashRequest(query)
	request.Query, request.Get = query, false
	return request
}

func assertNotPersisted(t *testing.T, g *gatewaytest.Gateway, query string) {
	t.Helper()
	r := g.Send(t, newHashRequest(query))
	if !slices.Equal(r.Codes(), []string{"PERSISTED_QUERY_NOT_FOUND"}) || r.Errors[0].Message != "PersistedQueryNotFound" {
		t.Errorf("expected a miss for %.80s, got %s", query, r)
	}
	if !strings.Contains(r.Header.Get("Cache-Control"), "no-store") || r.Header.Get("ETag") != "" {
		t.Errorf("a miss may be cached: %v", r.Header)
	}
}

func startTwoReplicas(t *testing.T) (first, second *gatewaytest.Gateway, redis redistest.Redis) {
	redis = redistest.Start(t)
	replicas := gatewaytest.StartReplicas(t, 2, startSmallSimulator(t).URL, redis.URL())
	return replicas[0], replicas[1], redis
}

func TestPersistedQueriesAreSharedThroughRedis(t *testing.T) {
	t.Parallel()
	first, second, redis := startTwoReplicas(t)
	const query = `{ connections(filter: {search: "linear"}) { totalCount } }`
	assertNotPersisted(t, second, query)
	expected := first.Send(t, withHash(query)).RequireOK(t)
	gatewaytest.WaitUntil(t, "the other replica to know the query", func() bool { return string(second.Send(t, newHashRequest(query)).Data) == string(expected.Data) })

	anonymous := newHashRequest(query)
	anonymous.Credentials = gatewaytest.Credentials{}
	if r := second.Send(t, anonymous); strings.Contains(string(r.Data), "totalCount") {
		t.Errorf("a hash alone gave data: %s", r)
	}
	for _, key := range redis.Client().Keys(t.Context(), "*").Val() {
		if redis.Client().PTTL(t.Context(), key).Val() == -1 {
			t.Errorf("%s never expires", key)
		}
	}
}

func TestPersistedQueriesAreCheckedBeforeTheyAreStored(t *testing.T) {
	t.Parallel()
	first, second, _ := startTwoReplicas(t)
	mismatched := withHash(`{ a: __typename }`)
	mismatched.Query = `{ b: __typename }`
	for _, request := range []gatewaytest.Request{withHash(`{ nothing }`), withHash(`{ unclosed`), mismatched} {
		if r := first.Send(t, request); len(r.Errors) == 0 {
			t.Errorf("%s: got %s", request.Query, r)
		}
	}
	huge := "{ __typename } #" + strings.Repeat("x", 900<<10)
	first.Send(t, withHash(huge)).RequireOK(t)
	assertNotPersisted(t, second, huge)
	for _, query := range []string{`{ nothing }`, `{ unclosed`, `{ a: __typename }`} {
		assertNotPersisted(t, first, query)
		assertNotPersisted(t, second, query)
	}
}

func TestPersistedQueriesNeedNoRedis(t *testing.T) {
	t.Parallel()
	g := gatewaytest.Start(t, startSmallSimulator(t).URL)
	const mutation = gatewaytest.RefreshMutation
	for _, query := range []string{serverManagedQuery, updatesQuery, mutation} {
		assertNotPersisted(t, g, query)
	}
	g.Send(t, withHash(serverManagedQuery)).RequireOK(t)
	g.Send(t, newHashRequest(serverManagedQuery)).RequireOK(t)
	subscribeOverSSE(t, g, withHash(updatesQuery)).readUpdate(t)
	subscribeOverWebSocket(t, g, newHashRequest(updatesQuery)).readUpdate(t)
	g.Send(t, withHash(mutation)).RequireOK(t)
	if r := g.Send(t, newHashRequest(mutation)); r.Status != http.StatusMethodNotAllowed {
		t.Errorf("a persisted mutation by GET: got %s", r)
	}
}
