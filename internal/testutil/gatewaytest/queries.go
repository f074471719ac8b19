package gatewaytest

import (
	"os"
	"path/filepath"
	"sync"
	"testing"

	"switchboard/internal/testutil/child"
)

// RefreshMutation invalidates its caller's cache entries.
const RefreshMutation = `mutation { refresh { __typename } }`

var getModuleRoot = sync.OnceValues(func() (string, error) {
	return child.Output("go", "list", "-m", "-f", "{{.Dir}}", "switchboard")
})

// GetBenchPath returns the path of name in the bench directory.
func GetBenchPath(name string) (string, error) {
	root, err := getModuleRoot()
	return filepath.Join(root, "bench", name), err
}

// ReadQuery returns one of the reference queries in bench/queries, such as "status".
func ReadQuery(name string) (string, error) {
	path, err := GetBenchPath("queries/" + name + ".graphql")
	if err != nil {
		return "", err
	}
	query, err := os.ReadFile(path)
	return string(query), err
}

// MustReadQuery is ReadQuery for a test.
func MustReadQuery(t testing.TB, name string) string {
	t.Helper()
	query, err := ReadQuery(name)
	requireNoError(t, err)
	return query
}
