package documents_test

import (
	"crypto/sha256"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"unicode/utf16"

	"switchboard/engine"
	"switchboard/graph"
	"switchboard/resolvers"
	"switchboard/server/documents"
)

const (
	namedQuery     = `query Named($id: ID = "a b") { organization(id: $id) { ...Name } } fragment Name on Organization { name }`
	relayManifest  = "{\n\"a1\": \"{ __typename }\",\n\"B2\": NAMED\n}\n"
	apolloManifest = `{"format": "apollo-persisted-query-manifest", "version": 1, "operations": [
{"id": "a1", "name": "Plain", "type": "query", "body": "{ __typename }"},
{"id": "B2", "name": "Named", "type": "query", "body": NAMED}
]}`
)

var check = documents.NewCheck(engine.New(graph.Bind(&resolvers.Root{}), engine.Limits{Tokens: 1000, Depth: 5, Aliases: 100, Selections: 1000}))

func expandManifest(manifest string) string {
	quoted, _ := json.Marshal(namedQuery)
	return strings.Replace(manifest, "NAMED", string(quoted), 1)
}

// readManifests reads texts as manifests with the paths "0", "1" and so on.
func readManifests(exclusive bool, texts ...string) (*documents.List, error) {
	files, paths := map[string]string{}, []string{}
	for i, text := range texts {
		files[fmt.Sprint(i)], paths = text, append(paths, fmt.Sprint(i))
	}
	return documents.Reader{Check: check, ReadFile: func(path string) ([]byte, error) { return []byte(files[path]), nil }}.Read(exclusive, paths...)
}

func mustRead(t testing.TB, exclusive bool, texts ...string) *documents.List {
	t.Helper()
	list, err := readManifests(exclusive, texts...)
	if err != nil {
		t.Fatal(err)
	}
	return list
}

func TestBothFormatsInEveryEncoding(t *testing.T) {
	hash := fmt.Sprintf("%x", sha256.Sum256([]byte(namedQuery)))
	reference := mustRead(t, true, expandManifest(relayManifest)).Fingerprint()
	for _, text := range []string{expandManifest(relayManifest), expandManifest(apolloManifest)} {
		utf16Text, _ := binary.Append(nil, binary.LittleEndian, utf16.Encode([]rune("\uFEFF"+text)))
		for _, saved := range []string{text, "\uFEFF" + text, strings.ReplaceAll(text, "\n", " \r\n"), string(utf16Text)} {
			list := mustRead(t, true, saved)
			for id, expected := range map[string]string{"a1": "{ __typename }", "B2": namedQuery, hash: namedQuery, "sha256:" + strings.ToUpper(hash): namedQuery, "b2": "", "": ""} {
				if got, ok := list.LookupID(id); got != expected || ok != (expected != "") {
					t.Errorf("%q in %q: got %q", id, saved, got)
				}
			}
			if list.Fingerprint() != reference {
				t.Errorf("%q has another fingerprint", saved)
			}
		}
	}
	for _, other := range []*documents.List{nil, mustRead(t, false, expandManifest(relayManifest)), mustRead(t, true, "{}"), mustRead(t, true, strings.Replace(expandManifest(relayManifest), "a1", "a2", 1))} {
		if other.Fingerprint() == reference {
			t.Error("a different list has the same fingerprint")
		}
	}
}

func TestErrorsNameTheLineAndTheOperation(t *testing.T) {
	for _, c := range []struct{ manifest, old, new, expected string }{
		{relayManifest, "{ name }", "{ nam }", `1:3: the operation Named (id "B2") cannot be run: Cannot query field "nam"`},
		{apolloManifest, "{ name }", "{ name", `1:3: the operation Named (id "B2") cannot be run: Expected Name`},
		{relayManifest, "{ name }", "{ id @nonreactive nam }", `1:3: the operation Named (id "B2") cannot be run: Cannot query field "nam"`},
		{relayManifest, "{ name }", "{ name @unmaks }", `1:3: the operation Named (id "B2") cannot be run: Unknown directive "@unmaks"`},
		{relayManifest, "{ __typename }", "fragment F on Query { __typename }", `1:2: the operation with the id "a1" cannot be run: The document has no operation`},
		{relayManifest, "__typename", "nope", `1:2: the operation with the id "a1" cannot be run`},
		{relayManifest, `"B2"`, `"a1"`, "1:3: not valid JSON: duplicate"},
		{relayManifest, `"B2"`, `"first"`, `1:3: the operation Named (id "first") has the id of an earlier`},
		{relayManifest, `"{ __typename }"`, "null", "1:2: not an id with a document's text"},
		{relayManifest, `",`, `"`, "1:3: not valid JSON"},
		{relayManifest, "\n}\n", "", "1:3: the JSON is empty or truncated"},
		{apolloManifest, `"version": 1`, `"version": 2`, `1:1: a manifest with "operations" needs`},
		{apolloManifest, `"id": "B2",`, "", `1:3: an operation needs an "id"`},
		{"", "", "", "1:1: the JSON is empty"},
		{"[]", "", "", "1:1: not a manifest"},
		{"null", "", "", "1:1: not a manifest"},
	} {
		_, err := readManifests(false, `{"first": "{ __typename }"}`, strings.Replace(expandManifest(c.manifest), c.old, c.new, 1))
		if !strings.HasPrefix(fmt.Sprint(err), c.expected) {
			t.Errorf("got %v, expected %s", err, c.expected)
		}
	}
}

