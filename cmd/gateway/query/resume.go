package query

import (
	"context"
	"encoding/json"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/vektah/gqlparser/v2/ast"
	"github.com/vektah/gqlparser/v2/formatter"

	"switchboard/internal/graphqlresponse"
	"switchboard/internal/wait"
)

const (
	// addedIDAlias is the alias of the `id` that is added to a selection without one. It is removed before an event is printed.
	addedIDAlias = "switchboardEventId"
	// endOfLogQuery matches no event, so its endCursor is the position of the newest one, even in an empty log.
	endOfLogQuery = `{ events(filter: {kinds: []}, orderBy: OLDEST_FIRST) { pageInfo { endCursor } } }`
)

var addedIDMember = regexp.MustCompile(`"` + addedIDAlias + `":"[^"]*",?`)

// eventResumer modifies an `events` subscription's Operation so that it continues after the last event that was received.
// It changes the document's text only if it must, since a gateway may allow only stored documents.
type eventResumer struct {
	operation *Operation
	fields    []*ast.Field // the root `events` fields, which the gateway merges
	idAlias   string
	hasCursor bool // the operation has an `after`
}

// newEventResumer returns nil unless o is an `events` subscription.
func newEventResumer(o *Operation) *eventResumer {
	r := &eventResumer{operation: o, idAlias: addedIDAlias}
	o.visitFields(o.definition.SelectionSet, map[string]bool{}, false, func(field *ast.Field, isConditional bool) {
		if field.Name != "events" || len(field.SelectionSet) == 0 {
			return
		}
		r.fields = append(r.fields, field)
		o.visitFields(field.SelectionSet, map[string]bool{}, isConditional, func(field *ast.Field, isConditional bool) {
			if field.Name == "id" && !isConditional {
				r.idAlias = field.Alias
			}
		})
	})
	if r.fields == nil {
		return nil
	}
	if after := r.fields[0].Arguments.ForName("after"); after != nil {
		r.hasCursor = strings.TrimSpace(o.getString(after.Value)) != ""
	}
	if r.idAlias == addedIDAlias {
		for _, field := range r.fields {
			field.SelectionSet = slices.Insert(field.SelectionSet, 0, ast.Selection(&ast.Field{Alias: addedIDAlias, Name: "id"}))
		}
		o.formatDocument()
	}
	return r
}

// visitFields calls visit for each field of selections and of their fragments. A field is conditional if a directive could skip it.
func (o *Operation) visitFields(selections ast.SelectionSet, visitedFragments map[string]bool, isConditional bool, visit func(field *ast.Field, isConditional bool)) {
	for _, selection := range selections {
		switch selection := selection.(type) {
		case *ast.Field:
			visit(selection, isConditional || len(selection.Directives) > 0)
		case *ast.InlineFragment:
			o.visitFields(selection.SelectionSet, visitedFragments, isConditional || len(selection.Directives) > 0, visit)
		case *ast.FragmentSpread:
			if fragment := o.syntax.Fragments.ForName(selection.Name); fragment != nil && !visitedFragments[selection.Name] {
				visitedFragments[selection.Name] = true
				o.visitFields(fragment.SelectionSet, visitedFragments, isConditional || len(selection.Directives) > 0, visit)
			}
		}
	}
}

// getString returns the text of a literal or a variable, or "" for null.
func (o *Operation) getString(value *ast.Value) (text string) {
	if value == nil || value.Kind == ast.NullValue {
		return ""
	}
	if value.Kind != ast.Variable {
		return value.Raw
	}
	if encoded, isSet := o.request.Variables[value.Raw]; isSet {
		_ = json.Unmarshal(encoded, &text) // The gateway reports a value of another type.
	} else if declared := o.definition.VariableDefinitions.ForName(value.Raw); declared != nil {
		text = o.getString(declared.DefaultValue)
	}
	return text
}

func (o *Operation) formatDocument() {
	var text strings.Builder
	formatter.NewFormatter(&text).FormatQueryDocument(o.syntax)
	o.request.Query = text.String()
}

// readInitialCursor returns the cursor for a subscription without `after`, so that a disconnection before its first event loses none.
// It retries a temporary error for up to c.IdleTimeout. After any other GraphQL error the cursor is "": the subscription
// either reports the same error, or runs without a cursor until its first event.
func (r *eventResumer) readInitialCursor(ctx context.Context, c *Client) (cursor string, _ error) {
	if r.hasCursor {
		return "", nil
	}
	for deadline := time.Now().Add(c.IdleTimeout); ; {
		response, err := c.sendOperation(ctx, &Operation{request: request{Query: endOfLogQuery}})
		if err != nil {
			return "", err
		}
		retryAfter, isTemporary := getRetryDelay(response)
		if !isTemporary {
			var data struct {
				Events struct{ PageInfo struct{ EndCursor string } }
			}
			_ = json.Unmarshal(response.Data, &data)
			return data.Events.PageInfo.EndCursor, nil
		}
		if delay := max(reconnectDelay, retryAfter); delay > time.Until(deadline) || !wait.Sleep(ctx, delay) {
			return "", toError(response)
		}
	}
}

// extractID returns the id of the event in response, or "", and removes an added `id` from response.Body.
func (r *eventResumer) extractID(response *graphqlresponse.Response) (id string) {
	var data map[string]map[string]json.RawMessage
	_ = json.Unmarshal(response.Data, &data) // A response without an event has no id.
	for _, event := range data {
		_ = json.Unmarshal(event[r.idAlias], &id)
	}
	if span := addedIDMember.FindIndex(response.Body); span != nil && id != "" && r.idAlias == addedIDAlias {
		response.Body = slices.Concat(response.Body[:span[0]], response.Body[span[1]:])
	}
	return id
}

// setCursor sets the operation's `after`.
func (r *eventResumer) setCursor(cursor string) {
	r.hasCursor = true
	literal := &ast.Value{Kind: ast.StringValue, Raw: cursor}
	var isModified bool
	for _, field := range r.fields {
		switch after := field.Arguments.ForName("after"); {
		case after == nil:
			field.Arguments, isModified = append(field.Arguments, &ast.Argument{Name: "after", Value: literal}), true
		case after.Value.Kind == ast.Variable:
			r.operation.request.Variables[after.Value.Raw], _ = json.Marshal(cursor)
		default:
			after.Value, isModified = literal, true
		}
	}
	if isModified {
		r.operation.formatDocument()
	}
}
