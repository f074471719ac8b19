package mcp

import (
	"bytes"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"slices"
	"strings"

	"switchboard/internal/graphqlresponse"
)

// The graph does not page its lists of Reasons, so the tools do. A page is a range of the sorted ids, and its last id is
// the cursor, so a Reason that is added or removed between pages shifts no other.

const (
	reasonPageVariable  = "reasonPage"
	dependentsOperation = "get_connection_dependents"
)

// page is the arguments `first` and `after`.
type page struct {
	size   int
	cursor string // "" for the first page
}

func parsePage(o *operation, values arguments) (page, error) {
	var pageSize int
	firstIndex := slices.IndexFunc(o.variables, func(v variable) bool { return v.name == "first" })
	first := values["first"]
	if first == nil {
		first = o.variables[firstIndex].schema.Default
	}
	if json.Unmarshal(first, &pageSize) != nil || pageSize < 1 {
		return page{}, errors.New("`first` must be a positive integer")
	}
	var cursor string
	if after := values["after"]; after != nil {
		_ = json.Unmarshal(after, &cursor)
		var isValid bool
		if cursor, isValid = parseReasonID(strings.TrimSpace(cursor)); !isValid {
			return page{}, errors.New("`after` must be the cursor that the previous page gave")
		}
	}
	return page{pageSize, cursor}, nil
}

// selectPage returns the part of sortedIDs that p selects, and sets c.nextPageNote if more follow. It modifies sortedIDs.
func (c *call) selectPage(p page, sortedIDs []string) []string {
	totalCount := len(sortedIDs)
	ids := slices.DeleteFunc(sortedIDs, func(id string) bool { return id <= p.cursor })
	if len(ids) > p.size {
		ids = ids[:p.size]
		c.nextPageNote = fmt.Sprintf("This page has %d of %d Reasons. For the next page, pass `after`: %q.", p.size, totalCount, ids[p.size-1])
	}
	return ids
}

// selectReasonPage returns the entity representations of the Reasons that `reasons`, `first` and `after` select.
func (c *call) selectReasonPage(o *operation, values arguments) (jsontext.Value, error) {
	p, err := parsePage(o, values)
	if err != nil {
		return nil, err
	}
	reasons, err := c.findCandidates(reasonLookup.operation, "", "")
	if err != nil {
		return nil, err
	}
	ids := make([]string, len(reasons))
	for i, reason := range reasons {
		ids[i] = reason.ID
	}
	slices.Sort(ids)
	if requestedIDs, _ := parseStrings("reasons", values["reasons"]); requestedIDs != nil {
		for _, id := range requestedIDs {
			if _, exists := slices.BinarySearch(ids, id); !exists {
				return nil, newUnknownNameError(reasonLookup, id)
			}
		}
		ids = slices.Compact(slices.Sorted(slices.Values(requestedIDs)))
	}

	ids = c.selectPage(p, ids)
	type representation struct {
		Typename string `json:"__typename"`
		ID       string `json:"id"`
	}
	representations := make([]representation, len(ids))
	for i, id := range ids {
		representations[i] = representation{"Reason", id}
	}
	return json.Marshal(representations)
}

// selectDependentsPage returns body, a response to dependentsOperation, with only p's Reasons in `own` and `possible`.
func (c *call) selectDependentsPage(p page, body []byte) ([]byte, error) {
	if p.cursor == "" && bytes.Count(body, []byte(`"reasonId":`)) <= p.size {
		return body, nil
	}
	var response struct {
		Data struct {
			Connection struct {
				Dependents map[string]jsontext.Value `json:"dependents"`
			} `json:"connection"`
		} `json:"data"`
	}
	if err := json.Unmarshal(body, &response, graphqlresponse.LenientSyntax); err != nil {
		return nil, err
	}
	fields := response.Data.Connection.Dependents
	if fields == nil {
		return body, nil
	}
	type dependent struct {
		ReasonID    string         `json:"reasonId"`
		OtherFields jsontext.Value `json:",embed"`
	}
	var ids []string
	lists := map[string][]dependent{}
	for _, name := range []string{"own", "possible"} {
		var list []dependent
		if err := json.Unmarshal(fields[name], &list, graphqlresponse.LenientSyntax); err != nil {
			return nil, err
		}
		for _, d := range list {
			ids = append(ids, d.ReasonID)
		}
		lists[name] = list
	}
	c.addNote("In all pages together, `own` has %d Reasons and `possible` has %d.", len(lists["own"]), len(lists["possible"]))
	slices.Sort(ids)
	ids = c.selectPage(p, ids)
	for name, list := range lists {
		text, err := json.Marshal(slices.DeleteFunc(list, func(d dependent) bool {
			_, isInPage := slices.BinarySearch(ids, d.ReasonID)
			return !isInPage
		}), graphqlresponse.LenientSyntax)
		if err != nil {
			return nil, err
		}
		prefix := []byte(`"` + name + `":`)
		body = bytes.Replace(body, slices.Concat(prefix, fields[name]), slices.Concat(prefix, text), 1)
	}
	return body, nil
}
