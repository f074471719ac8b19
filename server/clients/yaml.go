package clients

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"slices"
	"strings"

	"go.yaml.in/yaml/v4"
)

// yamlFile collects the errors of one parse. It stores the first and counts all, so that callers need not check each read.
//
// No message quotes the file, since any value in it may be a secret that was pasted into the wrong field.
type yamlFile struct {
	path       string
	firstErr   error
	errorCount int
	malformed  bool // the text is not valid YAML
}

// isValid calls read, and reports whether it recorded no error.
func (f *yamlFile) isValid(read func()) bool {
	before := f.errorCount
	read()
	return f.errorCount == before
}

func (f *yamlFile) recordError(line int, format string, args ...any) {
	f.errorCount++
	if f.firstErr == nil {
		f.firstErr = fmt.Errorf("%s:%d: %s", f.path, max(line, 1), fmt.Sprintf(format, args...))
	}
}

func (f *yamlFile) parse(text []byte) node {
	root := node{file: f, label: "the file"}
	decoder := yaml.NewDecoder(bytes.NewReader(text))
	for {
		var next yaml.Node
		err := decoder.Decode(&next)
		switch {
		case errors.Is(err, io.EOF):
			return root
		case err != nil:
			f.recordSyntaxError(text, err)
			f.malformed = true
			return root
		case len(next.Content) == 0 || next.Content[0].ShortTag() == "!!null":
		case root.hasValue():
			f.recordError(next.Line, "a second YAML document begins here; merge the two")
		default:
			root = root.newChild(root.label, next.Content[0].Line, next.Content[0])
			root.isRoot = true
		}
	}
}

func (f *yamlFile) recordSyntaxError(text []byte, err error) {
	syntax, ok := errors.AsType[*yaml.LoadError](err)
	switch {
	case !ok:
		f.recordError(1, "not valid YAML")
	case syntax.Stage == yaml.ReaderStage:
		line := 1 + bytes.Count(text[:min(syntax.Mark.Index, len(text))], []byte("\n"))
		f.recordError(line, "not valid YAML: %s; save the file as UTF-8", syntax.Message)
	case strings.Contains(syntax.Message, "anchor"): // This message would quote the name.
		f.recordError(syntax.Mark.Line, "not valid YAML: an alias names no anchor; put a value that starts with * in quotes")
	case syntax.ContextMark.Line != 0 && syntax.ContextMark.Line != syntax.Mark.Line:
		f.recordError(syntax.Mark.Line, "not valid YAML: %s (%s that begins on line %d)", syntax.Message, syntax.ContextMsg, syntax.ContextMark.Line)
	default:
		f.recordError(syntax.Mark.Line, "not valid YAML: %s; look for a tab, a no-break space or a missing quote here or just above", syntax.Message)
	}
}

// node is a value in a yamlFile. For a missing field, value is nil and line is that of the parent.
type node struct {
	file   *yamlFile
	label  string // the node's name in error messages
	line   int
	value  *yaml.Node
	isRoot bool
}

func (n node) newChild(label string, line int, value *yaml.Node) node {
	if value != nil && value.Kind == yaml.AliasNode {
		value = value.Alias
	}
	return node{file: n.file, label: label, line: line, value: value}
}

// hasValue reports whether the field exists and is not null.
func (n node) hasValue() bool { return n.value != nil && n.value.ShortTag() != "!!null" }

// exists reports whether the field is in the file, even with a null value.
func (n node) exists() bool { return n.value != nil }

func (n node) recordError(format string, args ...any) {
	n.file.recordError(n.line, "%s %s", n.label, fmt.Sprintf(format, args...))
}

func (n node) expectKind(kind yaml.Kind, expected string) bool {
	switch {
	case !n.hasValue():
		n.recordError("is missing or empty; expected %s", expected)
	case n.value.Kind != kind:
		n.recordError("must be %s", expected)
	default:
		return true
	}
	return false
}

// readString returns a scalar's source text, so that 007 and 1.10 are not normalized as numbers.
func (n node) readString(expected string) string {
	if !n.expectKind(yaml.ScalarNode, expected) {
		return ""
	}
	text := strings.TrimSpace(n.value.Value)
	if text == "" {
		n.recordError("is empty; expected %s", expected)
	}
	return text
}

// readPath returns a path. A relative path is resolved against the directory of the YAML file.
func (n node) readPath() string {
	path := n.readString("a path")
	if filepath.IsAbs(path) {
		return path
	}
	return filepath.Join(filepath.Dir(n.file.path), path)
}

// recordReadError omits the path from the message, like all other text of the file.
func (n node) recordReadError(err error) {
	n.recordError("cannot be read: %v (a relative path is resolved against this file's directory)", errors.Unwrap(err))
}

func (n node) readBool() bool {
	text := strings.ToLower(n.readString("true or false"))
	if text != "true" && text != "false" {
		n.recordError("must be true or false")
	}
	return text == "true"
}

func (n node) readItems(label, expected string) (items []node) {
	if n.expectKind(yaml.SequenceNode, expected) {
		for _, item := range n.value.Content {
			items = append(items, n.newChild(label, item.Line, item))
		}
	}
	return items
}

// readOneOrMore reads a list, or a single value as a list of one.
func (n node) readOneOrMore() []node {
	if !n.hasValue() || n.value.Kind != yaml.SequenceNode || len(n.value.Content) == 0 {
		return []node{n}
	}
	return n.readItems("an entry of "+n.label, "a list")
}

type entry struct {
	name string
	node
}

// readEntries reads a mapping with arbitrary keys. It returns one entry for each distinct key.
func (n node) readEntries(label, expected string) (entries []entry) {
	if !n.expectKind(yaml.MappingNode, expected) {
		return nil
	}
	indexes := map[string]int{}
	for pair := range slices.Chunk(n.value.Content, 2) {
		key := n.newChild("this name", pair[0].Line, pair[0])
		name := key.readString("plain text")
		if key.value.ShortTag() == "!!merge" {
			n.file.recordError(key.line, "merge keys (<<) are not supported; write each field explicitly")
		}
		value := n.newChild(label, key.line, pair[1])
		if index, repeated := indexes[name]; repeated {
			first := &entries[index]
			key.recordError("is already set on line %d", first.line)
			first.value = n.mergeDuplicates(first.value, value.value)
			continue
		}
		indexes[name] = len(entries)
		entries = append(entries, entry{name, value})
	}
	return entries
}

// mergeDuplicates returns the value of a name that is repeated in n. Two top-level sections are concatenated, since each
// of their entries stands alone. Any other pair is ambiguous and becomes null, which grants nothing.
func (n node) mergeDuplicates(a, b *yaml.Node) *yaml.Node {
	if !n.isRoot || a.Kind != b.Kind || a.Kind == yaml.ScalarNode {
		return &yaml.Node{Kind: yaml.ScalarNode, Tag: "!!null"}
	}
	return &yaml.Node{Kind: a.Kind, Content: slices.Concat(a.Content, b.Content)}
}

// readFields reads a mapping whose keys must be in names. The result has a node for each name, even a missing one.
func (n node) readFields(names ...string) map[string]node {
	list := strings.Join(names, ", ")
	fields := map[string]node{}
	for _, name := range names {
		fields[name] = n.newChild(name, n.line, nil)
	}
	for _, field := range n.readEntries("", "a mapping with the fields "+list) {
		if !slices.Contains(names, field.name) {
			n.file.recordError(field.line, "unknown field; %s takes only %s", n.label, list)
		}
		field.label = field.name
		fields[field.name] = field.node
	}
	return fields
}
