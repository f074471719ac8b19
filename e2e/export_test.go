package e2e

import (
	"bufio"
	"encoding/csv"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"switchboard/internal/testutil/child"
	"switchboard/internal/testutil/gatewaytest"
	"switchboard/server/clients"
	"switchboard/upstream/simulator"
)

// reviewFixture is a gateway with one account, which has history. Its workspace is healthy, and has 3 Reasons and 2 plugins.
type reviewFixture struct {
	*gatewaytest.Gateway
	providers *gatewaytest.Providers
	options   gatewaytest.Options
	key       string
	directory string
}

func startReviewFixture(t *testing.T) *reviewFixture {
	t.Helper()
	key, hash := clients.NewKey()
	f := &reviewFixture{key: key, directory: t.TempDir()}
	f.providers = gatewaytest.StartSimulator(t, simulator.Config{Services: 2, ConnectionsPerService: 1, Reasons: 3})
	for _, connection := range f.providers.Connections() {
		f.providers.SetConnectionStatus(connection.ID, simulator.Connected)
	}
	clientsFile := writeClientsFile(t, "version: 1\naccounts: {main: {reason: {env: HELD_REASON}, history: true}}\nclients: [{name: review, account: main, key_hash: \""+hash+"\"}]\n")
	f.options = gatewaytest.Options{
		Providers: f.providers.URL, Env: []string{"HELD_REASON=" + serverManagedAccount.Reason},
		Flags: []string{fastRenewalFlag, "--clients=" + clientsFile, "--database-url=sqlite:" + filepath.Join(t.TempDir(), "history.db")},
	}
	f.Gateway = gatewaytest.StartWith(t, f.options)
	return f
}

// waitForResponse repeats query until its response contains text.
func (f *reviewFixture) waitForResponse(t *testing.T, query, text string) {
	t.Helper()
	gatewaytest.WaitUntil(t, text, func() bool {
		return strings.Contains(string(f.Query(t, newBearerCredentials(f.key), query).Body), text)
	})
}

// runRecipe runs the script of export.md that contains marker, after replacing each old text with its new one.
func (f *reviewFixture) runRecipe(t *testing.T, marker string, oldAndNew ...string) (output string, exitCode int) {
	t.Helper()
	script := findInManual(t, "export.md", "(?s)```sh\r?\n([^`]*"+marker+"[^`]*)```")[0]
	cmd := exec.CommandContext(t.Context(), "sh", "-c", strings.NewReplacer(oldAndNew...).Replace(script))
	cmd.Dir = f.directory
	cmd.Env = []string{"PATH=" + filepath.Dir(gatewaytest.GetBinary(t)) + ":" + os.Getenv("PATH"), "SWITCHBOARD_URL=" + f.URL, "SWITCHBOARD_KEY=" + f.key}
	text, err := cmd.CombinedOutput()
	if _, hasExited := errors.AsType[*exec.ExitError](err); err != nil && !hasExited {
		t.Fatal(err)
	}
	return string(text), cmd.ProcessState.ExitCode()
}

const (
	lastObservedQuery = `{ events(first: 0) { lastObservedAt } }`
	eventKindsQuery   = `{ events { nodes { kind } } }`
)

func TestManualsReviewShowsWhatChanged(t *testing.T) {
	t.Parallel()
	f := startReviewFixture(t)
	f.waitForResponse(t, lastObservedQuery, `"lastObservedAt":"`)
	review := func() {
		if output, exitCode := f.runRecipe(t, "mkdir"); exitCode != 0 {
			t.Fatal(output)
		}
	}
	review()
	if err := os.Rename(filepath.Join(f.directory, "review"), filepath.Join(f.directory, "last-review")); err != nil {
		t.Fatal(err)
	}
	since := gatewaytest.Decode[struct {
		Events struct{ LastObservedAt string }
	}](t, f.Query(t, newBearerCredentials(f.key), lastObservedQuery)).Events.LastObservedAt
	review()
	output, exitCode := f.runRecipe(t, "diff", "2027-01-01", since)
	assertEqual(t, "the diff of an unchanged workspace", output, "")
	assertEqual(t, "its exit status", exitCode, 0)

	f.providers.SetConnectionStatus("linear-c0", simulator.NeedsAttention)
	f.waitForResponse(t, eventKindsQuery, "CONNECTION_BROKEN")
	review()
	output, _ = f.runRecipe(t, "diff", "2027-01-01", since)
	assertContains(t, output, "+REASON,Linear,", ",linear,Linear,SHARED,false,false,", "UNHEALTHY,linear: OWN_CONNECTION_UNHEALTHY (", "AT_RISK,linear: NO_HEALTHY_CONNECTION")
	changes, _ := os.ReadFile(filepath.Join(f.directory, "changes.csv"))
	assertContains(t, string(changes), ",CONNECTION_BROKEN,REASON,", `status: ""CONNECTED"" -> ""NEEDS_ATTENTION""`)

	for table, path := range map[string]string{"connections": "review/connections.csv", "settings": "review/settings.csv", "health": "review/health.csv", "events": "changes.csv"} {
		text, _ := os.ReadFile(filepath.Join(f.directory, path))
		documented := findInManual(t, "export.md", "(?m)^\\| `"+table+"` \\|[^|]*\\| (.*) \\|")[0]
		header, _, _ := strings.Cut(string(text), "\n")
		assertEqual(t, "the columns of "+table, header, "\uFEFF"+strings.NewReplacer("`", "", " ", "").Replace(documented))
	}
}

