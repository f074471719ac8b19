package engine

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/vektah/gqlparser/v2/ast"

	"switchboard/graph"
)

const staleExtension = `{"stale":true}`

var deferDirective = regexp.MustCompile(`@defer(\([^)]*\))?`)

func planInFormat(t *testing.T, e *Engine, query string, variables map[string]any, format Format) *Plan {
	t.Helper()
	p, errs := tryPlanInFormat(e, query, variables, format)
	if errs != nil {
		t.Fatalf("%s\n%s", AppendErrors(nil, errs), query)
	}
	return p
}

// respondInParts returns the parts, or one response if the execution is complete at once.
func respondInParts(ctx context.Context, p *Plan, loader Loader, bufferCapacity int) (parts []Response) {
	x := p.Start(ctx, loader)
	defer x.Close()
	add := func(write func(context.Context, []byte, string) Response, extensions string) {
		r := write(ctx, make([]byte, bufferCapacity), extensions)
		if r.Body == nil {
			r = write(ctx, make([]byte, r.Size), extensions)
		}
		parts = append(parts, r)
	}
	if x.IsComplete() {
		add(x.Write, "")
		return parts
	}
	for part := range x.Parts() {
		add(part.Write, staleExtension)
	}
	return parts
}

func getBodies(parts []Response) (all []string) {
	for _, part := range parts {
		all = append(all, string(part.Body))
	}
	return all
}

func TestParts(t *testing.T) {
	const failed = `"errors":[{"message":"The read \"failed\".","locations":[{"line":1,"column":%d}],"path":["box",%q],"extensions":{"code":"UPSTREAM_UNAVAILABLE"}}]`
	for name, c := range map[string]struct {
		query        string
		byPath, byID []string
	}{
		"each fragment goes when its own reads end": {
			`{ box(key: 1) { ... @defer(label: "slow") { requiredSize(key: 2) } size ... @defer { open } } }`,
			[]string{
				`{"hasNext":true,"data":{"box":{"size":1}}}`,
				`{"hasNext":true,"incremental":[{"path":["box"],"data":{"open":false}}]}`,
				`{"hasNext":false,"incremental":[{"path":["box"],"label":"slow","data":{"requiredSize":2}}]}`,
			},
			[]string{
				`{"hasNext":true,"pending":[{"id":"0","path":["box"],"label":"slow"},{"id":"1","path":["box"]}],"data":{"box":{"size":1}}}`,
				`{"hasNext":true,"incremental":[{"id":"1","data":{"open":false}}],"completed":[{"id":"1"}]}`,
				`{"hasNext":false,"incremental":[{"id":"0","data":{"requiredSize":2}}],"completed":[{"id":"0"}]}`,
			},
		},
		"overlapping fields are repeated only by path": {
			`{ box(key: 1) { size } ... @defer(label: "a") { box(key: 1) { size requiredSize(key: 2) } } }`,
			[]string{
				`{"hasNext":true,"data":{"box":{"size":1}}}`,
				`{"hasNext":false,"incremental":[{"path":[],"label":"a","data":{"box":{"size":1,"requiredSize":2}}}]}`,
			},
			[]string{
				`{"hasNext":true,"pending":[{"id":"0","path":[],"label":"a"}],"data":{"box":{"size":1}}}`,
				`{"hasNext":false,"incremental":[{"id":"0","subPath":["box"],"data":{"requiredSize":2}}],"completed":[{"id":"0"}]}`,
			},
		},
		"a null stops at its fragment": {
			`{ box(key: 2) { ... @defer { size requiredSize(key: 8) } } }`,
			[]string{
				`{"hasNext":true,"data":{"box":{}}}`,
				`{"hasNext":false,"incremental":[{"path":["box"],"data":null,` + fmt.Sprintf(failed, 35, "requiredSize") + `}]}`,
			},
			[]string{
				`{"hasNext":true,"pending":[{"id":"0","path":["box"]}],"data":{"box":{}}}`,
				`{"hasNext":false,"completed":[{"id":"0",` + fmt.Sprintf(failed, 35, "requiredSize") + `}]}`,
			},
		},
		"an error comes with its field": {
			`{ box(key: 2) { ... @defer { friend(key: 8) { name } } } }`,
			[]string{
				`{"hasNext":true,"data":{"box":{}}}`,
				`{"hasNext":false,"incremental":[{"path":["box"],"data":{"friend":null},` + fmt.Sprintf(failed, 30, "friend") + `}]}`,
			},
			nil,
		},
		"nothing to wait for": {
			`{ box(key: 1) { ... @defer { size } } }`,
			[]string{`{"hasNext":true,"data":{"box":{}}}`, `{"hasNext":false,"incremental":[{"path":["box"],"data":{"size":1}}]}`},
			[]string{`{"data":{"box":{"size":1}}}`},
		},
		"a fragment with no field of its own has its label only by path": {
			`{ box(key: 1) { size ... @defer(label: "same") { size } ... @defer(label: "empty") { open @skip(if: true) } } }`,
			[]string{
				`{"hasNext":true,"data":{"box":{"size":1}}}`,
				`{"hasNext":false,"incremental":[{"path":["box"],"label":"same","data":{"size":1}},{"path":["box"],"label":"empty","data":{}}]}`,
			},
			[]string{`{"data":{"box":{"size":1}}}`},
		},
		"a fragment is sent by path although the one around it fails": {
			`{ box(key: 2) { ... @defer { size requiredSize(key: 8) ... @defer(label: "inner") { size } } } }`,
			[]string{
				`{"hasNext":true,"data":{"box":{}}}`,
				`{"hasNext":true,"incremental":[{"path":["box"],"label":"inner","data":{"size":2}}]}`,
				`{"hasNext":false,"incremental":[{"path":["box"],"data":null,` + fmt.Sprintf(failed, 35, "requiredSize") + `}]}`,
			},
			nil,
		},
	} {
		for format, expected := range map[Format][]string{Defer20220824: c.byPath, IncrementalV02: c.byID} {
			ctx, s := newStore(1, 0)
			got := getBodies(respondInParts(ctx, planInFormat(t, newFixtureEngine(highLimits), c.query, nil, format), s, 0))
			if diff := cmp.Diff(expected, got); expected != nil && diff != "" {
				t.Errorf("%s:\n%s", name, diff)
			}
		}
	}
}

