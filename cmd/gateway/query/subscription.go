package query

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"iter"
	"math"
	"slices"
	"time"

	"switchboard/graph"
	"switchboard/internal/graphqlresponse"
	"switchboard/internal/wait"
)

const (
	eventStreamType = "text/event-stream"
	reconnectDelay  = time.Second
)

var (
	errStreamTruncated = errors.New("the stream was truncated")
	errOutput          = errors.New("cannot print")
)

// subscription is the state of a subscription across reconnections.
type subscription struct {
	*Client
	operation *Operation
	last      *graphqlresponse.Response // nil until something is printed

	hasConnected   bool // a stream was opened at least once
	isReconnecting bool // a stream was lost, and no other has opened since
	isActive       bool // the latest stream had an event or, for `events`, which may have none, was open until it was lost

	resumer *eventResumer // nil except for `events`
	cursor  string        // where resumer continues; "" for the operation's own `after`
}

// runSubscription prints events until the gateway completes the stream or ctx is canceled. It then returns the last event's errors.
func (c *Client) runSubscription(ctx context.Context, o *Operation) error {
	s := &subscription{Client: c, operation: o, resumer: newEventResumer(o)}
	if s.resumer != nil {
		var err error
		if s.cursor, err = s.resumer.readInitialCursor(ctx, c); err != nil {
			return err
		}
	}
	for lastActiveAt := time.Now(); ; {
		retryAfter, err := s.readStream(ctx)
		if s.isActive {
			lastActiveAt, s.isActive = time.Now(), false
		}
		delay := max(reconnectDelay, retryAfter)
		if err != nil && ctx.Err() == nil {
			if !s.hasConnected || errors.Is(err, errOutput) || errors.Is(err, ErrStale) || time.Since(lastActiveAt)+delay > c.IdleTimeout {
				return err
			}
			// A draining replica aborts its streams, so that clients reconnect to another.
			if s.prepareReconnection(err); wait.Sleep(ctx, delay) {
				continue
			}
		}
		switch {
		case s.last != nil:
			return toError(s.last)
		case s.resumer != nil && s.hasConnected:
			return nil
		}
		return err
	}
}

// prepareReconnection logs the first failure of an outage, and moves an `events` subscription to its cursor.
func (s *subscription) prepareReconnection(cause error) {
	if !s.isReconnecting {
		fmt.Fprintf(s.Log, "gateway: reconnecting: %s\n", cause)
	}
	s.isReconnecting = true
	if s.cursor != "" {
		s.resumer.setCursor(s.cursor)
	}
}

func (s *subscription) logReconnection() {
	switch {
	case s.resumer == nil:
		fmt.Fprintln(s.Log, "gateway: reconnected; the next event has the current state, and omits the changes in between")
	case s.resumer.hasCursor:
		fmt.Fprintln(s.Log, "gateway: reconnected; resuming after the last event")
	default:
		fmt.Fprintln(s.Log, "gateway: reconnected without a cursor, so events in between may be missing")
	}
}

// readStream opens one stream and prints its events. It returns a nil error if the gateway ended the subscription.
func (s *subscription) readStream(ctx context.Context) (retryAfter time.Duration, _ error) {
	body, err := s.operation.encode()
	if err != nil {
		return 0, err
	}
	response, err := s.sendPost(ctx, body, eventStreamType)
	if err != nil {
		return 0, err
	}
	defer response.Body.Close()
	canRetry := s.hasConnected
	if getMediaType(response) != eventStreamType {
		errorResponse, err := s.readResponse(response)
		if err != nil {
			return 0, err
		}
		return s.printEvent(errorResponse, canRetry)
	}

	if s.isReconnecting {
		s.logReconnection()
	}
	s.hasConnected, s.isReconnecting = true, false
	for name, data := range scanEvents(response.Body) {
		result, ok := graphqlresponse.Parse(data)
		switch {
		case name == "complete" && s.last != nil:
			return 0, nil
		case ok:
			if retryAfter, err := s.printEvent(result, canRetry || s.last != nil); err != nil {
				return retryAfter, err
			}
		}
	}
	s.isActive = s.isActive || s.resumer != nil
	return 0, errStreamTruncated
}

// getRetryDelay returns the retryAfter of result, and whether result is throttled or has HISTORY_UNAVAILABLE.
func getRetryDelay(result *graphqlresponse.Response) (retryAfter time.Duration, isTemporary bool) {
	retryAfter, isThrottled := result.GetRetryAfter()
	isHistoryDown := slices.ContainsFunc(result.Errors, func(e graphqlresponse.Error) bool { return e.Extensions.Code == graph.CodeHistoryUnavailable })
	return retryAfter, isThrottled || isHistoryDown
}

// printEvent prints result. If canRetry is set, it instead returns a temporary error that has no data, and its retryAfter.
func (s *subscription) printEvent(result *graphqlresponse.Response, canRetry bool) (retryAfter time.Duration, _ error) {
	retryAfter, isTemporary := getRetryDelay(result)
	if canRetry && isTemporary && result.Data.Kind() != '{' {
		return retryAfter, toError(result)
	}
	if s.resumer != nil {
		s.cursor = cmp.Or(s.resumer.extractID(result), s.cursor)
	}
	wasStale := s.last != nil && s.last.Extensions.Stale
	s.last, s.isActive = result, true
	if err := s.printResponse(result); err != nil {
		return 0, fmt.Errorf("%w: %w", errOutput, err)
	}
	if wasStale {
		return 0, nil
	}
	return 0, s.reportStale(result)
}

// scanEvents yields the name and data of each complete server-sent event.
func scanEvents(stream io.Reader) iter.Seq2[string, []byte] {
	return func(yield func(string, []byte) bool) {
		lines := bufio.NewScanner(stream)
		lines.Buffer(nil, math.MaxInt) // The gateway's --max-response-size limits an event's size.
		var name string
		var data []byte
		for lines.Scan() {
			switch field, value, _ := bytes.Cut(lines.Bytes(), []byte(":")); {
			case string(field) == "event":
				name = string(bytes.TrimSpace(value))
			case string(field) == "data":
				data = append(append(data, value...), '\n')
			case len(lines.Bytes()) == 0 && name != "":
				if !yield(name, data) {
					return
				}
				name, data = "", nil
			}
		}
	}
}
