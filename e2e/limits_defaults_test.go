package e2e

import (
	"bytes"
	"net/http"
	"strings"
	"testing"

	"github.com/99designs/gqlgen/graphql/introspection"

	"switchboard/internal/testutil/gatewaytest"
	"switchboard/upstream/simulator"
)

func TestLargeRealisticQueriesFitTheDefaultLimits(t *testing.T) {
	t.Parallel()
	providers := gatewaytest.StartSimulator(t, simulator.Config{Services: 6000, ConnectionsPerService: 3})
	replica := gatewaytest.Start(t, providers.URL, "--timeout=1m")

	schema := replica.Query(t, gatewaytest.Credentials{}, introspection.Query).RequireOK(t)
	if !bytes.Contains(schema.Data, []byte(`"ServiceConnection"`)) {
		t.Errorf("the schema lacks ServiceConnection: %s", schema)
	}
	dashboard := replica.Query(t, gatewaytest.NewCaller("platform"), gatewaytest.MustReadQuery(t, "dashboard")).RequireOK(t)
	if got := bytes.Count(dashboard.Data, []byte(`"recordId"`)); got != 18_000 {
		t.Errorf("the dashboard has %d connections, expected 18000", got)
	}
}

func TestEachLimitFollowsItsFlag(t *testing.T) {
	t.Parallel()
	providers, caller := gatewaytest.StartSimulator(t, simulator.DefaultConfig()), gatewaytest.NewCaller("platform")
	settings := func(slugs string) string { return `{ organization { pluginSettings(slugs: [` + slugs + `]) { id } } }` }
	const id, services = `{ organization { id } }`, `{ organization { services { nodes { id name description } } } }`
	for flag, c := range map[string]struct{ within, past string }{
		"--max-body-size=1KiB":      {id, id + strings.Repeat(" ", 1024)},
		"--max-depth=2":             {id, `{ organization { reasons { id } } }`},
		"--max-tokens=10":           {id, services},
		"--max-aliases=2":           {`{ a: __typename b: __typename }`, `{ a: __typename b: __typename c: __typename }`},
		"--max-selections=3":        {`{ organization { id name } }`, `{ organization { id name slug } }`},
		"--max-plugin-settings=10":  {settings(`"linear"`), settings(`"linear", "sentry"`)},
		"--max-response-fields=100": {id, services},
		"--max-response-size=1KiB":  {id, services},
	} {
		t.Run(flag, func(t *testing.T) {
			replica := gatewaytest.Start(t, providers.URL, flag)
			replica.Query(t, caller, c.within).RequireOK(t)
			response := replica.Query(t, caller, c.past)
			if len(response.Errors) != 1 || response.Errors[0].Extensions.Code != "TOO_COSTLY" {
				t.Errorf("expected one TOO_COSTLY, got %s", response)
			}
			if tooLarge := response.Status == http.StatusRequestEntityTooLarge; tooLarge != strings.HasPrefix(flag, "--max-body-size") {
				t.Errorf("413 is for a large body and nothing else, got %s", response)
			}
		})
	}
}
