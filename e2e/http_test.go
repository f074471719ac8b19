package e2e

import (
	"encoding/json"
	"net/http"
	"strings"
	"testing"

	"switchboard/internal/testutil/gatewaytest"
)

const (
	plainJSONType   = "application/json"
	graphQLJSONType = "application/graphql-response+json"
)

func TestResponseMediaTypeAndStatus(t *testing.T) {
	t.Parallel()
	gateway, _ := startSimulated(t)
	for _, media := range []struct {
		accept, expected string
		rejection        int
	}{
		{"", plainJSONType, 200},
		{"*/*", plainJSONType, 200},
		{plainJSONType, plainJSONType, 200},
		{graphQLJSONType, graphQLJSONType, 400},
		{graphQLJSONType + ", application/json;q=0.9", graphQLJSONType, 400},
	} {
		for _, c := range []struct {
			name, query, data, code string
			variables               gatewaytest.Object
		}{
			{name: "valid", query: `{ organization { service(id: "kintai") { name } } }`, data: `{"organization":{"service":{"name":"勤怠管理"}}}`},
			{name: "a failed field", query: `{ organization(id: "other") { id } }`, data: `{"organization":null}`, code: "FORBIDDEN"},
			{name: "invalid syntax", query: `{ organization {`, code: "GRAPHQL_PARSE_FAILED"},
			{name: "an unknown field", query: `{ organization { reasons { instructions } } }`, code: "GRAPHQL_VALIDATION_FAILED"},
			{
				name: "an invalid variable", query: `query($n: Int) { connections(first: $n) { totalCount } }`,
				variables: gatewaytest.Object{"n": "many"}, code: "BAD_USER_INPUT",
			},
		} {
			t.Run(media.accept+" "+c.name, func(t *testing.T) {
				status := 200
				if c.data == "" {
					status = media.rejection
				}
				for _, get := range []bool{false, true} {
					response := gateway.Send(t, gatewaytest.Request{
						Credentials: supportTeam, Query: c.query, Variables: c.variables, Get: get, Header: http.Header{"Accept": {media.accept}},
					})
					mediaType, _, _ := strings.Cut(response.Header.Get("Content-Type"), ";")
					assertEqual(t, "status, type, data and codes",
						[]any{response.Status, mediaType, string(response.Data), strings.Join(response.Codes(), " ")},
						[]any{status, media.expected, c.data, c.code})
				}
			})
		}
	}
}

// isRejectedWith reports whether a response has this status and one error with a code.
func isRejectedWith(response *gatewaytest.Response, status int) bool {
	return response.Status == status && len(response.Errors) == 1 && response.Codes()[0] != ""
}

func TestRequestsThatAreNotExecuted(t *testing.T) {
	t.Parallel()
	gateway, providers := startSimulated(t)
	const mutation = `mutation { refresh { query { organization { id } } } }`
	for _, c := range []struct {
		name, method, search, contentType, body string
		status                                  int
	}{
		{"PUT", "PUT", "", plainJSONType, `{"query": "` + mutation + `"}`, 405},
		{"invalid JSON", "POST", "", plainJSONType, `{"query": `, 400},
		{"no body", "POST", "", plainJSONType, ``, 400},
		{"no query", "POST", "", plainJSONType, `{}`, 400},
		{"a query that is no string", "POST", "", plainJSONType, `{"query": 1}`, 400},
		{"invalid variables", "GET", "?query=%7B__typename%7D&variables=%7B", "", "", 400},
	} {
		t.Run(c.name, func(t *testing.T) {
			request, err := http.NewRequestWithContext(t.Context(), c.method, gateway.URL+"/graphql"+c.search, strings.NewReader(c.body))
			if err != nil {
				t.Fatal(err)
			}
			request.Header = supportTeam.Header()
			request.Header.Set("Content-Type", c.contentType)
			response, err := gateway.RoundTrip(request)
			if err != nil {
				t.Fatal(err)
			}
			if !isRejectedWith(response, c.status) {
				t.Errorf("expected %d with one coded error, got %s", c.status, response)
			}
			if c.status == 405 {
				assertContains(t, response.Header.Get("Allow"), "POST")
			}
		})
	}
	assertNewCalls(t, providers, nil)
}

