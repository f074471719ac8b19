package export

import (
	"context"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"fmt"
	"strings"
)

// table is one kind of export. Users' scripts depend on its columns, so a new one goes at the end.
type table struct {
	columns   []column
	read      func(e *exporter, ctx context.Context, emit func([]node) error) error
	isOrdered bool // read emits the rows in their final order
}

type column struct {
	name string
	// parent and field locate the value in a node. The defaults are the node itself, and name.
	parent, field string
	// formatList, if set, returns the CSV text of a list of objects.
	formatList func(jsontext.Value) (string, error)
}

// The tables omit the fields that change without anyone's action, such as `checkedAt` and `allowance`, which would differ in every diff.
const (
	connectionFields = `provider name status key id
		... on ServiceConnection { service { name } serviceId statusReason accountName accountId scope ownerUserId adapter method capabilities recordId }
		... on TurnZeroConnection { signedInAt expiresAt }`
	settingsFields = `reason { name } reasonId slug service { name } mode excluded teamReason connection { name status key } reasonConnectionId key`
	healthFields   = `name id health(maxAge: $maxAge) { state problems { cause settings { slug connection { name } } } }`
	eventFields    = `id observedAt previousObservedAt kind provider subjectName subjectKey serviceId
		changes { field before after } affectedReasons { reasonId name own }`
)

var tables = map[string]table{
	"connections": {read: (*exporter).readConnections, columns: []column{
		{name: "provider"}, {name: "serviceName", parent: "service", field: "name"}, {name: "name"}, {name: "key"}, {name: "status"}, {name: "statusReason"},
		{name: "accountName"}, {name: "scope"}, {name: "ownerUserId"}, {name: "adapter"}, {name: "method"}, {name: "capabilities", formatList: formatStrings},
		{name: "signedInAt"}, {name: "expiresAt"}, {name: "id"}, {name: "serviceId"}, {name: "accountId"}, {name: "recordId"},
	}},
	"settings": {read: (*exporter).readSettings, columns: []column{
		{name: "reasonName", parent: "reason", field: "name"}, {name: "reasonId"}, {name: "slug"}, {name: "serviceName", parent: "service", field: "name"},
		{name: "mode"}, {name: "excluded"}, {name: "teamReason"},
		{name: "connectionName", parent: "connection", field: "name"}, {name: "connectionStatus", parent: "connection", field: "status"},
		{name: "connectionKey", parent: "connection", field: "key"}, {name: "reasonConnectionId"},
	}},
	"health": {read: (*exporter).readHealth, columns: []column{
		{name: "reasonName", field: "name"}, {name: "reasonId", field: "id"}, {name: "state", parent: "health"},
		{name: "problems", parent: "health", formatList: formatProblems},
	}},
	"events": {read: (*exporter).readEvents, isOrdered: true, columns: []column{
		{name: "id"}, {name: "observedAt"}, {name: "previousObservedAt"}, {name: "kind"}, {name: "provider"}, {name: "subjectName"}, {name: "subjectKey"},
		{name: "serviceId"}, {name: "changes", formatList: formatChanges}, {name: "affectedReasons", formatList: formatAffectedReasons},
	}},
}

// joinItems formats each item of a JSON array, and joins the results with commas.
func joinItems[Item any](list jsontext.Value, format func(Item) string) (string, error) {
	var items []Item
	if err := json.Unmarshal(list, &items, json.MatchCaseInsensitiveNames(true), jsontext.AllowDuplicateNames(true)); err != nil {
		return "", err
	}
	texts := make([]string, len(items))
	for i, item := range items {
		texts[i] = format(item)
	}
	return strings.Join(texts, ", "), nil
}

func formatStrings(list jsontext.Value) (string, error) {
	return joinItems(list, func(text string) string { return text })
}

func formatProblems(list jsontext.Value) (string, error) {
	type problem struct {
		Cause    string
		Settings struct {
			Slug       string
			Connection *struct{ Name string }
		}
	}
	return joinItems(list, func(p problem) string {
		if p.Settings.Connection == nil {
			return p.Settings.Slug + ": " + p.Cause
		}
		return fmt.Sprintf("%s: %s (%s)", p.Settings.Slug, p.Cause, p.Settings.Connection.Name)
	})
}

func formatChanges(list jsontext.Value) (string, error) {
	type change struct {
		Field         string
		Before, After jsontext.Value
	}
	return joinItems(list, func(c change) string { return c.Field + ": " + string(c.Before) + " -> " + string(c.After) })
}

// formatAffectedReasons returns "none" for an empty list, since an empty cell is null, which means unknown.
func formatAffectedReasons(list jsontext.Value) (string, error) {
	type reason struct {
		Name string
		Own  bool
	}
	if string(list) == "[]" {
		return "none", nil
	}
	return joinItems(list, func(r reason) string {
		if r.Own {
			return r.Name + " (own)"
		}
		return r.Name
	})
}
