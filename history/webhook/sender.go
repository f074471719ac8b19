package webhook

import (
	"bytes"
	"context"
	"crypto/rand"
	"crypto/tls"
	"encoding/json/jsontext"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strconv"
	"syscall"
	"time"

	standardwebhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"

	"switchboard/graph"
	"switchboard/history"
	"switchboard/upstream"
)

// requestTimeout bounds the time until the response's headers.
const requestTimeout = 15 * time.Second

// Sender sends messages. It is safe for concurrent use.
type Sender struct{ client http.Client }

// NewSender returns a Sender that follows no redirect.
func NewSender(transport http.RoundTripper) *Sender {
	return &Sender{http.Client{Transport: transport, CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }}}
}

// Result is the outcome of one request.
type Result struct {
	Status int   // 0 if there was no response
	Err    error // nil only for a 2xx. It is safe to log.

	retryAt time.Time // from Retry-After, or zero
}

// SendSample sends an example of a break, whose id begins with "test_". It ignores config.Kinds and config.Delay.
func (s *Sender) SendSample(ctx context.Context, config *Config) Result {
	now := time.Now().UTC().Truncate(time.Millisecond)
	return s.send(ctx, config, "test_"+rand.Text(), []history.Event{{
		Kind: graph.EventKindConnectionBroken, Provider: graph.ProviderReason, ObservedAt: now, PreviousObservedAt: now.Add(-30 * time.Second),
		SubjectKey: "test", SubjectName: "Sample from gateway webhook test", ServiceID: "test",
		Changes:         []history.FieldChange{{Field: "status", Before: jsontext.Value(`"CONNECTED"`), After: jsontext.Value(`"NEEDS_ATTENTION"`)}},
		AffectedReasons: []history.AffectedReason{{ReasonID: "test", Name: "Sample Reason", Own: true}},
	}})
}

// send posts one message. id is that of events[0].
func (s *Sender) send(ctx context.Context, config *Config, id string, events []history.Event) Result {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	request, err := newRequest(ctx, config, id, events)
	if err != nil {
		return Result{Err: err}
	}
	response, err := s.client.Do(request)
	if err != nil {
		return Result{Err: describeError(errors.Join(err, ctx.Err()))}
	}
	_ = response.Body.Close() // The body is not read, since it may be endless. net/http drains a short one.
	result := Result{Status: response.StatusCode, retryAt: upstream.ParseRetryAfter(response.Header, time.Now())}
	switch result.Status / 100 {
	case 2:
	case 3:
		result.Err = fmt.Errorf("the receiver returned %d, and redirects are not followed", result.Status)
	default:
		result.Err = fmt.Errorf("the receiver returned %d", result.Status)
	}
	return result
}

func newRequest(ctx context.Context, config *Config, id string, events []history.Event) (*http.Request, error) {
	var body []byte
	var err error
	if config.Format == Slack {
		body, err = encodeSlackMessage(config.Account, events)
	} else {
		body, err = encodeStandardMessage(config.Account, id, &events[0])
	}
	if err != nil {
		return nil, fmt.Errorf("cannot encode the message: %w", err)
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, config.URL, bytes.NewReader(body))
	if err != nil {
		return nil, errors.New("the URL is invalid")
	}
	now := time.Now()
	request.Header.Set("Content-Type", "application/json")
	request.Header.Set("User-Agent", "switchboard")
	request.Header.Set(standardwebhooks.HeaderWebhookID, id)
	request.Header.Set(standardwebhooks.HeaderWebhookTimestamp, strconv.FormatInt(now.Unix(), 10))
	if config.Secret == "" {
		return request, nil
	}
	signer, err := standardwebhooks.NewWebhook(config.Secret)
	if err != nil {
		return nil, errors.New("the secret is invalid")
	}
	signature, err := signer.Sign(id, now, body)
	request.Header.Set(standardwebhooks.HeaderWebhookSignature, signature)
	return request, err
}

// describeError replaces an error of net/http, which can quote the URL, its host, or a response that echoes them.
func describeError(err error) error {
	errno, isErrno := errors.AsType[syscall.Errno](err)
	switch {
	case errors.Is(err, context.DeadlineExceeded):
		return fmt.Errorf("the receiver did not respond within %s", requestTimeout)
	case errors.Is(err, context.Canceled):
		return errInterrupted
	case errors.As(err, new(*net.DNSError)):
		return errors.New("the host name could not be resolved")
	case errors.As(err, new(*tls.CertificateVerificationError)):
		return errors.New("the TLS certificate is untrusted, expired or for another host")
	case errors.Is(err, http.ErrSchemeMismatch):
		return errors.New("the URL is https://, but the receiver responded without TLS")
	case isErrno:
		return fmt.Errorf("the connection failed: %w", errno)
	case errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF):
		return errors.New("the connection closed before a response")
	}
	return errors.New("the connection failed, or the response was not valid HTTP")
}
