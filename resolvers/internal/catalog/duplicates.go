package catalog

import (
	"bytes"
	"cmp"
	"encoding/json/v2"
	"slices"

	"switchboard/graph"
	"switchboard/upstream/reason"
)

// mergeDuplicates returns one item for each key, in order of first occurrence. It does not modify items.
// Keys, cursors, counts and Diff all require that no key occurs twice.
func mergeDuplicates[T any, K comparable](items []T, getKey func(*T) K, merge func(a, b T) T) []T {
	if len(items) < 2 {
		return items
	}
	indexes := make(map[K]int, len(items))
	var merged []T // nil until the first duplicate
	for i := range items {
		key := getKey(&items[i])
		index, isDuplicate := indexes[key]
		switch {
		case isDuplicate:
			if merged == nil {
				merged = slices.Clone(items[:i])
			}
			merged[index] = merge(merged[index], items[i])
			continue
		case merged != nil:
			merged = append(merged, items[i])
		}
		indexes[key] = len(indexes)
	}
	if merged == nil {
		return items
	}
	return merged
}

// selectWorse returns a if comparison is negative, and b if it is positive.
// A tie is broken by content, so that the result does not depend on the provider's order.
func selectWorse[T any](a, b T, comparison int) T {
	if comparison == 0 {
		// Only a raw timestamp with invalid UTF-8 fails to encode, and the partial output still gives an order.
		encodedA, _ := json.Marshal(a)
		encodedB, _ := json.Marshal(b)
		comparison = bytes.Compare(encodedA, encodedB)
	}
	if comparison <= 0 {
		return a
	}
	return b
}

// compareStatuses orders two of Reason's statuses, the worse first.
func compareStatuses(a, b string) int {
	return cmp.Compare(slices.Index(graph.StatusesByUrgency, parseStatus(a)), slices.Index(graph.StatusesByUrgency, parseStatus(b)))
}

// mergeServices uses the fields of the duplicate with the worst status, and the connections and offerings of all duplicates.
func mergeServices(services []reason.Service) []reason.Service {
	return mergeDuplicates(services, func(s *reason.Service) string { return s.ID }, func(a, b reason.Service) reason.Service {
		connections, offerings := slices.Concat(a.Connections, b.Connections), slices.Concat(a.Offerings, b.Offerings)
		a.Connections, a.Offerings, b.Connections, b.Offerings = nil, nil, nil, nil
		worse := selectWorse(a, b, compareStatuses(a.Status, b.Status))
		worse.Connections, worse.Offerings = connections, offerings
		return worse
	})
}

func mergeConnections(connections []reason.Connection) []reason.Connection {
	return mergeDuplicates(connections, func(c *reason.Connection) string { return c.ID }, func(a, b reason.Connection) reason.Connection {
		return selectWorse(a, b, compareStatuses(a.Status, b.Status))
	})
}

// mergeOfferings prefers the duplicate that is not connectable. The key includes the adapter, since ids may repeat across adapters.
func mergeOfferings(offerings []reason.Offering) []reason.Offering {
	return mergeDuplicates(offerings, func(o *reason.Offering) [2]string { return [2]string{o.ID, o.Adapter} }, func(a, b reason.Offering) reason.Offering {
		switch {
		case a.Connectable == b.Connectable:
			return selectWorse(a, b, 0)
		case a.Connectable:
			return b
		}
		return a
	})
}
