package e2e

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"switchboard/internal/testutil/gatewaytest"
	"switchboard/server/clients"
)

// configDirectory is a temporary directory with a clients.yaml that has the account "main", and the files that it names.
type configDirectory struct {
	t    *testing.T
	dir  string
	keys map[string][2]string // a key and its hash, by name
}

func newConfigDirectory(t *testing.T) configDirectory {
	files := configDirectory{t, t.TempDir(), map[string][2]string{}}
	files.writeFile("reason", serverManagedAccount.Reason+"\n")
	files.writeFile("turnzero", serverManagedAccount.TurnZero+"\n")
	return files
}

// writeFile replaces a file atomically, and returns its path.
func (files configDirectory) writeFile(name, text string) string {
	files.t.Helper()
	path := filepath.Join(files.dir, name)
	if err := errors.Join(os.WriteFile(path+".new", []byte(text), 0o600), os.Rename(path+".new", path)); err != nil {
		files.t.Fatal(err)
	}
	return path
}

// writeManifest writes a Relay manifest from alternating ids and documents, and returns its path.
func (files configDirectory) writeManifest(name string, pairs ...string) string {
	documents := map[string]string{}
	for pair := range slices.Chunk(pairs, 2) {
		documents[pair[0]] = pair[1]
	}
	text, _ := json.Marshal(documents)
	return files.writeFile(name, string(text))
}

// writeClients writes clients.yaml, and returns the --clients flag. Each entry is a name and optional YAML fields, such as
// "web, rate: 2".
func (files configDirectory) writeClients(monitor bool, entries ...string) (flag string) {
	text := fmt.Sprintf("version: 1\naccounts:\n  main: {reason: {file: reason}, turnzero: {file: turnzero}, monitor: %v}\nclients:\n", monitor)
	for _, entry := range entries {
		name, _, _ := strings.Cut(entry, ",")
		files.getCredentials(name)
		text += fmt.Sprintf("  - {name: %s, account: main, key_hash: %q}\n", entry, files.keys[name][1])
	}
	return "--clients=" + files.writeFile("clients.yaml", text)
}

func (files configDirectory) getCredentials(client string) gatewaytest.Credentials {
	if _, generated := files.keys[client]; !generated {
		key, hash := clients.NewKey()
		files.keys[client] = [2]string{key, hash}
	}
	return newBearerCredentials(files.keys[client][0])
}

// sendSIGHUP signals the gateway, and waits until it has tried to reload config.
func sendSIGHUP(t *testing.T, g *gatewaytest.Gateway, config string) {
	t.Helper()
	attempts := func() int { return strings.Count(g.Logs(), `"config":"`+config+`"`) }
	before := attempts()
	if err := g.Signal(syscall.SIGHUP); err != nil {
		t.Fatal(err)
	}
	gatewaytest.WaitUntil(t, "a reload", func() bool { return attempts() > before })
}