func TestClientSyntaxIsRemoved(t *testing.T) {
	for body, expected := range map[string]string{
		`query Sidebar`:                        `query Sidebar { __typename }`,
		`subscription query($id: ID = "é {}")`: "",
		`query Sidebar { isOpen @client }`:     `query Sidebar { __typename }`,
		`query Q { organization { ...F @unmask(mode: "migrate") name @nonreactive @_required } } fragment F on Organization { id }`: `query Q { organization { ...F name } } fragment F on Organization { id }`,
		`fragment A on Organization fragment B on Local { a } query Q($a: ID, $b: Local) { organization(id: $a) { ...A } }`:         `query Q($a: ID) { organization(id: $a) { ...A } } fragment A on Organization { __typename }`,
		`query Q($a: Int) { organization turnZero {} local(a: $a) @client { ...Undefined } }`:                                       `query Q { organization { __typename } turnZero { __typename } }`,
		`query Q($a: Boolean!) { ... on Query @skip(if: $a) ... on Query }`:                                                         `query Q($a: Boolean!) { ... on Query @skip(if: $a) { __typename } ... on Query { __typename } }`,
	} {
		manifest, _ := json.Marshal(map[string]string{"id": body})
		list := mustRead(t, true, string(manifest))
		document, isListed := list.LookupID("id")
		byHash, _ := list.LookupID(fmt.Sprintf("%x", sha256.Sum256([]byte(body))))
		byText, _ := list.LookupText(expected)
		if isListed != (expected != "") || byHash != document || byText != document {
			t.Errorf("%s: got %q by id, %q by hash and %q by text, expected %q", body, document, byHash, byText, expected)
		}
	}
}

func TestInvalidManifestKeepsOnlyWhatItStillLists(t *testing.T) {
	const plain, clientOnly = `"{ __typename }"`, `"query Sidebar"`
	previous := mustRead(t, true, `{"kept": `+clientOnly+`, "removed": `+plain+`}`)
	expected, _ := previous.LookupID("kept")
	for name, manifest := range map[string]string{
		"invalid operation": `{"invalid": "{ nope }", "kept": ` + clientOnly + `}`,
		"syntax error":      `{"invalid": "{", "kept": ` + clientOnly + `}`,
		"null entry":        `{"invalid": null, "kept": ` + clientOnly + `}`,
		"duplicate name":    `{"kept": ` + clientOnly + `, "kept": ` + clientOnly + `}`,
		"no Apollo header":  `{"operations": [{"id": "invalid"}, {"id": "kept", "body": ` + clientOnly + `}]}`,
		"conflicting id":    `{"operations": [{"id": "kept", "body": ` + plain + `}, {"id": "kept", "body": ` + clientOnly + `}]}`,
	} {
		reader := documents.Reader{Check: check, Previous: previous, ReadFile: func(string) ([]byte, error) { return []byte(manifest), nil }}
		list, err := reader.Read(true, "0")
		kept, _ := list.LookupID("kept")
		if _, isListed := list.LookupID("removed"); err == nil || isListed || kept != expected {
			t.Errorf("%s: got error %v, removed listed %t and document %q, expected an error, false and %q", name, err, isListed, kept, expected)
		}
	}
}

func TestTruncatedManifestIsAnError(t *testing.T) {
	for _, text := range []string{expandManifest(relayManifest), expandManifest(apolloManifest)} {
		for end := range len(strings.TrimSpace(text)) {
			if _, err := readManifests(true, text[:end]); err == nil {
				t.Errorf("accepted %q", text[:end])
			}
		}
	}
}

func TestTextMatchesByItsTokens(t *testing.T) {
	list, rng := mustRead(t, true, expandManifest(relayManifest)), rand.New(rand.NewPCG(1, 2))
	definitions := [][]string{
		{"query", "Named", "(", "$", "id", ":", "ID", "=", `"a b"`, ")", "{", "organization", "(", "id", ":", "$", "id", ")", "{", "...", "Name", "}", "}"},
		{"fragment", "Name", "on", "Organization", "{", "name", "}"},
	}
	joinTokens := func(tokens []string) (text string) {
		for _, token := range tokens {
			text += token + []string{" ", "\r\n", ",", "\t", " # } slug\n"}[rng.IntN(5)]
		}
		return text
	}
	for range 300 {
		first := rng.IntN(2)
		tokens := slices.Concat(definitions[first], definitions[1-first])
		if got, ok := list.LookupText(joinTokens(tokens)); !ok || got != namedQuery {
			t.Fatalf("rejected %q", tokens)
		}
		index, other := rng.IntN(len(tokens)), []string{"slug", `"ab"`, "{ __typename }", `"`}[rng.IntN(4)]
		for _, changed := range [][]string{slices.Insert(slices.Clone(tokens), index+1, other), slices.Delete(slices.Clone(tokens), index, index+1)} {
			if _, ok := list.LookupText(joinTokens(changed)); ok {
				t.Fatalf("allowed %q", changed)
			}
		}
	}
	for _, permissive := range []*documents.List{nil, mustRead(t, false, expandManifest(relayManifest))} {
		if got, ok := permissive.LookupText("{ other }"); !ok || got != "{ other }" {
			t.Errorf("a non-exclusive list returned %q", got)
		}
	}
}

func BenchmarkRead(b *testing.B) {
	for _, size := range []int{1000, 10000} {
		manifest := map[string]string{}
		for i := range size {
			manifest[fmt.Sprint(i)] = strings.Replace(namedQuery, "Named", fmt.Sprint("Named", i), 1)
		}
		text, _ := json.Marshal(manifest)
		b.Run(fmt.Sprint(size), func(b *testing.B) {
			for b.Loop() {
				mustRead(b, true, string(text))
			}
		})
	}
}
