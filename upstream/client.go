package upstream

import (
	"cmp"
	"context"
	"errors"
	"io"
	"log/slog"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/cenkalti/backoff/v7"
	"golang.org/x/time/rate"

	"switchboard/internal/bom"
	"switchboard/internal/wait"
	"switchboard/telemetry"
	"switchboard/upstream/apierror"
	"switchboard/upstream/ratelimit"
	"switchboard/upstream/strictjson"
)

const (
	maxAttempts     = 3
	firstRetryDelay = 80 * time.Millisecond
	// After maxFailedRetries by any credentials, with no success since, the provider is down, and a call gets one attempt.
	// First attempts do not count, because one lost connection fails many of them at once.
	maxFailedRetries = 64
	// maxSmallBodyBytes applies unless Call.LargeResponse is set, since a credential may have dozens of small calls in
	// flight.
	maxSmallBodyBytes = 4 << 20
	// errorBodyTimeout bounds the read of an error's body. The status decides the result, so an endless body must not delay
	// it.
	errorBodyTimeout = 100 * time.Millisecond
)

// Options are common to the clients of all providers.
type Options struct {
	Timeout time.Duration // for one attempt
	MaxBody int64
	// NoRetry limits each call to one attempt, even after a 429.
	NoRetry   bool
	UserAgent string
	Metrics   *telemetry.Metrics
	// OnUnauthorized, if set, is called for each 401.
	OnUnauthorized func(provider, credential string)
	Transport      http.RoundTripper // nil for a connection pool of the client's own
}

// Client calls one provider.
type Client struct {
	name       string
	baseURL    string
	httpClient *http.Client
	options    Options

	transportLogLimiter rate.Sometimes
	failedRetryCount    atomic.Int64 // since the last success
}

// Call describes one request.
type Call struct {
	Name          string // the span's name; it must not contain a caller's text
	Path          string // escaped, with any query
	Body          string // JSON to POST; without it, the call is a GET
	RequiredScope string // reported for a 403 whose body names no scope
	LargeResponse bool   // the body is limited only by Options.MaxBody
	// Decode, if set, replaces the decoding of the body into the result of Do. The body may start with a byte order mark.
	// Callers may see its error, so that must not quote the body.
	Decode func(body io.Reader) error
}

func (c Call) method() string {
	if c.Body != "" {
		return http.MethodPost
	}
	return http.MethodGet
}

// NewClient returns a client for baseURL. name is the value of the label "provider" in its metrics.
func NewClient(name, baseURL string, options Options) (*Client, error) {
	base, err := url.Parse(strings.TrimSpace(baseURL))
	if err != nil || base.Scheme != "http" && base.Scheme != "https" || base.Hostname() == "" ||
		strings.Contains(baseURL, "@") || base.RawQuery != "" || base.ForceQuery || base.Fragment != "" {
		return nil, errors.New("expected an http:// or https:// address, with no user, query or fragment")
	}
	return &Client{
		name:                name,
		baseURL:             strings.TrimRight(base.String(), "/"),
		options:             options,
		transportLogLimiter: rate.Sometimes{Interval: transportLogInterval},
		httpClient: &http.Client{
			Transport:     cmp.Or[http.RoundTripper](options.Transport, newTransport()),
			CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
		},
	}, nil
}

