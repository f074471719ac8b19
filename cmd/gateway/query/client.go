// Package query implements `gateway query`: it sends an operation to a gateway over HTTP and prints the response.
//
// It repeats a query until its surveys are complete, and reconnects a subscription, which for `events` resumes after the
// last event. It starts no goroutines and has no locks.
package query

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"io"
	"maps"
	"mime"
	"net/http"
	"time"

	"github.com/vektah/gqlparser/v2/ast"

	"switchboard/graph"
	"switchboard/internal/graphqlresponse"
	"switchboard/internal/wait"
)

// Client sends operations to one gateway.
type Client struct {
	URL       string
	Header    http.Header // the credentials
	Transport http.RoundTripper
	// IdleTimeout limits how long a survey may make no progress, and how long a subscription may be disconnected.
	IdleTimeout time.Duration

	Out      io.Writer
	Indent   bool      // if false, each response is one line
	Progress io.Writer // a terminal, or io.Discard
	Log      io.Writer // gets a line for stale data and for each reconnection

	FailOnStale bool // Run returns ErrStale after it prints a stale response.
}

// ErrStale means that a response has `extensions.stale`.
var ErrStale = errors.New("the response has stale data, because a provider is failing, throttling or slow")

// ResponseError is a GraphQL response with errors. Any other error from Run, except ErrStale, means that no such response was received or printed.
type ResponseError struct{ errors []graphqlresponse.Error }

func (e *ResponseError) Error() string {
	first := e.errors[0]
	if len(e.errors) == 1 {
		return fmt.Sprintf("%s: %s", first.Extensions.Code, first.Message)
	}
	return fmt.Sprintf("%d errors; the first is %s: %s", len(e.errors), first.Extensions.Code, first.Message)
}

// IsTooCostly reports whether the first error is TOO_COSTLY.
func (e *ResponseError) IsTooCostly() bool {
	return e.errors[0].Extensions.Code == graph.CodeTooCostly
}

// Run prints the operation's response. For a subscription, it prints each event until the stream ends or ctx is canceled.
func (c *Client) Run(ctx context.Context, o *Operation) error {
	if o.definition.Operation == ast.Subscription {
		return c.runSubscription(ctx, o)
	}
	last, err := c.sendOperation(ctx, o)
	if err != nil {
		return err
	}
	if o.definition.Operation == ast.Query { // Repeating the refresh mutation would invalidate the survey's results so far.
		last = c.completeSurveys(ctx, o, last)
	}
	if err := c.printResponse(last); err != nil {
		return err
	}
	staleErr := c.reportStale(last)
	return cmp.Or(toError(last), staleErr)
}

// reportStale returns ErrStale for a stale response if c.FailOnStale is set, and otherwise logs it.
func (c *Client) reportStale(response *graphqlresponse.Response) error {
	if response.Extensions.Stale {
		if c.FailOnStale {
			return ErrStale
		}
		fmt.Fprintln(c.Log, "gateway: warning:", ErrStale)
	}
	return nil
}

// Fetch runs a query until its surveys are complete, and decodes its data into result. It waits out throttling for up to
// c.IdleTimeout. Unless the data is complete and fresh, it returns a ResponseError or ErrStale.
func (c *Client) Fetch(ctx context.Context, document string, variables map[string]any, result any) error {
	encoded, err := json.Marshal(variables)
	if err != nil {
		return err
	}
	o, err := NewOperation(document, "", string(encoded), nil)
	if err != nil {
		return err
	}
	for deadline := time.Now().Add(c.IdleTimeout); ; {
		response, err := c.sendOperation(ctx, o)
		if err != nil {
			return err
		}
		retryAfter, isThrottled := response.GetRetryAfter()
		if delay := max(retryAfter, graphqlresponse.PollInterval); isThrottled && delay < time.Until(deadline) && wait.Sleep(ctx, delay) {
			continue
		}
		switch response = c.completeSurveys(ctx, o, response); {
		case len(response.Errors) > 0:
			return toError(response)
		case response.Extensions.Stale:
			return ErrStale
		}
		return json.Unmarshal(response.Data, result, graphqlresponse.LenientSyntax)
	}
}

func (c *Client) sendOperation(ctx context.Context, o *Operation) (*graphqlresponse.Response, error) {
	body, err := o.encode()
	if err != nil {
		return nil, err
	}
	return c.Send(ctx, body)
}

// Send sends the GraphQL request in body once, and returns its response.
func (c *Client) Send(ctx context.Context, body []byte) (*graphqlresponse.Response, error) {
	response, err := c.sendPost(ctx, body, "application/graphql-response+json, application/json")
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	return c.readResponse(response)
}

func (c *Client) sendPost(ctx context.Context, body []byte, accept string) (*http.Response, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, c.URL, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	maps.Copy(request.Header, c.Header)
	request.Header.Set("Content-Type", "application/json")
	request.Header.Set("Accept", accept)
	// A redirect could send the credentials to another host.
	client := http.Client{Transport: c.Transport, CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }}
	return client.Do(request)
}

func (c *Client) readResponse(response *http.Response) (*graphqlresponse.Response, error) {
	body, err := io.ReadAll(response.Body)
	if err != nil {
		return nil, fmt.Errorf("the response was truncated: %w", err)
	}
	if result, ok := graphqlresponse.Parse(body); ok {
		return result, nil
	}
	description := fmt.Sprintf("%s, of type %q", response.Status, getMediaType(response))
	if location := response.Header.Get("Location"); location != "" {
		description = fmt.Sprintf("a redirect to %q", location)
	}
	return nil, fmt.Errorf("%s returned %s, which is not a GraphQL response; check --url", response.Request.URL.Redacted(), description)
}

func getMediaType(response *http.Response) string {
	mediaType, _, _ := mime.ParseMediaType(response.Header.Get("Content-Type"))
	return mediaType
}

func (c *Client) printResponse(result *graphqlresponse.Response) error {
	text := jsontext.Value(result.Body).Clone()
	if c.Indent {
		_ = text.Indent(jsontext.WithIndent("  "))
	} else {
		_ = text.Compact()
	}
	_, err := c.Out.Write(append(text, '\n'))
	return err
}

// toError returns nil if response has no errors.
func toError(response *graphqlresponse.Response) error {
	if len(response.Errors) == 0 {
		return nil
	}
	return &ResponseError{response.Errors}
}