func TestManualsCIGatePassesOnlyOnFreshHealth(t *testing.T) {
	t.Parallel()
	child.SkipUnlessInstalled(t, "jq")
	f := startReviewFixture(t)
	marker := simulator.Marker(serverManagedAccount.Reason) // It is in the name of one Reason, which names linear's connection.
	assertGate := func(search string, expectedExitCode int, expectedOutput string) {
		t.Helper()
		output, exitCode := f.runRecipe(t, "jq", "production", search)
		assertEqual(t, "the exit status after "+output, exitCode, expectedExitCode)
		assertContains(t, output, expectedOutput)
	}
	assertGate(marker, 0, "true")
	assertGate("absent", 1, "false")

	removeFault := f.providers.SetFault(simulator.Match{Resource: simulator.Connections}, simulator.Fault{Kind: simulator.ServerError})
	f.waitForResponse(t, linearQuery, `"stale":true`)
	assertGate(marker, 1, "stale data")
	result := gatewaytest.Run(t, []string{"SWITCHBOARD_KEY=" + f.key}, "export", "health", "--url", f.URL)
	if result.ExitCode != 1 || result.Stdout != "" || !strings.Contains(result.Stderr, "stale data") {
		t.Errorf("an export of stale data gave %+v", result)
	}

	f.providers.SetConnectionStatus("linear-c0", simulator.NeedsAttention)
	removeFault()
	f.waitForResponse(t, linearQuery, "NEEDS_ATTENTION")
	assertGate(marker, 1, "OWN_CONNECTION_UNHEALTHY")
}

func TestExportCommand(t *testing.T) {
	t.Parallel()
	config := simulator.Config{Services: 400, ConnectionsPerService: 3, Reasons: 3} // Connections and settings each need two pages.
	providers := gatewaytest.StartSimulator(t, config)
	env := []string{"GATEWAY_REASON_URL=" + providers.URL, "REASON_API_KEY=" + supportTeam.Reason}
	for table, rowCount := range map[string]int{"connections": 1200, "settings": 1200, "health": 3} {
		result := gatewaytest.Run(t, env, "export", table, "--max-age=60")
		records, err := csv.NewReader(strings.NewReader(strings.TrimPrefix(result.Stdout, "\uFEFF"))).ReadAll()
		if err != nil || len(records) != 1+rowCount {
			t.Errorf("%s: got %d records, the error %v and %s", table, len(records), err, result.Stderr)
		}
	}

	path := filepath.Join(t.TempDir(), "health.jsonl")
	gatewaytest.Run(t, nil, "export", "health", "--demo", "--output", path)
	text, _ := os.ReadFile(path)
	assertEqual(t, "JSON lines", strings.Count(string(text), `{"reasonName":"`), simulator.DefaultConfig().Reasons)

	for arguments, c := range map[string]struct {
		exitCode int
		stderr   string
	}{
		"events --demo":             {0, ""},
		"events":                    {1, "HISTORY_DISABLED"},
		"settings --max-age=2h":     {1, "--settings-max-age"},
		"plugins":                   {2, "connections"},
		"health --format=xlsx":      {2, "jsonl"},
		"health --max-age=soon":     {2, "such as 15m"},
		"health --since=2027-01-01": {2, "only to events"},
		"events --since=friday":     {2, "such as 2027-01-08"},
		"events --since=2027-01-02 --until=2027-01-02": {2, "earlier than --until"},
		"health --output=" + path + "/health.csv":      {2, "--output: cannot create"},
		"health --output=" + filepath.Dir(path):        {2, "is a directory"},
	} {
		result := gatewaytest.Run(t, env, append([]string{"export"}, strings.Fields(arguments)...)...)
		if result.ExitCode != c.exitCode || !strings.Contains(result.Stderr, c.stderr) || (result.Stdout == "") != (c.exitCode != 0) {
			t.Errorf("%s: got %+v", arguments, result)
		}
	}
}

func TestQueryCommandResumesEventsAfterARestart(t *testing.T) {
	t.Parallel()
	f := startReviewFixture(t)
	f.waitForResponse(t, lastObservedQuery, `"lastObservedAt":"`)
	cmd := gatewaytest.NewCommand(t, []string{"SWITCHBOARD_KEY=" + f.key}, "query", "--url", f.URL, `subscription { events(filter: {kinds: [CONNECTION_BROKEN, CONNECTION_RECOVERED]}) { kind } }`)
	var stderr strings.Builder
	cmd.Stderr = &stderr
	stdout, _ := cmd.StdoutPipe()
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	lines, address := bufio.NewScanner(stdout), strings.TrimPrefix(f.URL, "http://")

	// Each event is recorded while the command's address is down. Before the first, the log is empty.
	for _, c := range []struct{ status, kind string }{{simulator.NeedsAttention, "CONNECTION_BROKEN"}, {simulator.Connected, "CONNECTION_RECOVERED"}} {
		gatewaytest.WaitUntil(t, "a subscriber", func() bool {
			metrics, err := f.ReadMetrics(t.Context())
			return err == nil && metrics.Sum("switchboard_subscribers") == 1
		})
		f.Kill()
		f.providers.SetConnectionStatus("linear-c0", c.status)
		f.Gateway = gatewaytest.StartWith(t, f.options)
		f.waitForResponse(t, eventKindsQuery, c.kind)
		f.Kill()
		options := f.options
		options.Flags = append([]string{"--listen=" + address}, options.Flags...)
		f.Gateway = gatewaytest.StartWith(t, options)
		lines.Scan()
		assertEqual(t, "the event", lines.Text(), `{"data":{"events":{"kind":"`+c.kind+`"}}}`)
	}
	_ = cmd.Process.Signal(os.Interrupt)
	if lines.Scan() || cmd.Wait() != nil || strings.Count(stderr.String(), "resuming") != 2 {
		t.Errorf("got the extra line %q, %v and %q", lines.Text(), cmd.ProcessState, &stderr)
	}
}
