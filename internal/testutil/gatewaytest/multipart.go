package gatewaytest

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"io"
	"mime"
	"mime/multipart"
	"net/http"
)

// The Accept headers with which Apollo Client requests a multipart response.
const (
	AcceptDefer        = "multipart/mixed;deferSpec=20220824,application/json"
	AcceptIncremental  = "multipart/mixed;incrementalSpec=v0.2,application/json"
	AcceptSubscription = "multipart/mixed;boundary=graphql;subscriptionSpec=1.0,application/json"
)

// MultipartStream reads a multipart response.
type MultipartStream struct {
	Header http.Header
	reader *multipart.Reader
}

// NotMultipartError holds a response that was expected to be multipart and was not.
type NotMultipartError struct{ *Response }

func (e NotMultipartError) Error() string { return "expected a multipart response, got " + e.String() }

// OpenMultipart sends r, and requires a multipart response. The stream stays open until ctx ends.
func (p *Process) OpenMultipart(ctx context.Context, r Request, accept string) (*MultipartStream, error) {
	response, err := p.openStream(ctx, r, accept) //nolint:bodyclose // closed with the context
	if err != nil {
		return nil, err
	}
	mediaType, parameters, _ := mime.ParseMediaType(response.Header.Get("Content-Type"))
	if mediaType != "multipart/mixed" {
		complete, err := readResponse(response)
		return nil, cmp.Or[error](err, NotMultipartError{complete})
	}
	body, err := Decompress(response.Header, response.Body)
	if err != nil {
		return nil, err
	}
	return &MultipartStream{response.Header, multipart.NewReader(body, parameters["boundary"])}, nil
}

// Next waits for a part. It returns io.EOF after the last one.
func (p *MultipartStream) Next() ([]byte, error) {
	part, err := p.reader.NextPart()
	if err != nil {
		return nil, err
	}
	return io.ReadAll(part)
}

// NextEvent is Next for a subscription in Apollo's protocol. It skips heartbeats, and returns the part's payload.
func (p *MultipartStream) NextEvent() ([]byte, error) {
	part, err := p.Next()
	for err == nil && string(part) == "{}" {
		part, err = p.Next()
	}
	if err != nil {
		return nil, err
	}
	event, opened := bytes.CutPrefix(part, []byte(`{"payload":`))
	event, closed := bytes.CutSuffix(event, []byte("}"))
	if !opened || !closed {
		return nil, fmt.Errorf("expected an event, got %.300s", part)
	}
	return event, nil
}
