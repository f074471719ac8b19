package catalog

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"switchboard/upstream/reason"
	"switchboard/upstream/strictjson"
	"switchboard/upstream/turnzero"
)

func shuffleList[T any](random *rand.Rand, list []T) {
	random.Shuffle(len(list), func(i, j int) { list[i], list[j] = list[j], list[i] })
}

func TestCatalogMergesDuplicatesInAnyOrder(t *testing.T) {
	worstFirst := []string{"needs_attention", "not_connected", "unknown", "connected"}
	for seed := range uint64(200) {
		random := rand.New(rand.NewPCG(seed, 0))
		expected := map[string]string{} // the worst status of each service, connection and offering
		pickStatus := func(key string, statuses ...string) string {
			status := statuses[random.IntN(len(statuses))]
			if worst, ok := expected[key]; !ok || slices.Index(statuses, status) < slices.Index(statuses, worst) {
				expected[key] = status
			}
			return status
		}
		services := make([]reason.Service, 1+random.IntN(5))
		for i := range services {
			service := &services[i]
			service.ID, service.Name = fmt.Sprint("s", random.IntN(3)), fmt.Sprint(random.IntN(3))
			service.Status = pickStatus("service:"+service.ID, worstFirst...)
			for range random.IntN(5) {
				id := fmt.Sprint(random.IntN(3))
				service.Connections = append(service.Connections, reason.Connection{
					ID: id, Name: fmt.Sprint(random.IntN(3)), Status: pickStatus("reason:"+service.ID+":"+id, worstFirst...), Capabilities: []string{"tools", "prompts", "resources"},
				})
				service.Offerings = append(service.Offerings, reason.Offering{ID: id, Connectable: pickStatus("offering:"+service.ID+":"+id, "false", "true") == "true"})
			}
		}

		before := New(&reason.Catalog{Services: services}, time.Time{})
		actual, itemCount := map[string]string{}, 0
		for _, service := range before.ListServices(Filter{}).Nodes() {
			actual[service.Key] = strings.ToLower(string(service.Status))
			for _, connection := range service.Connections {
				actual[connection.Key] = strings.ToLower(string(connection.Status))
			}
			for _, offering := range service.Offerings {
				actual["offering:"+service.ID+":"+offering.ID] = fmt.Sprint(offering.Connectable)
			}
			itemCount += 1 + len(service.Connections) + len(service.Offerings)
		}
		if diff := cmp.Diff(expected, actual); diff != "" || itemCount != len(expected) {
			t.Fatalf("seed %d: %d items for %d keys (-expected +actual):\n%s", seed, itemCount, len(expected), diff)
		}

		shuffleList(random, services)
		for _, service := range services {
			shuffleList(random, service.Connections)
			for _, connection := range service.Connections {
				shuffleList(random, connection.Capabilities)
			}
		}
		after := New(&reason.Catalog{Services: services}, time.Time{})
		if changes := after.Connections().Diff(before.Connections(), Filter{}); len(changes) > 0 {
			t.Fatalf("seed %d: reordering the response gave the change %+v", seed, changes[0])
		}
	}
}

func TestAccountMergesDuplicatesInAnyOrder(t *testing.T) {
	newConnection := func(id string, expiryYear int) turnzero.Connection {
		return turnzero.Connection{ID: id, ClientID: id, ExpiresAt: strictjson.Timestamp(fmt.Sprintf(`"%d-01-01T00:00:00Z"`, expiryYear))}
	}
	connections := []turnzero.Connection{newConnection("a", 2040), newConnection("b", 2050), newConnection("a", 2020), newConnection("b", 2040)}
	for range 2 {
		var actual []string
		for _, connection := range NewAccount(&turnzero.Account{Connections: connections}, time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)).Connections {
			expiry, _ := connection.ExpiresAt.Time()
			actual = append(actual, fmt.Sprintf("%s %s %d", connection.ID, connection.Status, expiry.Year()))
		}
		if expected := []string{"a NOT_CONNECTED 2020", "b CONNECTED 2040"}; !slices.Equal(actual, expected) {
			t.Errorf("got %q, expected %q", actual, expected)
		}
		slices.Reverse(connections)
	}
}
