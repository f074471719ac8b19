package gatewaytest

import (
	"bytes"
	"context"
	"encoding/json"
	"maps"
	"net/http"
	"net/url"

	"switchboard/upstream/simulator"
)

// Credentials holds a caller's credential for each provider. An empty one is not sent.
type Credentials struct{ Reason, TurnZero string }

// NewCaller returns the simulator's credentials, for both providers, of the caller with this name.
func NewCaller(name string) Credentials {
	return Credentials{Reason: simulator.ReasonKey(name), TurnZero: simulator.TurnZeroToken(name)}
}

// Header returns the credentials as request headers.
func (c Credentials) Header() http.Header {
	header := http.Header{}
	if c.Reason != "" {
		header.Set("Authorization", "Bearer "+c.Reason)
	}
	if c.TurnZero != "" {
		header.Set("X-TurnZero-Authorization", "Bearer "+c.TurnZero)
	}
	return header
}

// Object is a JSON object, such as an operation's variables.
type Object = map[string]any

// Request is a GraphQL request.
type Request struct {
	Query         string `json:"query,omitempty"`
	DocumentID    string `json:"documentId,omitempty"`
	RelayID       string `json:"doc_id,omitempty"`
	OperationName string `json:"operationName,omitempty"`
	Variables     Object `json:"variables,omitempty"`
	Extensions    Object `json:"extensions,omitempty"`

	Batch       []Request   `json:"-"` // if set, sent instead of the fields above
	Credentials Credentials `json:"-"`
	Get         bool        `json:"-"` // sends GET instead of POST
	Header      http.Header `json:"-"` // replaces headers of the same name
}

// NewRequest returns the HTTP request that Do would send for r.
func (p *Process) NewRequest(ctx context.Context, r Request) (*http.Request, error) {
	body, err := json.Marshal(r)
	if r.Batch != nil {
		body, err = json.Marshal(r.Batch)
	}
	if err != nil {
		return nil, err
	}
	method, address, header := http.MethodPost, p.URL+"/graphql", r.Credentials.Header()
	if r.Get {
		query, err := encodeQueryString(body)
		if err != nil {
			return nil, err
		}
		method, address, body = http.MethodGet, address+"?"+query, nil
	} else {
		header.Set("Content-Type", "application/json")
	}
	maps.Copy(header, r.Header)
	request, err := http.NewRequestWithContext(ctx, method, address, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	request.Header = header
	return request, nil
}

// encodeQueryString converts a POST body to GET parameters. Strings are unquoted, and objects stay JSON.
func encodeQueryString(body []byte) (string, error) {
	var members map[string]json.RawMessage
	if err := json.Unmarshal(body, &members); err != nil {
		return "", err
	}
	parameters := url.Values{}
	for name, value := range members {
		var text string
		if json.Unmarshal(value, &text) != nil {
			text = string(value)
		}
		parameters.Set(name, text)
	}
	return parameters.Encode(), nil
}

// Do sends a GraphQL request. It returns no error for an HTTP error status or for GraphQL errors.
func (p *Process) Do(ctx context.Context, r Request) (*Response, error) {
	request, err := p.NewRequest(ctx, r)
	if err != nil {
		return nil, err
	}
	return p.RoundTrip(request)
}

// Fetch gets any URL, such as p.URL+"/readyz".
func (p *Process) Fetch(ctx context.Context, address string) (*Response, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, address, nil)
	if err != nil {
		return nil, err
	}
	return p.RoundTrip(request)
}

// RoundTrip sends any HTTP request and reads the entire response.
func (p *Process) RoundTrip(request *http.Request) (*Response, error) {
	response, err := p.Client.Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	return readResponse(response)
}

// openStream sends r, and leaves the response body open until ctx ends.
func (p *Process) openStream(ctx context.Context, r Request, accept string) (*http.Response, error) {
	request, err := p.NewRequest(ctx, r)
	if err != nil {
		return nil, err
	}
	request.Header.Set("Accept", accept)
	response, err := p.Client.Do(request)
	if err == nil {
		context.AfterFunc(ctx, func() { response.Body.Close() })
	}
	return response, err
}
