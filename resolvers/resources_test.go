package resolvers

import (
	"reflect"
	"testing"

	"github.com/alecthomas/kong"

	"switchboard/internal/provider"
	"switchboard/upstream"
)

// Resources with the same name would read each other's cache entries.
func TestResourceNamesAreUniqueWithinAProvider(t *testing.T) {
	for _, p := range provider.All {
		flags := p.NewFlags(false)
		if err := kong.ApplyDefaults(flags); err != nil {
			t.Fatal(err)
		}
		api, err := flags.Connect("http://127.0.0.1", upstream.Options{})
		if err != nil {
			t.Fatal(err)
		}
		owners := map[string]string{}
		for field, resource := range reflect.ValueOf(resourceConstructors[p.Enum](api)).Elem().Fields() {
			name := resource.Elem().FieldByName("Name").String()
			if owner, isDuplicate := owners[name]; isDuplicate {
				t.Errorf("%s's resources %s and %s are both named %q", p.Name, owner, field.Name, name)
			}
			owners[name] = field.Name
		}
	}
}
