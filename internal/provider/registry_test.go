package provider_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/alecthomas/kong"

	"switchboard/graph"
	"switchboard/internal/provider"
)

func TestEveryProviderOfTheSchemaIsRegistered(t *testing.T) {
	for _, providerEnum := range graph.AllProvider {
		if provider.IndexOf(providerEnum) < 0 {
			t.Errorf("%s is in the schema's enum Provider, but not in provider.All", providerEnum)
		}
	}
}

// Providers that shared a header, variable or name would be sent each other's credentials.
func TestProviderNamesAreUnique(t *testing.T) {
	owners := map[string]string{}
	for _, p := range provider.All {
		for _, name := range []string{"enum " + string(p.Enum), "id " + p.ID(), "header " + p.Header, "variable " + p.EnvironmentVariable} {
			if owner, isDuplicate := owners[strings.ToLower(name)]; isDuplicate {
				t.Errorf("%s and %s both have the %s", owner, p.Name, name)
			}
			owners[strings.ToLower(name)] = p.Name
		}
	}
	if provider.All[0].Header != "Authorization" {
		t.Errorf("the first provider's header is %s, expected Authorization, which also carries gateway keys", provider.All[0].Header)
	}
}

func TestEveryProviderDefinesItsURLFlag(t *testing.T) {
	for _, p := range provider.All {
		for _, isCheckCommand := range []bool{false, true} {
			flags := kong.Must(p.NewFlags(isCheckCommand)).Model.Flags
			if !slices.ContainsFunc(flags, func(f *kong.Flag) bool { return "--"+f.Name == p.URLFlag() }) {
				t.Errorf("%s has no flag %s", p.Name, p.URLFlag())
			}
		}
	}
}
