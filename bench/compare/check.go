package main

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"reflect"
	"slices"
	"strings"

	gocmp "github.com/google/go-cmp/cmp"

	"switchboard/internal/testutil/gatewaytest"
	"switchboard/upstream/simulator"
)

// checkComplete returns the response's data. It fails if the response is stale or has errors.
func checkComplete(body []byte) (json.RawMessage, error) { return checkErrorCount(body, 0) }

// checkErrorCount is checkComplete for a response that must have exactly expected errors.
func checkErrorCount(body []byte, expected int) (json.RawMessage, error) {
	var r gatewaytest.Response
	if err := json.Unmarshal(body, &r); err != nil {
		return nil, fmt.Errorf("%w in %.300s", err, body)
	}
	if len(r.Errors) != expected {
		return nil, fmt.Errorf("the response has %d errors, expected %d: %.300v", len(r.Errors), expected, r.Errors)
	}
	if r.Extensions.Stale || !bytes.HasPrefix(r.Data, []byte("{")) {
		return nil, fmt.Errorf("the response is stale or has no data: %.300s", body)
	}
	return r.Data, nil
}

// checkCallerData requires a complete response that contains the marker of caller's Reason key and no other marker.
func checkCallerData(body []byte, caller string) error {
	if _, err := checkComplete(body); err != nil {
		return err
	}
	ownCredentials := gatewaytest.Credentials{Reason: simulator.ReasonKey(caller)}
	if !bytes.Contains(body, []byte(simulator.Marker(ownCredentials.Reason))) {
		return fmt.Errorf("the response to %s has none of its data: %.300s", caller, body)
	}
	if marker := ownCredentials.FindForeignMarker(body); marker != "" {
		return fmt.Errorf("the response to %s has another caller's data, marked %s", caller, marker)
	}
	return nil
}

// checkSameData requires expected and got to be equal after normalizeValue.
func checkSameData(expected, got json.RawMessage) error {
	if bytes.Equal(expected, got) {
		return nil
	}
	var values [2]any
	for i, data := range []json.RawMessage{expected, got} {
		if err := json.Unmarshal(data, &values[i]); err != nil {
			return err
		}
		normalizeValue(values[i])
	}
	if reflect.DeepEqual(values[0], values[1]) {
		return nil
	}
	return fmt.Errorf("the data differs (-expected +got):\n%.2000s", gocmp.Diff(values[0], values[1]))
}

var enumFields = []string{"status", "adapter", "scope", "mode"}

// normalizeValue sorts lists by getSortKey and converts enums to upper case, because the peers keep the provider's order and case.
func normalizeValue(value any) {
	switch value := value.(type) {
	case map[string]any:
		for name, member := range value {
			if text, ok := member.(string); ok && slices.Contains(enumFields, name) {
				value[name] = strings.ToUpper(text)
			}
			normalizeValue(member)
		}
	case []any:
		for _, item := range value {
			normalizeValue(item)
		}
		slices.SortStableFunc(value, func(a, b any) int { return cmp.Compare(getSortKey(a), getSortKey(b)) })
	}
}

// getSortKey returns a string itself, or an object's id.
func getSortKey(value any) string {
	if text, isString := value.(string); isString {
		return text
	}
	object, _ := value.(map[string]any)
	id, _ := object["id"].(string)
	return id
}

// splitBatch returns the items of a batch response, or the response itself if it is not a batch.
func splitBatch(body []byte) (items []json.RawMessage) {
	if json.Unmarshal(body, &items) != nil || len(items) == 0 {
		return []json.RawMessage{body}
	}
	return items
}
