package main

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net/http"
	"time"

	"switchboard/internal/testutil/gatewaytest"
	"switchboard/upstream/simulator"
)

// workload returns the request that a caller repeats.
type workload func(caller string) gatewaytest.Request

// newWorkload returns a workload that sends request with each caller's Reason key.
func newWorkload(request gatewaytest.Request) workload {
	return func(caller string) gatewaytest.Request { return withReasonKey(request, caller) }
}

func withReasonKey(request gatewaytest.Request, caller string) gatewaytest.Request {
	request.Credentials.Reason = simulator.ReasonKey(caller)
	return request
}

func getCallerName(n int) string { return fmt.Sprint("caller-", n) }

func getCallerNames(count int) []string {
	names := make([]string, count)
	for i := range names {
		names[i] = getCallerName(i)
	}
	return names
}

// response is a server's response to one request.
type response struct {
	header     http.Header
	body       []byte // not decompressed
	latency    time.Duration
	rawRequest []byte // the HTTP/1.1 bytes; set only by recordRequest
}

// sendRequest times one request. It does not decode the body, so that the latency excludes the client's work.
func (s *server) sendRequest(request gatewaytest.Request) (response, error) {
	ctx, cancel := context.WithTimeout(context.Background(), gatewaytest.Timeout)
	defer cancel()
	httpRequest, err := s.client.NewRequest(ctx, request)
	if err != nil {
		return response{}, err
	}
	start := time.Now()
	httpResponse, err := s.client.Client.Do(httpRequest)
	if err != nil {
		return response{}, err
	}
	defer httpResponse.Body.Close()
	body, err := io.ReadAll(httpResponse.Body)
	if err == nil && httpResponse.StatusCode != http.StatusOK {
		err = fmt.Errorf("got HTTP %d: %.300s", httpResponse.StatusCode, body)
	}
	if got := httpResponse.Header.Get("Content-Encoding"); err == nil && got != request.Header.Get("Accept-Encoding") {
		err = fmt.Errorf("unexpected Content-Encoding %q", got)
	}
	return response{header: httpResponse.Header, body: body, latency: time.Since(start)}, err
}

// recordRequest sends caller's request of workload, and records its bytes for wrk to repeat.
func (s *server) recordRequest(workload workload, caller string) (response, error) {
	request := workload(caller)
	httpRequest, err := s.client.NewRequest(context.Background(), request)
	if err != nil {
		return response{}, err
	}
	var rawRequest bytes.Buffer
	if err := httpRequest.Write(&rawRequest); err != nil {
		return response{}, err
	}
	r, err := s.sendRequest(request)
	r.rawRequest = rawRequest.Bytes()
	return r, err
}

func (r response) decompressBody() ([]byte, error) {
	body, err := gatewaytest.Decompress(r.header, bytes.NewReader(r.body))
	if err != nil {
		return nil, err
	}
	return io.ReadAll(body)
}