func TestAuthorizationHeaderVariants(t *testing.T) {
	t.Parallel()
	gateway, _ := startSimulated(t)
	sendQuery := func(value string) *gatewaytest.Response {
		return gateway.Send(t, gatewaytest.Request{Query: linearQuery, Header: http.Header{"Authorization": {value}}})
	}
	for _, scheme := range []string{"bearer ", "BEARER ", "Bearer   "} {
		assertResponse(t, sendQuery(scheme+supportTeam.Reason), linearHealthy)
	}
	for _, value := range []string{"Bearer", "Basic dXNlcjpwYXNz"} {
		response := sendQuery(value)
		assertEqual(t, "codes for "+value, response.Codes(), []string{"UNAUTHENTICATED"})
		assertContains(t, string(response.Body), "Bearer")
	}
}

func TestIntrospectionNeedsNoCredentialAndDescribesEverything(t *testing.T) {
	t.Parallel()
	gateway, _ := startSimulated(t)
	type described struct {
		Name, Description                     string
		Fields, InputFields, EnumValues, Args []described
	}
	response := gateway.Query(t, gatewaytest.Credentials{}, `{ schema: __schema { fields: types {
		name description
		fields { name description args { name description } } inputFields { name description } enumValues { name description }
	} } }`).RequireOK(t)

	var visit func(path string, parent described)
	visit = func(path string, parent described) {
		for _, list := range [][]described{parent.Fields, parent.InputFields, parent.EnumValues, parent.Args} {
			for _, item := range list {
				if strings.HasPrefix(item.Name, "__") {
					continue
				}
				if item.Description == "" {
					t.Errorf("%s%s has no description", path, item.Name)
				}
				visit(path+item.Name+".", item)
			}
		}
	}
	visit("", gatewaytest.Decode[struct{ Schema described }](t, response).Schema)
	assertContains(t, string(response.Data), `"PluginSettings"`, `"connectionUpdates"`)
}

func TestEachListenerServesItsOwnPaths(t *testing.T) {
	t.Parallel()
	gateway, providers := startSimulated(t)
	for address, status := range map[string]int{
		gateway.URL + "/":                  200,
		gateway.URL + "/healthz":           200,
		gateway.URL + "/readyz":            200,
		gateway.URL + "/metrics":           404,
		gateway.URL + "/debug/pprof/":      404,
		gateway.AdminURL + "/metrics":      200,
		gateway.AdminURL + "/debug/pprof/": 200,
		gateway.AdminURL + "/graphql":      404,
	} {
		assertEqual(t, address, gateway.Get(t, address).Status, status)
	}
	assertNewCalls(t, providers, nil)
}

func TestEachRequestIsLoggedAsJSONWithItsID(t *testing.T) {
	t.Parallel()
	gateway, _ := startSimulated(t)
	var ids []string
	for _, sent := range []string{"", "", "trace-42", `x","msg":"forged`, strings.Repeat("x", 5000)} {
		response := gateway.Send(t, gatewaytest.Request{Credentials: supportTeam, Query: linearQuery, Header: http.Header{"X-Request-Id": {sent}}})
		id := response.RequireOK(t).Header.Get("X-Request-Id")
		if id == "" || (id == sent) != (sent == "trace-42") {
			t.Errorf("sent the id %.40q, got %.40q", sent, id)
		}
		ids = append(ids, id)
	}
	stopCleanly(t, gateway)

	logged := map[string]int{}
	for line := range strings.Lines(gateway.Logs()) {
		var entry struct {
			Msg string
			ID  string `json:"request_id"`
		}
		if err := json.Unmarshal([]byte(line), &entry); err != nil {
			t.Errorf("%v in the log line %s", err, line)
		}
		if entry.Msg == "request" {
			logged[entry.ID]++
		}
	}
	for _, id := range ids {
		assertEqual(t, "lines for "+id, logged[id], 1)
	}
}
