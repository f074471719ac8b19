package resolvers_test

import (
	"encoding/json/v2"
	"fmt"
	"math/rand/v2"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"switchboard/engine"
	"switchboard/graph"
	"switchboard/internal/provider"
	"switchboard/internal/testutil/gatewaytest"
	"switchboard/internal/testutil/redistest"
	"switchboard/internal/testutil/resolvertest"
	"switchboard/resolvers"
	"switchboard/upstream/reason"
	"switchboard/upstream/simulator"
)

const allServicesQuery = `{ organization {
	services { totalCount nodes { id name description status connections { id service { id } } offerings { id } } }
	page: services(first: 7, filter: {search: "1", hasConnections: false}) { totalCount pageInfo { endCursor hasNextPage } nodes { key } }
	connected: services(filter: {hasConnections: true}) { totalCount nodes { id } }
	a: service(id: "app-1") { description } b: service(id: " APP-2") { description }
} }`

// executeQuery returns the response to text, which must have no errors.
func executeQuery(t *testing.T, root *resolvers.Root, callerName, text string) string {
	t.Helper()
	e := engine.New(graph.Bind(root), engine.Limits{Tokens: 1e5, Depth: 20, Aliases: 1e5, Selections: 1e5, Fields: 1e7, Bytes: 1e9})
	document, errs := e.Parse(t.Context(), text)
	if errs != nil {
		t.Fatal(errs)
	}
	plan, errs := e.Plan(t.Context(), document, "", nil, engine.SingleResponse)
	if errs != nil {
		t.Fatal(errs)
	}
	caller := root.NewCaller(provider.Array[string]{simulator.ReasonKey(callerName)}, false)
	session := root.Begin(t.Context(), resolvers.Request{Caller: caller, Limits: resolvertest.HighLimits, Plan: plan})
	execution := plan.Execute(session, session)
	defer execution.Close()
	session.End()
	response := execution.Write(t.Context(), make([]byte, 0, 2<<20), "")
	if response.Errors != nil {
		t.Fatal(response.Errors)
	}
	return string(response.Body)
}

func TestHasConnectionsDividesTheServices(t *testing.T) {
	root, _ := resolvertest.New(t, simulator.New(simulator.Config{Services: 8, ConnectionsPerService: 1, UnconnectedServices: 20}))
	// The connection of the eighth service has the status NOT_CONNECTED.
	actual := executeQuery(t, root, "a", `{ organization {
		a: services(filter: {hasConnections: true}) { totalCount } b: services(filter: {hasConnections: false}) { totalCount }
		c: services(filter: {hasConnections: null}) { totalCount } d: services(filter: {hasConnections: true, statuses: [NOT_CONNECTED]}) { totalCount }
	} }`)
	if expected := `{"data":{"organization":{"a":{"totalCount":8},"b":{"totalCount":20},"c":{"totalCount":28},"d":{"totalCount":1}}}}`; actual != expected {
		t.Errorf("got %s, expected %s", actual, expected)
	}
}

func TestSharedServicesAreCountedOnce(t *testing.T) {
	measureSizes := func(config simulator.Config) (firstBytes, secondBytes uint64) {
		root, store := resolvertest.NewReplica(t, gatewaytest.Serve(t, simulator.New(config)), "")
		executeQuery(t, root, "a", allServicesQuery)
		firstBytes = store.Size()
		executeQuery(t, root, "b", allServicesQuery)
		return firstBytes, store.Size() - firstBytes
	}
	config := simulator.FullCatalogConfig()
	// The entries' share of the default --cache-size is 158 MiB. A subscriber to both providers needs about 15 kB more than these callers.
	if firstBytes, secondBytes := measureSizes(config); firstBytes < 2_400_000 || firstBytes+999*(secondBytes+15_000) > 158<<20 {
		t.Errorf("the first caller took %d bytes and the second %d, expected the catalog's size and room for 1,000 callers", firstBytes, secondBytes)
	}
	config.DistinctCatalogs = true
	if _, secondBytes := measureSizes(config); secondBytes < 2_400_000 {
		t.Errorf("a second catalog that shares nothing took %d bytes", secondBytes)
	}
}

// catalogProvider serves a catalog of the test's choice to each caller.
type catalogProvider struct {
	*simulator.Simulator
	bodies sync.Map // by Authorization header
}

func (p *catalogProvider) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if body, ok := p.bodies.Load(r.Header.Get("Authorization")); ok && strings.HasSuffix(r.URL.Path, "/connections") {
		p.Simulator.ServeHTTP(discardedResponse{}, r) // counts the call
		_, _ = w.Write(body.([]byte))
		return
	}
	p.Simulator.ServeHTTP(w, r)
}

type discardedResponse struct{}

func (discardedResponse) Header() http.Header            { return http.Header{} }
func (discardedResponse) Write(data []byte) (int, error) { return len(data), nil }
func (discardedResponse) WriteHeader(int)                {}

func (p *catalogProvider) setCatalog(callerName string, services []reason.Service) {
	body, _ := json.Marshal(reason.Catalog{Services: services})
	p.bodies.Store("Bearer "+simulator.ReasonKey(callerName), body)
}

func countCatalogCalls(s *simulator.Simulator) int {
	return s.Calls(simulator.Match{Resource: simulator.Connections})
}

// waitForStores waits until the replicas have written their fetches, which they do after they respond.
func waitForStores(t *testing.T, redis redistest.Redis) {
	t.Helper()
	gatewaytest.WaitUntil(t, "no lease", func() bool { return len(redis.Client().Keys(t.Context(), "*:lease").Val()) == 0 })
}

const refreshMutation = `mutation { refresh { __typename } }`

