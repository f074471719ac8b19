package simulator_test

import (
	"context"
	"encoding/json"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/alecthomas/kong"
	"github.com/google/go-cmp/cmp"

	"switchboard/upstream/simulator"
)

const (
	org         = "/v3/organizations/" + simulator.OrgID
	getSelf     = "/v3/self"
	connections = org + "/connections"
	reasons     = org + "/reasons"
	signIns     = "/api/v1/actions/list_connections"
)

var (
	key      = simulator.ReasonKey("support")
	otherKey = simulator.ReasonKey("finance")
	token    = simulator.TurnZeroToken("support")
)

func buildSettingsPath(slug string, reason int) string {
	return org + "/plugins/" + slug + "/reasons/" + simulator.ReasonID(reason)
}

func newRequest(ctx context.Context, base, path, credential string) *http.Request {
	method, body := http.MethodGet, ""
	if path == signIns {
		method, body = http.MethodPost, "{}"
	}
	request, err := http.NewRequestWithContext(ctx, method, base+path, strings.NewReader(body))
	if err != nil {
		panic(err)
	}
	request.Header.Set("Authorization", "Bearer "+credential)
	return request
}

func sendCall(s *simulator.Simulator, path, credential string) *httptest.ResponseRecorder {
	recorder := httptest.NewRecorder()
	s.ServeHTTP(recorder, newRequest(context.Background(), "", path, credential))
	return recorder
}

func decodeBody[T any](t *testing.T, response *httptest.ResponseRecorder) (body T) {
	t.Helper()
	if err := json.Unmarshal(response.Body.Bytes(), &body); err != nil || response.Code != http.StatusOK {
		t.Fatalf("status %d, %v, in %.200s", response.Code, err, response.Body)
	}
	return body
}

func assertEqual[T any](t *testing.T, label string, got, expected T) {
	t.Helper()
	if diff := cmp.Diff(expected, got); diff != "" {
		t.Errorf("%s (-expected +got):\n%s", label, diff)
	}
}

type serviceList struct {
	Services []struct {
		ID, Status  string
		Connections []simulator.Connection
	}
}

func TestStatuses(t *testing.T) {
	s := simulator.New(simulator.DefaultConfig())
	for _, c := range []struct {
		path, credential string
		status           int
		expectedText     string
	}{
		{getSelf, "", 401, "unauthorized"},
		{getSelf, "reason_wrong", 401, "unauthorized"},
		{getSelf, token, 401, "unauthorized"},
		{signIns, key, 401, "unauthorized"},
		{signIns, simulator.ForbiddenTokenPrefix + "x", 403, `"error":{`},
		{getSelf, simulator.OldReasonKeyPrefix + "x", 200, simulator.OrgID},
		{getSelf, simulator.NoWorkspacePrefix + "x", 200, `"org_id":null`},
		{connections, simulator.NoWorkspacePrefix + "x", 403, "workspace"},
		{connections, simulator.OtherWorkspacePrefix + "x", 403, "workspace"},
		{"/v3/organizations/" + simulator.OtherOrgSlug + "/connections", simulator.OtherWorkspacePrefix + "x", 200, "勤怠管理"},
		{connections, simulator.NoMCPScopePrefix + "x", 403, `"required_scope":"mcp:read"`},
		{buildSettingsPath("linear", 0), simulator.NoMCPScopePrefix + "x", 403, `"required_scope":"mcp:read"`},
		{reasons, simulator.NoSessionsScopePrefix + "x", 403, `"required_scope":"sessions:read"`},
		{buildSettingsPath("linear", 0), simulator.NoSessionsScopePrefix + "x", 200, `"reason_mode":"shared"`},
		{buildSettingsPath("plugin-1999", 1), key, 200, `"reason_mode":null`},
		{buildSettingsPath("unheard-of", 0), key, 404, "not_found"},
		{buildSettingsPath("quickbooks", 0), key, 200, "quickbooks"},
		{buildSettingsPath("status-page", 0), key, 404, "not_found"},
		{buildSettingsPath("linear", 10), key, 404, "not_found"},
		{reasons + "/" + strings.ToUpper(simulator.ReasonID(3)), key, 200, simulator.Instructions},
		{reasons + "/" + simulator.ReasonID(10), key, 404, "not_found"},
		{reasons + "?first=201", key, 400, "first"},
		{reasons + "?after=nothing", key, 400, "after"},
		{"/v3/elsewhere", key, 404, "route"},
	} {
		if got := sendCall(s, c.path, c.credential); got.Code != c.status || !strings.Contains(got.Body.String(), c.expectedText) {
			t.Errorf("%s as %q: got %d %.200s, expected %d with %s", c.path, c.credential, got.Code, got.Body, c.status, c.expectedText)
		}
	}
}

