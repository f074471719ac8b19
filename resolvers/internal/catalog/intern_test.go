package catalog

import (
	"bytes"
	"encoding/json/v2"
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"switchboard/graph"
	"switchboard/internal/testutil/poll"
	"switchboard/upstream/reason"
	"switchboard/upstream/simulator"
	"switchboard/upstream/strictjson"
)

func buildCatalog(tb testing.TB, in *Interner, body []byte) *Catalog {
	tb.Helper()
	response, err := in.Parse(bytes.NewReader(body))
	if err != nil {
		tb.Error(err)
		return nil
	}
	defer response.Release()
	return in.Build(response, time.Time{})
}

func getSimulatedBody(providers *simulator.Simulator, callerName string) []byte {
	request, recorder := httptest.NewRequest(http.MethodGet, "/v3/organizations/"+simulator.OrgID+"/connections", nil), httptest.NewRecorder()
	request.Header.Set("Authorization", "Bearer "+simulator.ReasonKey(callerName))
	providers.ServeHTTP(recorder, request)
	return recorder.Body.Bytes()
}

// newRandomService draws from few names and ids, so that ties, case variants and duplicates are common.
func newRandomService(random *rand.Rand, idCount int) reason.Service {
	id := fmt.Sprint([]string{"app", "app", "App", "APP", " app", "é"}[random.IntN(6)], random.IntN(idCount))
	return reason.Service{
		ID: id, Name: fmt.Sprint([]string{"Linear", "linear", "Équipe"}[random.IntN(3)], random.IntN(idCount)),
		Description: strings.Repeat(`"}`, random.IntN(5)), Status: []string{"connected", "not_connected", "later"}[random.IntN(3)],
		Offerings: []reason.Offering{{ID: fmt.Sprint(random.IntN(3)), Connectable: random.IntN(2) == 0}},
	}
}

func mutateServices(random *rand.Rand, services []reason.Service, idCount int) []reason.Service {
	services = slices.Clone(services)
	for range random.IntN(4) {
		if len(services) == 0 {
			services = append(services, newRandomService(random, idCount))
		}
		switch i := random.IntN(len(services)); random.IntN(10) {
		case 0:
			shuffleList(random, services)
		case 1:
			services = services[i:]
		case 2:
			services = append(services, services[i])
		case 3:
			services[i].Description += "!"
		case 4, 5:
			services[i].Connections = []reason.Connection{{ID: fmt.Sprint(random.IntN(3)), Status: "connected"}}
		case 6:
			services[i].Connections = nil
		default:
			services = slices.Insert(services, i, newRandomService(random, idCount))
		}
	}
	return services
}

// describeCatalog returns the results of random reads of c, and their charges.
func describeCatalog(c *Catalog, seed uint64, idCount int) (lines []string, charges []int) {
	random := rand.New(rand.NewPCG(seed, 1))
	describe := func(s *graph.Service) string {
		if s == nil {
			return "null"
		}
		copied := *s
		copied.Connections = nil
		text, _ := json.Marshal(copied)
		return fmt.Sprint(string(text), len(s.Connections))
	}
	for _, input := range []*graph.ServiceFilter{
		nil, {HasConnections: new(true)}, {HasConnections: new(false)}, {Search: new(fmt.Sprint(random.IntN(10)))},
		{Statuses: []graph.ConnectionStatus{graph.ConnectionStatusNotConnected}, Search: new("equipe")},
	} {
		filter, _ := NewServiceFilter(input)
		var pager Pager
		charge := func(rowCount int) error { charges = append(charges, rowCount); return nil }
		for after, hasNextPage := "", true; hasNextPage; {
			args, _ := ParsePageArgs("services", graph.ConnectionOrderName, new(1+random.IntN(idCount)), &after)
			page, _ := pager.Page(filter, args, charge, c.ListServices(filter))
			lines, hasNextPage = append(lines, fmt.Sprint(page.TotalCount, page.Info)), page.Info.HasNextPage
			for i, service := range page.Nodes {
				after = page.Cursors(i)
				lines = append(lines, after+describe(service))
			}
		}
	}
	for range 30 {
		lines = append(lines, describe(c.FindService(newRandomService(random, idCount).ID)))
	}
	for _, connection := range c.Connections().Nodes() {
		lines = append(lines, connection.(*graph.ServiceConnection).Key)
	}
	return lines, charges
}