func TestResponsesEqualThoseOfAGatewayWithOneCaller(t *testing.T) {
	redis, random := redistest.Start(t), rand.New(rand.NewPCG(22, 0))
	providers := &catalogProvider{Simulator: simulator.New(simulator.Config{})}
	newService := func(n int) reason.Service {
		return reason.Service{ID: fmt.Sprint("app-", n), Name: fmt.Sprint("App ", random.IntN(100)), Description: strings.Repeat("text ", random.IntN(30)), Status: "not_connected"}
	}
	catalogs := make([][]reason.Service, 4)
	for n := range 300 {
		catalogs[0] = append(catalogs[0], newService(n))
	}
	for i := range catalogs {
		catalogs[i] = catalogs[0]
	}
	providersURL := gatewaytest.Serve(t, providers)
	root, _ := resolvertest.NewReplica(t, providersURL, redis.URL())
	for step := range 30 {
		callerIndex := random.IntN(len(catalogs))
		callerName, services := strconv.Itoa(callerIndex), slices.Clone(catalogs[random.IntN(len(catalogs))])
		for range random.IntN(5) {
			switch i := random.IntN(len(services)); random.IntN(8) {
			case 0:
				random.Shuffle(len(services), func(i, j int) { services[i], services[j] = services[j], services[i] })
			case 1:
				services = slices.Delete(services, i, min(i+20, len(services)))
			case 2, 3:
				services = slices.Insert(services, i, newService(random.IntN(400)))
			case 4:
				services[i].Description = "only for " + callerName
			default:
				services[i].Connections = []reason.Connection{{ID: fmt.Sprint(callerName, "-", step)}}
			}
		}
		catalogs[callerIndex] = services
		providers.setCatalog(callerName, services)
		isolated, _ := resolvertest.NewReplica(t, providersURL, "")
		expected := executeQuery(t, isolated, callerName, allServicesQuery)

		executeQuery(t, root, callerName, refreshMutation)
		if executeQuery(t, root, callerName, allServicesQuery) != expected {
			t.Fatalf("step %d: the response differs from that of a gateway with no other caller", step)
		}
		waitForStores(t, redis)

		expectedCallCount := countCatalogCalls(providers.Simulator)
		if step%3 == 0 { // Damage one chunk of each caller.
			for _, key := range redis.Client().Keys(t.Context(), "*:chunks").Val() {
				name := redis.Client().HKeys(t.Context(), key).Val()[0]
				if step%2 == 0 {
					redis.Client().HDel(t.Context(), key, name)
				} else {
					redis.Client().HSet(t.Context(), key, name, "corrupt")
				}
			}
		}
		// The first new replica refetches a damaged entry, and so repairs it for the second.
		for i := range 2 {
			replica, _ := resolvertest.NewReplica(t, providersURL, redis.URL())
			if executeQuery(t, replica, callerName, allServicesQuery) != expected {
				t.Fatalf("step %d: the response of a new replica differs from that of a gateway with no other caller", step)
			}
			waitForStores(t, redis)
			callCount := countCatalogCalls(providers.Simulator)
			if i == 1 && callCount != expectedCallCount || callCount > expectedCallCount+1 {
				t.Fatalf("step %d: new replica %d made %d calls", step, i, callCount-expectedCallCount)
			}
			expectedCallCount = callCount
		}
	}
}

func TestRenewalWritesOnlyTheChangesToRedis(t *testing.T) {
	redis, providers := redistest.StartReal(t, redistest.Options{}), simulator.New(simulator.FullCatalogConfig())
	readInputBytes := func() int {
		waitForStores(t, redis)
		byteCount, _ := strconv.Atoi(redis.Client().InfoMap(t.Context(), "stats").Item("Stats", "total_net_input_bytes"))
		return byteCount
	}
	providersURL := gatewaytest.Serve(t, providers)
	root, _ := resolvertest.NewReplica(t, providersURL, redis.URL())
	executeQuery(t, root, "a", allServicesQuery)
	firstBytes := readInputBytes()

	providers.SetConnectionStatus("linear-c0", simulator.NeedsAttention)
	providers.AddConnection(simulator.Connection{ID: "new", ServiceID: "linear-50"})
	executeQuery(t, root, "a", refreshMutation)
	expected := executeQuery(t, root, "a", allServicesQuery)
	if renewalBytes := readInputBytes() - firstBytes; renewalBytes > 2_400_000/40 || firstBytes < 5*renewalBytes {
		t.Errorf("the first fetch sent %d bytes to Redis and the second %d, expected under 2.5%% of the body", firstBytes, renewalBytes)
	}

	replica, _ := resolvertest.NewReplica(t, providersURL, redis.URL())
	if executeQuery(t, replica, "a", allServicesQuery) != expected || countCatalogCalls(providers) != 2 {
		t.Errorf("expected the same response from another replica, and 2 calls; got %d calls", countCatalogCalls(providers))
	}

	// No chunk of one credential reveals, by its name or content, that another credential has the same services.
	executeQuery(t, root, "b", allServicesQuery)
	waitForStores(t, redis)
	seen := map[string]bool{}
	for _, key := range redis.Client().Keys(t.Context(), "*:chunks").Val() {
		if ttl := redis.Client().PTTL(t.Context(), key).Val(); ttl <= 0 || ttl > 2*time.Hour {
			t.Errorf("the chunks expire in %s", ttl)
		}
		for name, content := range redis.Client().HGetAll(t.Context(), key).Val() {
			if seen[name] || seen[content] || strings.Contains(content, "Reasons") {
				t.Fatal("a chunk is readable, or equal between credentials")
			}
			seen[name], seen[content] = true, true
		}
	}
}
