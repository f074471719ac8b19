package pipeline

import (
	"bytes"
	"encoding/json"
	"encoding/json/jsontext"
	"errors"
	"io"
	"net/url"
	"strings"
	"unicode/utf8"

	"switchboard/engine"
	"switchboard/graph"
	"switchboard/internal/bom"
)

// Input is an unparsed GraphQL request. Prepare parses it only if no cache has its digest.
type Input struct {
	// Text is a JSON object, a JSON array of them (a batch), or a URL's query string if IsURLEncoded.
	Text         []byte
	IsURLEncoded bool
	// IsStreamed means that the transport will call Stream instead of Execute. Text then cannot be a batch.
	IsStreamed bool
	// PartFormat is the format of @defer that the client accepts. If it is 0, or Text is a batch, @defer is ignored.
	PartFormat engine.Format
	// Message, if not nil, is the message that contains Text. The request takes over its memory.
	Message *Message

	batch []Input // the items, if Text is a batch

	// IsRateCharged means that the envelope of this single operation has called ChargeRate for it.
	IsRateCharged bool
}

// splitBatch returns the items of input if it is a JSON array, and otherwise nil. It stops at the first item past maxItems.
func splitBatch(input Input, maxItems int) (items []Input, _ *RequestError) {
	text := bytes.TrimLeft(bom.Decode(input.Text), " \t\r\n")
	if input.IsURLEncoded || len(text) == 0 || text[0] != '[' {
		return nil, nil
	}
	if !IsUTF8(input.Text) {
		return nil, newEncodingError("The request")
	}
	// The planner validates each item, in the same way as a single request.
	decoder := jsontext.NewDecoder(bytes.NewBuffer(text), jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true))
	_, err := decoder.ReadToken()
	for err == nil && decoder.PeekKind() != ']' {
		var item jsontext.Value
		if item, err = decoder.ReadValue(); err == nil && len(items) == maxItems {
			return nil, NewRequestError(CauseMalformed, graph.NewTooCostlyError(maxItems, "operations in a batch", "max-batch"))
		}
		end := int(decoder.InputOffset())
		items = append(items, Input{Text: text[end-len(item) : end]})
	}
	if err == nil {
		_, err = decoder.ReadToken()
	}
	if err != nil {
		return nil, NewMalformedError("The request is not valid JSON at byte offset %d.", int(decoder.InputOffset())+len(input.Text)-len(text))
	}
	if _, err := decoder.ReadToken(); !errors.Is(err, io.EOF) {
		return nil, NewMalformedError("The request has trailing data after its JSON array.")
	}
	if items == nil {
		return nil, NewMalformedError("The request's array has no operation.")
	}
	return items, nil
}

// params are the parameters of a parsed GraphQL request.
type params struct {
	Query         *string        `json:"query"`
	DocumentID    string         `json:"documentId"`
	RelayID       string         `json:"doc_id"`
	OperationName string         `json:"operationName"`
	Variables     map[string]any `json:"variables"`
	Extensions    struct {
		PersistedQuery *persistedRef `json:"persistedQuery"`
	} `json:"extensions"`
}

func parseParams(input Input) (p *params, err *RequestError) {
	if p = new(params); input.IsURLEncoded {
		err = p.decodeURLQuery(string(input.Text))
	} else {
		err = decodeJSON("The request", input.Text, p)
	}
	if hasID := p.Extensions.PersistedQuery != nil || p.DocumentID != "" || p.RelayID != ""; hasID && p.Query != nil && *p.Query == "" {
		p.Query = nil // A client that cannot omit `query` sends it empty.
	}
	return p, err
}

func (p *params) decodeURLQuery(rawQuery string) *RequestError {
	// Browsers do not escape a semicolon. It is not a separator, but ParseQuery rejects it.
	values, err := url.ParseQuery(strings.ReplaceAll(rawQuery, ";", "%3B"))
	if err != nil {
		return NewMalformedError("The URL's query is not properly percent-encoded.")
	}
	for _, name := range []string{"query", "operationName", "documentId", "doc_id"} {
		if !utf8.ValidString(values.Get(name)) {
			return newEncodingError("`" + name + "`")
		}
	}
	p.OperationName, p.DocumentID, p.RelayID = values.Get("operationName"), values.Get("documentId"), values.Get("doc_id")
	if values.Has("query") {
		p.Query = new(values.Get("query"))
	}
	for name, target := range map[string]any{"variables": &p.Variables, "extensions": &p.Extensions} {
		if text := values.Get(name); text != "" {
			if err := decodeJSON("`"+name+"`", []byte(text), target); err != nil {
				return err
			}
		}
	}
	return nil
}

// decodeJSON decodes one JSON object into target. subject names text in error messages. It rejects input that
// encoding/json would silently replace with U+FFFD, because a search for the replaced text would find nothing.
func decodeJSON(subject string, text []byte, target any) *RequestError {
	if !IsUTF8(text) {
		return newEncodingError(subject)
	}
	text = bom.Decode(text)
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.UseNumber()
	err := decoder.Decode(target)
	if typeError, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		if typeError.Field == "" {
			return NewMalformedError("%s must be one JSON object.", subject)
		}
		return NewMalformedError("`%s` cannot be a JSON %.20s.", typeError.Field, typeError.Value)
	}
	if err != nil {
		return NewMalformedError("%s is not valid JSON: %v.", subject, err)
	}
	if _, err := decoder.Token(); !errors.Is(err, io.EOF) {
		return NewMalformedError("%s has trailing data after its JSON object.", subject)
	}
	// At this point, jsontext can reject only an unpaired surrogate.
	if !jsontext.Value(text).IsValid(jsontext.AllowDuplicateNames(true)) {
		return NewMalformedError(`%s has an unpaired surrogate (\uD800 to \uDFFF), which UTF-8 cannot encode.`, subject)
	}
	return nil
}

// IsUTF8 reports whether JSON text is UTF-8. JSON contains a zero byte only if it is UTF-16 or UTF-32.
func IsUTF8(text []byte) bool { return utf8.Valid(text) && bytes.IndexByte(text, 0) < 0 }

func newEncodingError(subject string) *RequestError {
	return NewMalformedError("%s is not UTF-8. Encode it as UTF-8 and send it again.", subject)
}