func TestSharingChangesNoResult(t *testing.T) {
	maxReferenceCount := 0
	for seed := range uint64(12) {
		random := rand.New(rand.NewPCG(seed, 0))
		idCount := 5 + random.IntN(40)
		var in Interner
		versions := [][]reason.Service{nil}
		for range idCount {
			versions[0] = append(versions[0], newRandomService(random, idCount))
		}
		for i := range int(seed%3) * 2 * batchSize { // These have unique ids, so they form batches.
			versions[0] = append(versions[0], reason.Service{ID: fmt.Sprint("unique", i)})
		}
		var catalogs []*Catalog // Retaining them retains their segments.
		for step := range 40 {
			parentIndex := len(versions) - 1 - random.IntN(min(len(versions), 1+int(seed%4)))
			services := mutateServices(random, versions[parentIndex], idCount)
			body, _ := json.Marshal(reason.Catalog{Services: services})
			actual := buildCatalog(t, &in, body)
			versions, catalogs = append(versions, services), append(catalogs, actual)
			maxReferenceCount = max(maxReferenceCount, len(actual.references))

			expectedLines, _ := describeCatalog(New(&reason.Catalog{Services: services}, time.Time{}), seed, idCount)
			_, expectedCharges := describeCatalog(buildCatalog(t, new(Interner), body), seed, idCount)
			actualLines, actualCharges := describeCatalog(actual, seed, idCount)
			if !slices.Equal(actualLines, expectedLines) || !slices.Equal(actualCharges, expectedCharges) {
				t.Fatalf("seed %d, step %d (-expected +actual):\n%s%s", seed, step, cmp.Diff(expectedLines, actualLines), cmp.Diff(expectedCharges, actualCharges))
			}
			for segment := range actual.Segments() {
				if slices.ContainsFunc(segment.list.Nodes(), func(s *graph.Service) bool { return len(s.Connections) > 0 }) {
					t.Fatalf("seed %d, step %d: a segment has a service with a connection", seed, step)
				}
			}
		}
		runtime.KeepAlive(catalogs)
	}
	if maxReferenceCount < maxReusedSegments || maxReferenceCount > maxReusedSegments+1 {
		t.Errorf("catalogs had up to %d segments, expected %d or one more", maxReferenceCount, maxReusedSegments)
	}
}

// Parse must agree with strictjson.Decode, whether or not it recognizes a service, and its chunks must add up to the body.
func FuzzParse(f *testing.F) {
	const service = `{"id":"s","name":"S","description":"","status":"","reason":"","offerings":[],"connections":[]}`
	for _, seed := range []string{
		`{"services":[S,S]}`, ` { "a" : [1] , "servic\u0065s" : [ S , S ] , "b" : {} } `, `{"services":[S],"services":[]}`, `{"services":[],"services":[S]}`,
		`{"services":[S,]}`, `{"services":[,S]}`, `{"services":[S S]}`, `{"services":[S}`, `{"services":[S]`, `{"services":[S],}`, `{"services":[S]}x`,
		`{"services":[S]1}`, `{"services":[S,null]}`, `{"services":[S,S,{"id":1,]}`, `{"services":[S,{}]}`, `{"services":null}`, `{"services":[S],"services":1}`, `{}`, `[]`, ``,
	} {
		f.Add([]byte(strings.ReplaceAll(seed, "S", service)))
	}
	var in Interner
	known := buildCatalog(f, &in, []byte(`{"services":[`+service+`]}`))
	f.Fuzz(func(t *testing.T, body []byte) {
		defer runtime.KeepAlive(known)
		if len(body) > 0 && body[0] >= 0x80 { // It may have a byte order mark.
			return
		}
		var expected reason.Catalog
		expectedErr := strictjson.Decode(bytes.NewReader(body), &expected)
		response, err := in.Parse(bytes.NewReader(body))
		if fmt.Sprint(err) != fmt.Sprint(expectedErr) {
			t.Fatalf("got the error %v, expected %v", err, expectedErr)
		}
		if err != nil {
			return
		}
		defer response.Release()
		expectedLines, _ := describeCatalog(New(&expected, time.Time{}), 0, 5)
		if actualLines, _ := describeCatalog(in.Build(response, time.Time{}), 0, 5); !slices.Equal(actualLines, expectedLines) {
			t.Errorf("the catalogs differ (-expected +actual):\n%s", cmp.Diff(expectedLines, actualLines))
		}
		var joined []byte
		for text := range response.Chunks() {
			joined = append(joined, text...)
		}
		if !bytes.Equal(joined, body) {
			t.Errorf("the chunks add up to %q", joined)
		}
	})
}

