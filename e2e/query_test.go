package e2e

import (
	"bufio"
	"net/http"
	"os"
	"strings"
	"testing"

	"switchboard/internal/testutil/gatewaytest"
	"switchboard/upstream/simulator"
)

func TestQueryCommand(t *testing.T) {
	t.Parallel()
	fixture := startClientsFixture(t, false)
	redirect := gatewaytest.Serve(t, http.RedirectHandler(fixture.URL+"/graphql", http.StatusTemporaryRedirect))
	const (
		document = `query Service($id: ID!) { organization { service(id: $id) { status } } } query Other { __typename }`
		healthy  = `{"data":{"organization":{"service":{"status":"CONNECTED"}}}}` + "\n"
	)
	type list = []string
	ownKey := list{"GATEWAY_REASON_URL=" + fixture.providers.URL, "REASON_API_KEY=" + supportTeam.Reason, "SWITCHBOARD_KEY=" + fixture.key, "GATEWAY_URL=" + redirect}
	for name, c := range map[string]struct {
		env, args      list
		exit           int
		stdout, stderr string
	}{
		"in the process": {ownKey, list{linearQuery}, 0, healthy, ""},
		"on the demo":    {list{"REASON_API_KEY=unused"}, list{"--demo", "{ organization { slug } }"}, 0, simulator.OrgSlug, ""},
		"by URL":         {ownKey, list{"--url", fixture.URL, "--operation-name=Service", "--var", "id=linear", document}, 0, healthy, ""},
		"from files": {ownKey, list{"-f", writeClientsFile(t, "\uFEFF"+document+"\r\n"), "--operation-name=Service",
			"--variables", "@" + writeClientsFile(t, "\uFEFF"+`{"id": "linear"}`)}, 0, healthy, ""},
		"a rejected key":          {append(list{"REASON_API_KEY=wrong"}, ownKey[0]), list{linearQuery}, 1, `"code":"UNAUTHENTICATED"`, "UNAUTHENTICATED: Reason rejected"},
		"a wrong field":           {ownKey, list{"--url", fixture.URL + "/graphql", "{ nope }"}, 1, "GRAPHQL_VALIDATION_FAILED", "nope"},
		"a Latin-1 --var":         {ownKey, list{"--var", "id=caf\xe9", "--operation-name=Service", document}, 2, "", "argument 3 is not UTF-8"},
		"a Latin-1 operation":     {ownKey, list{"{ organization { service(id: \"caf\xe9\") { id } } }"}, 2, "", "argument 2 is not UTF-8"},
		"an empty variables file": {ownKey, list{"--variables", "@" + writeClientsFile(t, "\uFEFF\r\n"), linearQuery}, 2, "", "is empty"},
		"empty variables":         {ownKey, list{"--variables=", linearQuery}, 2, "", "is empty"},
		"a duplicate variable":    {ownKey, list{`--variables={"id": "a", "id": "b"}`, "--operation-name=Service", document}, 2, "", "line 1: duplicate"},
		"a misspelled variable":   {ownKey, list{`--variables={"ID": "a"}`, "--operation-name=Service", document}, 2, "", `declares no variable "ID"`},
		"no key":                  {nil, list{linearQuery}, 2, "", "set REASON_API_KEY"},
		"no operation":            {ownKey, nil, 2, "", "give an operation"},
		"one input twice":         {ownKey, list{"--variables=@-", "-"}, 2, "", "not both"},
		"no such file":            {ownKey, list{"-f", "missing.graphql"}, 2, "", "missing.graphql"},
		"a wrong flag":            {ownKey, list{"--nope", linearQuery}, 2, "", "--nope"},
		"an empty URL":            {ownKey, list{"--url=", linearQuery}, 2, "", "--url: expected"},
		"a wrong path":            {ownKey, list{"--url", fixture.URL + "/api", linearQuery}, 2, "", "not a GraphQL response"},
		"a redirect":              {ownKey, list{"--url", redirect, linearQuery}, 2, "", "a redirect to"},
		"a malformed token":       {list{"REASON_API_KEY=two words"}, list{linearQuery}, 2, "", "one word"},
	} {
		got := gatewaytest.Run(t, c.env, append(list{"query"}, c.args...)...)
		if got.ExitCode != c.exit || !strings.Contains(got.Stdout, c.stdout) || !strings.Contains(got.Stderr, c.stderr) ||
			(got.Stdout == "") != (c.stdout == "") || (got.Stderr == "") != (c.stderr == "") {
			t.Errorf("%s: got %+v", name, got)
		}
	}
}

func TestQueryCommandFollowsASubscriptionFromStandardInput(t *testing.T) {
	t.Parallel()
	gateway, providers := startSimulated(t, fastRenewalFlag)
	cmd := gatewaytest.NewCommand(t, []string{"REASON_API_KEY=" + supportTeam.Reason}, "query", "--url", gateway.URL)
	cmd.Stdin = strings.NewReader(`subscription { connectionUpdates { changes { connection { id status } } } }`)
	out, _ := cmd.StdoutPipe()
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	lines := bufio.NewScanner(out)
	lines.Scan()
	assertEqual(t, "the first event", lines.Text(), `{"data":{"connectionUpdates":{"changes":[]}}}`)
	breakLinear(providers)
	for lines.Scan() && !strings.Contains(lines.Text(), "linear-c0") {
	}
	assertContains(t, lines.Text(), `{"id":"linear-c0","status":"NEEDS_ATTENTION"}`)
	_ = cmd.Process.Signal(os.Interrupt)
	if err := cmd.Wait(); err != nil {
		t.Errorf("an interrupt gave %v", err)
	}
}