func TestDeferredReadsGoInTheSameBatches(t *testing.T) {
	ctx, s := newStore(1, 0)
	p := planInFormat(t, newFixtureEngine(highLimits), `{ box(key: 1) { friend(key: 2) { name } ... @defer { b: friend(key: 3) { name } } } ... @defer { things(key: 4) { __typename } } }`, nil, IncrementalV02)
	respondInParts(ctx, p, s, 0)
	if diff := cmp.Diff([][]int{{1, 4}, {2, 3}}, s.batches); diff != "" {
		t.Error(diff)
	}
}

func TestEachPartHasItsOwnStaleExtension(t *testing.T) {
	for query, expected := range map[string][]bool{
		`{ box(key: 5) { size } ... @defer { b: box(key: 3) { size } } }`:                                        {true, false},
		`{ box(key: 1) { size } ... @defer { b: box(key: 5) { size } } ... @defer { c: box(key: 3) { size } } }`: {false, true, false},
		`{ box(key: 5) { ... @defer { size friend(key: 3) { name } } } }`:                                        {true, true}, // `size` is from the stale read
	} {
		ctx, s := newStore(1, 1)
		s.known[3] = false
		var got []bool
		for _, body := range getBodies(respondInParts(ctx, planInFormat(t, newFixtureEngine(highLimits), query, nil, IncrementalV02), s, 0)) {
			got = append(got, strings.HasSuffix(body, `"extensions":`+staleExtension+`}`))
		}
		if !slices.Equal(got, expected) {
			t.Errorf("%s: got %v, expected %v", query, got, expected)
		}
	}
}

// payload is a part in either format, or an entry of one.
type payload struct {
	HasNext                         *bool
	Data                            json.RawMessage
	Errors                          []Error
	Pending, Incremental, Completed []payload
	ID                              string
	Path, SubPath                   ast.Path
}

// client merges parts, and fails the test on any that breaks its format's rules.
type client struct {
	t       *testing.T
	data    any
	errors  []string
	pending map[string]ast.Path
	failed  bool // at least one fragment failed

	fieldCount int // over all parts, with repeats
}

func receive(t *testing.T, parts []Response) *client {
	t.Helper()
	c := &client{t: t, pending: map[string]ast.Path{}}
	for i, part := range parts {
		var p payload
		if err := json.Unmarshal(part.Body, &p); err != nil {
			t.Fatalf("%v in %s", err, part.Body)
		}
		if hasNext := p.HasNext != nil && *p.HasNext; hasNext != (i < len(parts)-1) {
			t.Errorf("part %d of %d has hasNext %v", i+1, len(parts), hasNext)
		}
		if c.record(p.Errors); i == 0 {
			_ = json.Unmarshal(p.Data, &c.data)
			c.fieldCount += countFields(string(p.Data))
		}
		c.receive(p)
	}
	if len(c.pending) > 0 {
		t.Errorf("never completed: %v", c.pending)
	}
	slices.Sort(c.errors)
	return c
}

