package documents

import (
	"bytes"
	"cmp"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"io"
	"maps"
	"regexp"
	"slices"

	"switchboard/internal/bom"
)

const (
	apolloFormat    = "apollo-persisted-query-manifest"
	expectedFormats = `expected Apollo's {"format": "` + apolloFormat + `", ...} or Relay's {"ID": "DOCUMENT", ...}`
)

var errDuplicateID = errors.New("has the id of an earlier, different document")

// manifest is one file, in Apollo's format or in Relay's, which GraphQL Code Generator writes too.
type manifest struct {
	path    string
	text    []byte
	entries []entry // the well-formed ones, in file order
}

// entry is one document of a manifest.
type entry struct {
	ID     string `json:"id"`
	Body   string `json:"body"`
	offset int64
}

var operationNamePattern = regexp.MustCompile(`(?m)(?:^|})\s*(?:query|mutation|subscription)\s+(\w+)`)

// describe identifies the entry in an error message. Relay's manifests have the operation's name only in its text.
func (e *entry) describe() string {
	if name := operationNamePattern.FindStringSubmatch(e.Body); name != nil {
		return fmt.Sprintf("the operation %s (id %.80q)", name[1], e.ID)
	}
	return fmt.Sprintf("the operation with the id %.80q", e.ID)
}

// positionedValue is a JSON value with its byte offset in the file.
type positionedValue struct {
	value  jsontext.Value
	offset int64
}

func (v *positionedValue) UnmarshalJSONFrom(decoder *jsontext.Decoder) error {
	value, err := decoder.ReadValue()
	v.value, v.offset = value.Clone(), decoder.InputOffset()-int64(len(value))
	return err
}

// readManifest returns nil if the file is unreadable or is not JSON. With any other error, it returns the well-formed entries.
func (r Reader) readManifest(path string) (*manifest, error) {
	text, err := r.ReadFile(path)
	if err != nil {
		return nil, err
	}
	m := &manifest{path: path, text: bom.Decode(text)}
	var members map[string]positionedValue
	err = json.Unmarshal(m.text, &members)
	if errors.Is(err, io.ErrUnexpectedEOF) {
		return nil, m.newErrorAt(int64(len(m.text)), "the JSON is empty or truncated")
	}
	var syntaxErr error
	if syntax, ok := errors.AsType[*jsontext.SyntacticError](err); ok {
		syntaxErr = m.newErrorAt(syntax.ByteOffset, "not valid JSON: %v", syntax.Err)
		// A duplicate name is an error, but the entries can still be read.
		if err = json.Unmarshal(m.text, &members, allowDuplicates); err != nil {
			return nil, syntaxErr
		}
	}
	switch {
	case err != nil || members == nil:
		return m, m.newErrorAt(0, "not a manifest; %s", expectedFormats)
	case members["operations"].value.Kind() == '[':
		return m, cmp.Or(syntaxErr, m.parseApolloEntries())
	}
	return m, cmp.Or(syntaxErr, m.parseRelayEntries(members))
}

var allowDuplicates = jsontext.AllowDuplicateNames(true)

func (m *manifest) parseApolloEntries() (firstErr error) {
	var file struct {
		Format     positionedValue   `json:"format"`
		Version    positionedValue   `json:"version"`
		Operations []positionedValue `json:"operations"`
	}
	err := json.Unmarshal(m.text, &file, allowDuplicates)
	if err != nil || string(file.Format.value) != `"`+apolloFormat+`"` || string(file.Version.value) != "1" {
		firstErr = m.newErrorAt(0, `a manifest with "operations" needs "format": %q and "version": 1`, apolloFormat)
	}
	for _, operation := range file.Operations {
		e := entry{offset: operation.offset}
		if json.Unmarshal(operation.value, &e) == nil && e.ID != "" && e.Body != "" {
			m.entries = append(m.entries, e)
		} else if firstErr == nil {
			firstErr = m.newErrorAt(e.offset, `an operation needs an "id" and a "body", both strings`)
		}
	}
	return firstErr
}

func (m *manifest) parseRelayEntries(members map[string]positionedValue) (firstErr error) {
	compareOffsets := func(a, b string) int { return cmp.Compare(members[a].offset, members[b].offset) }
	for _, id := range slices.SortedFunc(maps.Keys(members), compareOffsets) {
		e := entry{ID: id, offset: members[id].offset}
		if json.Unmarshal(members[id].value, &e.Body) == nil && e.ID != "" && e.Body != "" {
			m.entries = append(m.entries, e)
		} else if firstErr == nil {
			firstErr = m.newErrorAt(e.offset, "not an id with a document's text; %s", expectedFormats)
		}
	}
	return firstErr
}

func (m *manifest) newErrorAt(offset int64, format string, args ...any) error {
	line := 1 + bytes.Count(m.text[:offset], []byte("\n"))
	return fmt.Errorf("%s:%d: %s", m.path, line, fmt.Sprintf(format, args...))
}
