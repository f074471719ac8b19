package gatewaytest

import (
	"bufio"
	"bytes"
	"context"
	"fmt"
	"net/http"
	"strings"
)

const eventStream = "text/event-stream"

// EventStream reads a server-sent event response.
type EventStream struct{ Body *bufio.Reader }

// OpenEventStream sends r, and requires an event stream in response. The stream stays open until ctx ends.
func (p *Process) OpenEventStream(ctx context.Context, r Request) (*EventStream, error) {
	response, err := p.openStream(ctx, r, eventStream) //nolint:bodyclose // closed with the context
	if err != nil {
		return nil, err
	}
	if media := response.Header.Get("Content-Type"); response.StatusCode != http.StatusOK || !strings.HasPrefix(media, eventStream) {
		return nil, fmt.Errorf("expected an event stream, got HTTP %d %s", response.StatusCode, media)
	}
	return &EventStream{bufio.NewReaderSize(response.Body, 8<<10)}, nil
}

// Next waits for an event. It skips keep-alive comments.
func (e *EventStream) Next() (name string, data []byte, _ error) {
	for {
		line, err := e.Body.ReadBytes('\n')
		if err != nil {
			return "", nil, fmt.Errorf("the event stream ended: %w", err)
		}
		line = bytes.TrimRight(line, "\r\n")
		switch field, value, _ := bytes.Cut(line, []byte(":")); {
		case string(field) == "event":
			name = string(bytes.TrimSpace(value))
		case string(field) == "data":
			data = value
		case len(line) == 0 && name != "":
			return name, data, nil
		}
	}
}