func TestEveryResponseContainsOnlyItsCallersMarker(t *testing.T) {
	s := simulator.New(simulator.Config{Services: 1, Reasons: 2})
	markers := regexp.MustCompile(simulator.MarkerPattern)
	for _, name := range []string{"support", "finance"} {
		key := simulator.ReasonKey(name)
		for path, credential := range map[string]string{
			getSelf: key, connections: key, reasons: key, reasons + "/" + simulator.ReasonID(1): key,
			buildSettingsPath("plugin-0", 1): key, signIns: simulator.TurnZeroToken(name),
		} {
			found := slices.Compact(markers.FindAllString(sendCall(s, path, credential).Body.String(), -1))
			assertEqual(t, "markers in "+path, found, []string{simulator.Marker(credential)})
		}
	}
}

func TestOnlyAdminsManageSharedConnections(t *testing.T) {
	s := simulator.New(simulator.DefaultConfig())
	for credential, expected := range map[string][]bool{
		key:                          {false, true, false},
		simulator.ReasonKey("admin"): {true, true, true},
	} {
		var got []bool
		for _, c := range decodeBody[serviceList](t, sendCall(s, connections, credential)).Services[0].Connections {
			got = append(got, c.CanManage)
		}
		assertEqual(t, "canManage", got, expected)
	}
}

func TestLargeWorkspaceHasDistinctIDs(t *testing.T) {
	s := simulator.New(simulator.Config{Services: 6000, ConnectionsPerService: 1})
	ids := map[string]bool{}
	for _, service := range decodeBody[serviceList](t, sendCall(s, connections, key)).Services {
		ids[service.ID], ids[service.Connections[0].ID], ids[service.Connections[0].RecordID] = true, true, true
	}
	assertEqual(t, "distinct ids", len(ids), 3*6000)
}

func TestFullCatalogIsMostlyEqualBetweenCallers(t *testing.T) {
	listServices := func(s *simulator.Simulator, credential string) []json.RawMessage {
		return decodeBody[struct{ Services []json.RawMessage }](t, sendCall(s, connections, credential)).Services
	}
	countEqual := func(config simulator.Config) (count int) {
		s := simulator.New(config)
		first, second := listServices(s, key), listServices(s, otherKey)
		assertEqual(t, "services", len(first), 5000)
		for i := range first {
			if slices.Equal(first[i], second[i]) {
				count++
			}
		}
		return count
	}
	config := simulator.FullCatalogConfig()
	assertEqual(t, "size in units of 100 kB", (sendCall(simulator.New(config), connections, key).Body.Len()+50_000)/100_000, 24)
	assertEqual(t, "equal services", countEqual(config), 4967)
	config.ShuffleServices = true
	assertEqual(t, "few services keep their index when shuffled", countEqual(config) < 10, true)
	config.ShuffleServices, config.DistinctCatalogs = false, true
	assertEqual(t, "equal services in distinct catalogs", countEqual(config), 0)
}

func TestSettingsNameAConnectionOfTheirOwnService(t *testing.T) {
	s := simulator.New(simulator.Config{Services: 300, ConnectionsPerService: 3, Reasons: 60})
	named := 0
	for _, service := range decodeBody[serviceList](t, sendCall(s, connections, key)).Services {
		for _, reason := range []int{0, 31, 59} {
			own := decodeBody[struct {
				Record string `json:"reason_connection_id"`
			}](t, sendCall(s, buildSettingsPath(service.ID, reason), key)).Record
			if own != "" {
				named++
				assertEqual(t, "the connection of "+service.ID, []string{own, "mcp"}, []string{service.Connections[0].RecordID, service.Connections[0].Adapter})
			}
		}
	}
	assertEqual(t, "settings that name a connection", named, 300)
}