// Do sends call with the credential of queued, and decodes the response into a T. It updates queued.SentAt and queued.Size.
//
// Canceling ctx abandons a call that is waiting for a token, but not one that has been sent: that has used quota, so its
// response is worth caching. The error is an *apierror.Error, ratelimit.ErrNoToken or ctx's.
func (c *Client) Do[T any](ctx context.Context, queued *ratelimit.QueuedRequest, call Call) (*T, error) {
	delays := backoff.NewExponentialBackOff()
	delays.InitialInterval = firstRetryDelay
	for failedAttempts := 0; ; {
		if err := queued.AcquireToken(ctx, failedAttempts > 0); err != nil {
			return nil, err
		}
		result := new(T)
		sentAt := time.Now()
		size, failure := c.sendAttempt(ctx, queued, call, result)
		failure = queued.RecordResult(sentAt, failure)
		if failure != nil && failure.Transient && failedAttempts > 0 {
			c.failedRetryCount.Add(1)
		}
		switch {
		case failure == nil:
			c.failedRetryCount.Store(0)
		case c.options.NoRetry:
		case failure.IsCooldown():
			continue // AcquireToken returns ErrNoToken for a fetch's first call, and otherwise waits for the end of the cooldown.
		case failure.Transient && failedAttempts+1 < maxAttempts && !queued.InOutage() && c.failedRetryCount.Load() < maxFailedRetries:
			failedAttempts++
			if wait.Sleep(ctx, delays.NextBackOff()) {
				continue
			}
		}
		queued.SentAt = cmp.Or(queued.SentAt, sentAt)
		queued.Size += size
		if failure != nil {
			return nil, failure
		}
		return result, nil
	}
}

// sendAttempt sends call once, decodes the response into result, and returns the size of its body.
func (c *Client) sendAttempt(ctx context.Context, queued *ratelimit.QueuedRequest, call Call, result any) (size int64, failure *apierror.Error) {
	ctx, timeout := withPausableTimeout(context.WithoutCancel(ctx), c.options.Timeout)
	defer timeout.cancel()
	ctx, span := c.startSpan(ctx, call)
	status, statusLabel := 0, "error"
	defer func() {
		if failure != nil && failure.TransportErr != nil {
			c.transportLogLimiter.Do(func() {
				slog.Warn("the connection to a provider failed", "provider", c.name, "error", failure.DescribeTransportErr())
			})
			if errors.Is(context.Cause(ctx), context.DeadlineExceeded) {
				failure = apierror.ErrTimeout
			}
		}
		endSpan(span, status, failure)
		c.options.Metrics.ProviderCalls.WithLabelValues(c.name, statusLabel).Inc()
	}()

	response, err := c.roundTrip(ctx, queued.Credential, call)
	if err != nil {
		return 0, newTransportError(err)
	}
	defer response.Body.Close()
	status, statusLabel = response.StatusCode, strconv.Itoa(response.StatusCode)
	if status != http.StatusOK {
		if status == http.StatusTooManyRequests {
			c.options.Metrics.Throttled.WithLabelValues(c.name).Inc()
		} else if status == http.StatusUnauthorized && c.options.OnUnauthorized != nil {
			c.options.OnUnauthorized(c.name, queued.Credential)
		}
		defer time.AfterFunc(errorBodyTimeout, timeout.cancel).Stop()
		failure = newStatusError(response, call)
		_, _ = io.CopyN(io.Discard, response.Body, maxErrorBodyBytes) // so that the connection is reused
		return 0, failure
	}

	body := &limitedBody{source: response.Body, limit: c.options.MaxBody, ctx: ctx, timeout: timeout, queued: queued, contentLength: response.ContentLength}
	if !call.LargeResponse {
		body.limit = min(body.limit, maxSmallBodyBytes)
	}
	if call.Decode != nil {
		err = call.Decode(body)
	} else {
		err = strictjson.Decode(bom.NewReader(body), result)
	}
	switch {
	case body.failure != nil:
		return 0, body.failure
	case err != nil:
		return 0, apierror.Invalidf("%v", err)
	}
	return body.size, nil
}

func (c *Client) roundTrip(ctx context.Context, credential string, call Call) (*http.Response, error) {
	request, err := http.NewRequestWithContext(ctx, call.method(), c.baseURL+call.Path, strings.NewReader(call.Body))
	if err != nil {
		return nil, err
	}
	request.Header.Set("Authorization", "Bearer "+credential)
	request.Header.Set("Accept", "application/json")
	request.Header.Set("User-Agent", c.options.UserAgent)
	if call.Body != "" {
		request.Header.Set("Content-Type", "application/json")
	}
	return c.httpClient.Do(request)
}