func (c *client) receive(p payload) {
	for _, announced := range p.Pending {
		c.pending[announced.ID] = announced.Path
	}
	for _, entry := range p.Incremental {
		path, known := c.pending[entry.ID]
		if !known && entry.ID != "" {
			c.t.Errorf("data for %s, which is not pending", entry.ID)
		}
		var fields map[string]any
		_ = json.Unmarshal(entry.Data, &fields)
		c.fieldCount += countFields(string(entry.Data))
		c.record(entry.Errors)
		c.failed = c.failed || fields == nil
		into := c.objectAt(slices.Concat(path, entry.Path, entry.SubPath))
		for key, value := range fields {
			if _, sent := into[key]; sent && entry.ID != "" {
				c.t.Errorf("%s was sent twice", key)
			}
			c.mergeField(into, key, value)
		}
	}
	for _, announced := range p.Pending {
		c.objectAt(announced.Path)
	}
	for _, completed := range p.Completed {
		if _, known := c.pending[completed.ID]; !known {
			c.t.Errorf("%s was completed, and is not pending", completed.ID)
		}
		delete(c.pending, completed.ID)
		c.record(completed.Errors)
		c.failed = c.failed || completed.Errors != nil
	}
}

func (c *client) mergeField(object map[string]any, key string, value any) {
	if previous, sent := object[key]; sent {
		value = c.mergeValues(previous, value)
	}
	object[key] = value
}

// mergeValues deep-merges a field that Defer20220824 repeats. If only one copy is null, a non-null field failed in only that fragment.
func (c *client) mergeValues(previous, next any) any {
	c.failed = c.failed || (previous == nil) != (next == nil)
	switch previous := previous.(type) {
	case map[string]any:
		fields, _ := next.(map[string]any)
		for key, value := range fields {
			c.mergeField(previous, key, value)
		}
	case []any:
		items, _ := next.([]any)
		for i, item := range items {
			previous[i] = c.mergeValues(previous[i], item)
		}
	default:
		return next
	}
	return previous
}

func (c *client) record(errs []Error) {
	for _, err := range errs {
		c.errors = append(c.errors, string(appendError(nil, err)))
	}
}

func (c *client) objectAt(path ast.Path) map[string]any {
	at := c.data
	for _, step := range path {
		if list, ok := at.([]any); ok {
			at = list[step.(ast.PathIndex)]
		} else if object, ok := at.(map[string]any); ok {
			at = object[string(step.(ast.PathName))]
		}
	}
	object, ok := at.(map[string]any)
	if !ok {
		c.t.Errorf("the client has no object at %s", path)
		return map[string]any{}
	}
	return object
}

func generateDeferredOperation(seed uint64, e *Engine, keys string) (g *generator, query string, variables map[string]any) {
	g = newFixtureGenerator(seed, e)
	g.defers = 3
	for _, name := range slices.Sorted(maps.Keys(g.arguments)) {
		if strings.HasSuffix(name, ".key") { // Few keys, so that fragments overlap.
			g.arguments[name] = []string{pick(g, strings.Fields(keys)...), pick(g, strings.Fields(keys)...)}
		}
	}
	query, variables = g.generateOperation(pick(g, ast.Query, ast.Query, ast.Query, ast.Mutation))
	return g, query, variables
}

// removeDefer keeps the errors' locations.
func removeDefer(query string) string {
	return deferDirective.ReplaceAllStringFunc(query, func(found string) string { return strings.Repeat(" ", len(found)) })
}

var errorLocations = regexp.MustCompile(`"locations":\[[^]]*]`)