func TestReasonsArePaged(t *testing.T) {
	s := simulator.New(simulator.Config{Reasons: 450})
	type page struct {
		Items       []struct{ ID string }
		HasNextPage bool   `json:"has_next_page"`
		EndCursor   string `json:"end_cursor"`
	}
	seen := 0
	for p := (page{HasNextPage: true}); p.HasNextPage; {
		p = decodeBody[page](t, sendCall(s, reasons+"?first=200&after="+url.QueryEscape(p.EndCursor), key))
		for _, item := range p.Items {
			assertEqual(t, "id", item.ID, simulator.ReasonID(seen))
			seen++
		}
	}
	assertEqual(t, "Reasons", seen, 450)
	assertEqual(t, "pages", s.Calls(simulator.Match{Resource: simulator.Reasons}), 3)
}

func TestChangesAppearInTheNextResponse(t *testing.T) {
	s := simulator.New(simulator.DefaultConfig())
	sendCall(s, connections, key)
	assertEqual(t, "found", []bool{
		s.SetConnectionStatus("linear-c0", simulator.NeedsAttention),
		s.RemoveConnection("linear-c1"),
		s.AddConnection(simulator.Connection{ID: "added", ServiceID: "linear"}),
		s.RemoveConnection("unheard-of"),
		s.AddConnection(simulator.Connection{ID: "lost", ServiceID: "unheard-of"}),
	}, []bool{true, true, true, false, false})

	linear := decodeBody[serviceList](t, sendCall(s, connections, key)).Services[0]
	got := []string{linear.Status}
	for _, c := range linear.Connections {
		got = append(got, c.ID+" "+c.Status)
	}
	assertEqual(t, "linear", got, []string{"needs_attention", "linear-c0 needs_attention", "linear-c2 connected", "added connected"})

	s.EditSignIns(func(all []simulator.SignIn) []simulator.SignIn {
		all[0].ExpiresAt = time.Now().Add(-time.Minute)
		return all[:2]
	})
	live := decodeBody[struct{ Connections []simulator.SignIn }](t, sendCall(s, signIns, token)).Connections
	if len(live) != 1 || live[0].ClientID != "desktop-app" {
		t.Errorf("live sign-ins: %v", live)
	}
}

func TestRevokeAndRestore(t *testing.T) {
	s := simulator.New(simulator.DefaultConfig())
	s.Revoke(key)
	assertEqual(t, "revoked", sendCall(s, getSelf, key).Code, 401)
	assertEqual(t, "another key", sendCall(s, getSelf, otherKey).Code, 200)
	s.Restore(key)
	assertEqual(t, "restored", sendCall(s, getSelf, key).Code, 200)
}

func TestFlagsDefaultToDefaultConfig(t *testing.T) {
	var config simulator.Config
	if _, err := kong.Must(&config).Parse(nil); err != nil {
		t.Fatal(err)
	}
	assertEqual(t, "defaults", config, simulator.DefaultConfig())
}

func TestValidateNamesTheFlag(t *testing.T) {
	for flag, config := range map[string]simulator.Config{
		"--services":                {Services: -1},
		"--connections-per-service": {Services: 6000, ConnectionsPerService: 6000},
		"--reasons":                 {Reasons: 1 << 30},
		"--latency":                 {Latency: -time.Second},
		"--quota":                   {Quota: -1},
		"--health-change":           {HealthChange: -time.Second},
		"--fault-rate":              {FaultRate: 1.5},
	} {
		if err := config.Validate(); err == nil || !strings.HasPrefix(err.Error(), flag) {
			t.Errorf("%s: got %v", flag, err)
		}
	}
}

func BenchmarkConnectionsOf6000Services(b *testing.B) {
	s := simulator.New(simulator.Config{Services: 6000, ConnectionsPerService: 3})
	sendCall(s, connections, key)
	request := newRequest(b.Context(), "", connections, key)
	for b.Loop() {
		s.ServeHTTP(discard{httptest.NewRecorder()}, request)
	}
}

type discard struct{ http.ResponseWriter }

func (discard) Write(data []byte) (int, error) { return io.Discard.Write(data) }
