package main

import (
	"context"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"switchboard/internal/testutil/gatewaytest"
)

func (h *harness) measureConnectionMemory() error {
	printLimitsTable("Connections", "Each load gets a new gateway at the default settings, and has no credential. Another caller must then be served.")
	for _, test := range []loadTest{
		{"1,000 WebSockets with 1 MB of headers", 40, cached, func(r *loadRun) error { return r.openSockets(1000, 1_000_000) }},
		{"1,000 WebSockets with 127 KiB of headers", 40, cached, func(r *loadRun) error { return r.openSockets(1000, 127<<10) }},
	} {
		if err := h.runLoad(test); err != nil {
			return err
		}
	}
	transport, flags, err := createCertificate(h.tempDirectory)
	if err != nil {
		return err
	}
	return h.runLoad(loadTest{"200 HTTP/2 connections with 250 unfinished POSTs each", 40, cached, func(r *loadRun) error {
		client := r.gateway.client
		client.URL, client.Client.Transport = strings.Replace(client.URL, "http:", "https:", 1), transport
		return r.openUnfinishedPosts(transport, 200, 250)
	}}, flags...)
}

// createCertificate writes httptest's certificate to directory. It returns an HTTP/2 transport that trusts it, and the gateway's flags.
func createCertificate(directory string) (_ *http.Transport, flags []string, _ error) {
	source := httptest.NewUnstartedServer(nil)
	source.EnableHTTP2 = true
	source.StartTLS()
	defer source.Close()
	key, err := x509.MarshalPKCS8PrivateKey(source.TLS.Certificates[0].PrivateKey)
	if err != nil {
		return nil, nil, err
	}
	path := filepath.Join(directory, "tls.pem")
	text := append(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: source.Certificate().Raw}), pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})...)
	return source.Client().Transport.(*http.Transport), []string{"--tls-cert", path, "--tls-key", path}, os.WriteFile(path, text, 0o600)
}

func (r *loadRun) openSockets(socketCount, headerBytes int) error {
	header := http.Header{"X-Padding": {strings.Repeat("x", headerBytes)}}
	acceptedCount := 0
	for range socketCount {
		if socket, _, err := r.gateway.client.OpenSocket(r.ctx, header); err == nil && socket.Send("connection_init", "", nil) == nil {
			acceptedCount++
		}
	}
	r.name += " (" + formatInteger(float64(acceptedCount)) + " accepted)"
	return r.checkServiceAndMemory()
}

// stalledBody calls onStall at its first read, and blocks until ctx ends.
type stalledBody struct {
	ctx     context.Context
	onStall func()
}

func (b stalledBody) Read([]byte) (int, error) {
	b.onStall()
	<-b.ctx.Done()
	return 0, b.ctx.Err()
}

func (r *loadRun) openUnfinishedPosts(transport *http.Transport, connectionCount, streamCount int) error {
	for range connectionCount {
		conn, err := transport.NewClientConn(r.ctx, "https", strings.TrimPrefix(r.gateway.client.URL, "https://"))
		if err != nil {
			return err
		}
		defer conn.Close()
		var sending sync.WaitGroup
		for range streamCount {
			request, err := r.gateway.client.NewRequest(r.ctx, gatewaytest.Request{Query: smallQuery})
			if err != nil {
				return err
			}
			sending.Add(1)
			markSent := sync.OnceFunc(sending.Done)
			request.Body, request.GetBody = io.NopCloser(io.MultiReader(strings.NewReader("{"), stalledBody{r.ctx, markSent})), nil
			go func() {
				defer markSent()
				_, _ = conn.RoundTrip(request) //nolint:bodyclose // Closing the body would wait for stalledBody.
			}()
		}
		sending.Wait()
	}
	return r.checkServiceAndMemory()
}

func (r *loadRun) checkServiceAndMemory() error {
	time.Sleep(2 * time.Second) // The gateway reads what is still in its socket buffers.
	_, err := r.sendQuery("other-caller", smallQuery, 0)
	return errors.Join(err, r.reportPeakMemory(maxMemoryBytes))
}