func TestCallersThatArriveTogetherShareOneSegment(t *testing.T) {
	providers := simulator.New(simulator.Config{Services: 3, ConnectionsPerService: 1, UnconnectedServices: 1000})
	var in Interner
	var running sync.WaitGroup
	catalogs := make([]*Catalog, 8)
	for i := range catalogs {
		running.Go(func() { catalogs[i] = buildCatalog(t, &in, getSimulatedBody(providers, fmt.Sprint(i))) })
	}
	running.Wait()
	for _, c := range catalogs[1:] {
		if c.FindService("gmail") != catalogs[0].FindService("gmail") || c.FindService("linear") == catalogs[0].FindService("linear") {
			t.Error("expected one model of a service with no connection, and a model for each caller of a connected one")
		}
	}
}

func TestInternerReleasesUnusedSegments(t *testing.T) {
	var in Interner
	buildCatalog(t, &in, getSimulatedBody(simulator.New(simulator.Config{UnconnectedServices: 10}), "a"))
	if err := poll.Until(t.Context(), "an empty index", time.Millisecond, func() (bool, error) {
		runtime.GC()
		in.mu.RLock()
		defer in.mu.RUnlock()
		return in.locations == nil, nil
	}); err != nil {
		t.Error(err)
	}
}

func measureHeap() int {
	var stats runtime.MemStats
	for range 3 { // A sync.Pool is emptied in two cycles.
		runtime.GC()
	}
	runtime.ReadMemStats(&stats)
	return int(stats.HeapAlloc)
}

func TestByteCountsMatchTheHeap(t *testing.T) {
	for name, config := range map[string]simulator.Config{
		"shared":    {Services: 33, ConnectionsPerService: 3, UnconnectedServices: 500},
		"distinct":  {UnconnectedServices: 500, DistinctCatalogs: true},
		"connected": {Services: 200, ConnectionsPerService: 1},
	} {
		providers := simulator.New(config)
		getSimulatedBody(providers, "first")
		in, catalogs, segments, byteCount, heapBefore := new(Interner), make([]*Catalog, 20), map[*Segment]bool{}, 0, measureHeap()
		for i := range catalogs {
			c := buildCatalog(t, in, getSimulatedBody(providers, fmt.Sprint(i)))
			c.FindService("none")
			c.FindOwnConnection(&graph.PluginSettings{ReasonConnectionID: new("none")})
			c.Connections().FindNode("none")
			for o := range orderCount {
				c.Connections().getView(Filter{search: "a"}, o)
			}
			c.ListServices(Filter{}).getView(Filter{search: "a"}, byName)
			catalogs[i], byteCount = c, byteCount+c.ByteCount()
			for segment := range c.Segments() {
				if !segments[segment] {
					segments[segment], byteCount = true, byteCount+segment.ByteCount()
				}
			}
		}
		heapBytes := measureHeap() - heapBefore
		if ratio := float64(byteCount) / float64(heapBytes); ratio < 0.97 || ratio > 1.15 {
			t.Errorf("%s: counted %d bytes, but the heap grew by %d", name, byteCount, heapBytes)
		}
		t.Log(name, byteCount, heapBytes, catalogs[0].ByteCount())
		runtime.KeepAlive([]any{catalogs, providers, in})
	}
}

func BenchmarkFetch(b *testing.B) {
	for name, change := range map[string]func(*simulator.Config){
		"shared":    func(*simulator.Config) {},
		"distinct":  func(c *simulator.Config) { c.DistinctCatalogs = true },
		"reordered": func(c *simulator.Config) { c.ShuffleServices = true },
		"40":        func(c *simulator.Config) { *c = simulator.DefaultConfig() },
	} {
		b.Run(name, func(b *testing.B) {
			config := simulator.FullCatalogConfig()
			change(&config)
			providers, in := simulator.New(config), new(Interner)
			first := buildCatalog(b, in, getSimulatedBody(providers, "first"))
			body := getSimulatedBody(providers, "second")
			b.ReportAllocs()
			for b.Loop() {
				if config.DistinctCatalogs {
					in = new(Interner)
				}
				buildCatalog(b, in, body)
			}
			runtime.KeepAlive(first)
		})
	}
}