func TestMergedPartsEqualTheSingleResponse(t *testing.T) {
	e := newFixtureEngine(highLimits)
	seen := map[string]int{}
	for seed := range uint64(400) {
		g, query, variables := generateDeferredOperation(seed, e, "0 1 2 3 4 10 11 12 13 6 7 8 9")
		ctx, s := newStore(seed, 1)
		plain := respond(ctx, plan(t, e, removeDefer(query), variables), s, 0)
		expected, p := receive(t, []Response{plain}), plan(t, e, query, variables)
		ctx, s = newStore(seed, 0.5)
		if whole := respond(ctx, p, s, 0); !cmp.Equal(receive(t, []Response{whole}).data, expected.data) {
			t.Fatalf("seed %d: whole, got %s, expected %s", seed, whole.Body, plain.Body)
		}

		for _, format := range []Format{Defer20220824, IncrementalV02} {
			ctx, s := newStore(seed, pick(g, 0, 0.5))
			parts := respondInParts(ctx, planInFormat(t, e, query, variables, format), s, pick(g, 0, 100, 1<<16))
			got := receive(t, parts)
			normalizeErrors := func(errs ...string) string {
				text := strings.Join(errs, "\n")
				if format == Defer20220824 { // A repeated field's error has the location of that fragment's own copy.
					return errorLocations.ReplaceAllString(text, "")
				}
				return text
			}
			expectedErrors, actualErrors := normalizeErrors(expected.errors...), normalizeErrors(got.errors...)
			for _, err := range got.errors {
				if !strings.Contains(expectedErrors, normalizeErrors(err)) {
					t.Errorf("the single response lacks the error %s", err)
				}
			}
			switch {
			case len(parts) == 1:
				seen["one part"]++
			case got.failed: // The single response has a null further up.
				seen["a failed fragment"]++
				continue
			default:
				seen[fmt.Sprint(min(len(parts), 3), " parts, errors ", len(got.errors) > 0)]++
			}
			// Deferred fields beneath a null are never sent, and so neither are their errors.
			if diff := cmp.Diff(expected.data, got.data); diff != "" || (len(expected.errors) == 0) != (len(got.errors) == 0) {
				t.Errorf("(-plain +merged):\n%s%v", diff, got.errors)
			}
			for _, err := range plain.Errors {
				if pathExists(expected.data, err.Path) && !strings.Contains(actualErrors, normalizeErrors(string(appendError(nil, err)))) {
					t.Errorf("no part has the error at %s", err.Path)
				}
			}
		}
		if t.Failed() {
			t.Fatalf("seed %d:\n%s\n%v", seed, query, variables)
		}
	}
	for _, kind := range []string{"one part", "a failed fragment", "2 parts, errors false", "3 parts, errors false", "3 parts, errors true"} {
		if seen[kind] < 5 {
			t.Errorf("the generator no longer covers %s: %v", kind, seen)
		}
	}
}

func TestLimitsHoldOverAllParts(t *testing.T) {
	e := newFixtureEngine(highLimits)
	checked := 0
	for seed := range uint64(300) {
		g, query, variables := generateDeferredOperation(seed, e, "1 2 3 10 11")
		p := planInFormat(t, e, query, variables, pick(g, Defer20220824, IncrementalV02))
		run := func(fields, bytes int) []Response {
			p.limits = &Limits{Fields: fields, Bytes: bytes}
			ctx, s := newStore(seed, 0)
			return respondInParts(ctx, p, s, pick(g, 0, 1<<16))
		}
		parts := run(highLimits.Fields, highLimits.Bytes)
		all := receive(t, parts)
		if len(parts) < 2 || len(all.errors) > 0 || strings.Contains(query, "__type(") {
			continue
		}
		checked++
		fields, bytes := all.fieldCount, len(strings.Join(getBodies(parts), ""))
		for _, less := range [][2]int{{0, 0}, {1, 0}, {0, 1}, {0, 1 + g.IntN(bytes)}} {
			got := receive(t, run(fields-less[0], bytes-less[1]))
			if rejected := len(got.errors) == 1 && strings.Contains(got.errors[0], string(graph.CodeTooCostly)); rejected != (less != [2]int{}) {
				t.Fatalf("seed %d: with limits %v below %s, the errors are %v", seed, less, getBodies(parts), got.errors)
			}
		}
	}
	if checked < 10 {
		t.Errorf("only %d clean responses in parts", checked)
	}
}

func TestFragmentsThatMultiplyByDeferringAreRefused(t *testing.T) {
	query := "{ ...F0 } fragment F12 on Query { box(key: 1) { size } }"
	for i := range 12 {
		query += fmt.Sprintf(" fragment F%d on Query {%s }", i, strings.Repeat(fmt.Sprintf(" ...F%d @defer", i+1), 10))
	}
	limits := highLimits
	limits.Selections = 1000
	for _, format := range []Format{Defer20220824, IncrementalV02} {
		if _, errs := tryPlanInFormat(newFixtureEngine(limits), query, nil, format); len(errs) != 1 || errs[0].Extensions.Code != graph.CodeTooCostly {
			t.Errorf("format %d: got %v", format, errs)
		}
	}
}
