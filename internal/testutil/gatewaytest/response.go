package gatewaytest

import (
	"compress/gzip"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strings"
)

// Response is an HTTP response. If its body is JSON, Data, Errors and Extensions are set.
type Response struct {
	Status int         `json:"-"`
	Header http.Header `json:"-"`
	Body   []byte      `json:"-"` // decompressed
	Batch  []*Response `json:"-"` // if the body is an array

	Data       json.RawMessage `json:"data"`
	Errors     []Error         `json:"errors"`
	Extensions struct {
		Stale bool `json:"stale"`
	} `json:"extensions"`
}

// Error is a GraphQL error.
type Error struct {
	Message    string `json:"message"`
	Path       Path   `json:"path"`
	Extensions struct {
		Code          string          `json:"code"`
		Provider      string          `json:"provider"`
		RequiredScope string          `json:"requiredScope"`
		RetryAfter    int             `json:"retryAfter"`
		Limit         json.RawMessage `json:"limit"`
	} `json:"extensions"`
}

// Path is an error's path joined with dots, as in "organization.reasons.0.name".
type Path string

// UnmarshalJSON reads a list of names and indexes.
func (p *Path) UnmarshalJSON(data []byte) error {
	var segments []json.RawMessage
	if err := json.Unmarshal(data, &segments); err != nil {
		return err
	}
	names := make([]string, len(segments))
	for i, step := range segments {
		names[i] = strings.Trim(string(step), `"`)
	}
	*p = Path(strings.Join(names, "."))
	return nil
}

// Codes lists the errors' codes, in order.
func (r *Response) Codes() []string {
	var codes []string
	for _, e := range r.Errors {
		codes = append(codes, e.Extensions.Code)
	}
	return codes
}

// String returns the status and the start of the body, for a failure message.
func (r *Response) String() string { return fmt.Sprintf("HTTP %d %.2000s", r.Status, r.Body) }

// Decompress decodes body according to header's Content-Encoding.
func Decompress(header http.Header, body io.Reader) (io.Reader, error) {
	if header.Get("Content-Encoding") != "gzip" {
		return body, nil
	}
	return gzip.NewReader(body)
}

func readResponse(response *http.Response) (_ *Response, err error) {
	var body io.Reader = response.Body
	if response.StatusCode != http.StatusNotModified {
		if body, err = Decompress(response.Header, body); err != nil {
			return nil, err
		}
	}
	data, err := io.ReadAll(body)
	if err != nil {
		return nil, err
	}
	r := &Response{Status: response.StatusCode, Header: response.Header, Body: data}
	if len(data) > 0 && strings.Contains(r.Header.Get("Content-Type"), "json") {
		if err := r.decode(); err != nil {
			return nil, fmt.Errorf("%w in %s", err, r)
		}
	}
	return r, nil
}

func (r *Response) decode() error {
	if r.Body[0] != '[' {
		return json.Unmarshal(r.Body, r)
	}
	err := json.Unmarshal(r.Body, &r.Batch)
	for _, item := range r.Batch {
		item.Status, item.Header, item.Body = r.Status, r.Header, r.Body
	}
	return err
}
