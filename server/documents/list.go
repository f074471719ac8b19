// Package documents reads stored documents: the operations in Apollo's and Relay's manifests.
//
// A request identifies a document by its id, its SHA-256 or its text. The gateway always executes the manifest's
// document, with any client-only syntax removed. A List is immutable, so the package has no locks.
package documents

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/cespare/xxhash/v2"
	"github.com/vektah/gqlparser/v2/ast"
	"github.com/vektah/gqlparser/v2/lexer"

	"switchboard/engine"
	"switchboard/server/reload"
)

// List is an immutable set of stored documents. A nil List has no documents and allows any other.
type List struct {
	exclusive   bool
	fingerprint uint64
	byID        map[string]string
	byHash      map[string]string
	byTokens    map[[sha256.Size]byte]string
	manifests   map[string]*manifest // by path; the fallback for the next Read
}

// Store holds the active List of --documents. A nil Store has a nil List.
type Store = reload.Active[*List]

// Reader builds Lists from manifest files.
type Reader struct {
	ReadFile func(path string) ([]byte, error)
	// Check returns the error with which the gateway would reject document.
	Check func(document string) error
	// Previous is the List that a reload replaces, or nil.
	Previous *List
}

// Read merges the manifests at paths into a List. If exclusive is true, the List allows no other document.
//
// Read is lenient, so that an error cannot delay the removal of an operation: it returns the first error together with
// the List. An operation that fails Check stays listed, and fails when it is sent. A file that is unreadable or is not
// JSON keeps its entries from r.Previous. The List is nil only if r.Previous has none for that file.
func (r Reader) Read(exclusive bool, paths ...string) (_ *List, firstErr error) {
	l := &List{exclusive: exclusive, byID: map[string]string{}, byHash: map[string]string{}, byTokens: map[[sha256.Size]byte]string{}, manifests: map[string]*manifest{}}
	r.Previous = cmp.Or(r.Previous, &List{})
	fingerprint := xxhash.New()
	fmt.Fprint(fingerprint, exclusive)
	for _, path := range paths {
		m, err := r.readManifest(path)
		firstErr = cmp.Or(firstErr, err)
		if m = cmp.Or(m, r.Previous.manifests[path]); m == nil {
			return nil, firstErr
		}
		l.manifests[path] = m
		for _, e := range m.entries {
			if err := r.addEntry(l, e); err != nil && firstErr == nil {
				firstErr = m.newErrorAt(e.offset, "%s %v", e.describe(), err)
			}
			fmt.Fprint(fingerprint, len(e.ID), e.ID, len(e.Body), e.Body)
		}
	}
	l.fingerprint = fingerprint.Sum64()
	return l, firstErr
}

// addEntry lists e even if it returns an error. An id with two different documents keeps the one that it had in r.Previous, or else the first.
func (r Reader) addEntry(l *List, e entry) error {
	document, err := makeExecutable(e.Body, r.Check)
	if err != nil {
		err = fmt.Errorf("cannot be run: %w", err)
	}
	earlier, isDuplicate := l.byID[e.ID]
	if isDuplicate && earlier != document {
		err = cmp.Or(err, errDuplicateID)
	}
	if document == "" {
		return err
	}
	if !isDuplicate || r.Previous.byID[e.ID] == document {
		l.byID[e.ID] = document
	}
	hash := sha256.Sum256([]byte(e.Body))
	l.byHash[hex.EncodeToString(hash[:])] = document
	if l.exclusive {
		for _, text := range slices.Compact([]string{e.Body, document}) {
			if digest, ok := digestTokens(text); ok {
				l.byTokens[digest] = document
			}
		}
	}
	return err
}

// makeExecutable returns body if it passes check, and otherwise the result of removeClientSyntax, which may be empty.
func makeExecutable(body string, check func(string) error) (string, error) {
	bodyErr := check(body)
	if bodyErr == nil {
		return body, nil
	}
	document, err := removeClientSyntax(body)
	switch {
	case err != nil:
		return body, bodyErr
	case document == "":
		return "", nil
	}
	return document, check(document)
}

// IsExclusive reports whether documents that are not in the list are rejected.
func (l *List) IsExclusive() bool { return l != nil && l.exclusive }

// Fingerprint returns a hash of the list's entries and exclusivity, for use in cache keys.
func (l *List) Fingerprint() uint64 {
	if l == nil {
		return 0
	}
	return l.fingerprint
}

// LookupID finds a document by its id in the manifest, or by its SHA-256 in hex, with or without "sha256:".
func (l *List) LookupID(id string) (document string, ok bool) {
	if l == nil {
		return "", false
	}
	if document, ok = l.byID[id]; !ok {
		document, ok = l.byHash[strings.TrimPrefix(strings.ToLower(id), "sha256:")]
	}
	return document, ok
}

// LookupText returns the document to execute for a request that sent text. An exclusive list returns its own document with the same tokens.
func (l *List) LookupText(text string) (document string, ok bool) {
	if !l.IsExclusive() {
		return text, true
	}
	if digest, lexed := digestTokens(text); lexed {
		document, ok = l.byTokens[digest]
	}
	return document, ok
}

// NewCheck returns a Reader.Check that validates a document against the schema and limits of e.
func NewCheck(e *engine.Engine) func(document string) error {
	return func(document string) error {
		if _, errs := e.Parse(context.Background(), document); errs != nil {
			return errors.New(errs[0].Message)
		}
		return nil
	}
}

// digestTokens returns a hash that ignores whitespace, commas, comments and the order of definitions, because each
// client formats documents differently and Apollo's manifests sort fragments. ok is false if document is malformed.
// It only lexes, so that text from an unauthorized caller costs one pass and no syntax tree.
func digestTokens(document string) (digest [sha256.Size]byte, ok bool) {
	var definitions [][]byte
	var current []byte
	tokens := lexer.New(&ast.Source{Input: document})
	for depth := 0; ; {
		token, err := tokens.ReadToken()
		switch {
		case err != nil:
			return digest, false
		case token.Kind == lexer.Comment:
			continue
		case token.Kind == lexer.EOF:
			slices.SortFunc(definitions, bytes.Compare)
			return sha256.Sum256(bytes.Join(definitions, nil)), len(current) == 0
		case token.Kind == lexer.BraceL, token.Kind == lexer.ParenL:
			depth++
		case token.Kind == lexer.BraceR, token.Kind == lexer.ParenR:
			depth--
		}
		current = append(binary.AppendUvarint(append(current, byte(token.Kind)), uint64(len(token.Value))), token.Value...)
		if depth == 0 && token.Kind == lexer.BraceR {
			definitions, current = append(definitions, current), nil
		}
	}
}
