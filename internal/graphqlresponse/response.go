// Package graphqlresponse reads the gateway's responses as a client does, and repeats a query until its surveys are complete.
//
// It starts no goroutines and has no locks.
package graphqlresponse

import (
	"bytes"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"time"

	"switchboard/graph"
)

// Response is a GraphQL response, or one event of a subscription.
type Response struct {
	Body   []byte         `json:"-"`
	Data   jsontext.Value `json:"data"`
	Errors []Error        `json:"errors"`

	Extensions struct {
		Stale bool `json:"stale"`
	} `json:"extensions"`
}

// Error is an element of a response's `errors`.
type Error struct {
	Message    string `json:"message"`
	Extensions struct {
		Code       graph.Code `json:"code"`
		RetryAfter int        `json:"retryAfter"`
		graph.Progress
	} `json:"extensions"`
}

// LenientSyntax accepts duplicate names and invalid UTF-8, which provider JSON that the gateway passes through may have.
var LenientSyntax = json.JoinOptions(jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true))

// Parse returns a Response that references body. ok is false if body is not a GraphQL response.
func Parse(body []byte) (response *Response, ok bool) {
	response = &Response{Body: bytes.TrimSpace(body)}
	err := json.Unmarshal(body, response, LenientSyntax)
	return response, err == nil && (response.Data.Kind() == '{' || len(response.Errors) > 0)
}

// GetRetryAfter reports whether the response has TOO_MANY_REQUESTS or OVERLOADED, and returns that error's retryAfter.
func (r *Response) GetRetryAfter() (retryAfter time.Duration, isThrottled bool) {
	for _, e := range r.Errors {
		if code := e.Extensions.Code; code == graph.CodeTooManyRequests || code == graph.CodeOverloaded {
			return time.Duration(e.Extensions.RetryAfter) * time.Second, true
		}
	}
	return 0, false
}
