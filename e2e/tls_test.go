package e2e

import (
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"net"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"switchboard/internal/testutil/gatewaytest"
)

// keyPair is a self-signed certificate for loopback and its key, in PEM.
type keyPair struct{ certificate, key string }

var certificateExpiry = time.Now().Add(time.Hour).Truncate(time.Second)

func newKeyPair(t *testing.T, name string) keyPair {
	return newKeyPairUntil(t, name, certificateExpiry)
}

func newKeyPairUntil(t *testing.T, name string, expiry time.Time) keyPair {
	public, private, _ := ed25519.GenerateKey(nil)
	template := &x509.Certificate{Subject: pkix.Name{CommonName: name}, IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)}, NotAfter: expiry}
	certificate, certificateErr := x509.CreateCertificate(rand.Reader, template, template, public, private)
	key, keyErr := x509.MarshalPKCS8PrivateKey(private)
	if err := errors.Join(certificateErr, keyErr); err != nil {
		t.Fatal(err)
	}
	encode := func(kind string, der []byte) string {
		return string(pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der}))
	}
	return keyPair{encode("CERTIFICATE", certificate), encode("PRIVATE KEY", key)}
}

func (p keyPair) install(files configDirectory) (flags []string) {
	return []string{"--tls-cert=" + files.writeFile("tls.crt", p.certificate), "--tls-key=" + files.writeFile("tls.key", p.key)}
}

// trustCertificates makes the gateway's client accept these certificates, and offer HTTP/2.
func trustCertificates(g *gatewaytest.Gateway, pairs ...keyPair) *http.Transport {
	transport := &http.Transport{TLSClientConfig: &tls.Config{RootCAs: x509.NewCertPool()}, ForceAttemptHTTP2: true}
	for _, p := range pairs {
		transport.TLSClientConfig.RootCAs.AppendCertsFromPEM([]byte(p.certificate))
	}
	g.Client.Transport = transport
	return transport
}

// getCertificateName returns the name in the gateway's certificate, and requires HTTP/2.
func getCertificateName(t *testing.T, g *gatewaytest.Gateway) string {
	t.Helper()
	response, err := g.Client.Get(g.URL + "/healthz")
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	assertEqual(t, "protocol", response.Proto, "HTTP/2.0")
	return response.TLS.PeerCertificates[0].Subject.CommonName
}

func TestStreamsOverTLSSurviveKeepaliveAndEndOnDrain(t *testing.T) {
	t.Parallel()
	p, providers := newKeyPair(t, "gateway"), startSmallSimulator(t)
	g := gatewaytest.Start(t, providers.URL, append(p.install(newConfigDirectory(t)), fastRenewalFlag, "--keepalive=1s")...)
	trustCertificates(g, p)
	getCertificateName(t, g)
	streams := []stream{subscribeOverSSE(t, g, allUpdatesRequest), subscribeOverMultipart(t, g, allUpdatesRequest), subscribeOverWebSocket(t, g, allUpdatesRequest)}
	for _, events := range streams {
		events.readUpdate(t)
	}
	time.Sleep(2200 * time.Millisecond) // HTTP/2 resets an idle stream whose write deadline passes.
	breakLinear(providers)
	for _, events := range streams {
		events.expectChanges(t, "CHANGED linear-c0 CONNECTED>NEEDS_ATTENTION")
	}
	stopCleanly(t, g)
	assertNotContains(t, "the log", g.Logs(), "the drain timed out")
}

func TestInvalidKeyPairKeepsTheLastValidOne(t *testing.T) {
	t.Parallel()
	files, old, next := newConfigDirectory(t), newKeyPair(t, "old"), newKeyPair(t, "next")
	g := gatewaytest.Start(t, startSmallSimulator(t).URL, old.install(files)...)
	trustCertificates(g, old, next).DisableKeepAlives = true
	assertEqual(t, "expiry", g.ReadMetric(t, "switchboard_certificate_expiry_timestamp_seconds"), float64(certificateExpiry.Unix()))
	for expectedMessage, bad := range map[string]keyPair{
		"does not match": {next.certificate, old.key},
		"truncated":      {next.certificate + old.certificate[:200], next.key},
		"is empty":       {"", next.key},
	} {
		flags := bad.install(files)
		sendSIGHUP(t, g, "tls")
		assertContains(t, g.Logs(), expectedMessage)
		assertEqual(t, "certificate", getCertificateName(t, g), "old")
		assertContains(t, gatewaytest.Run(t, nil, flags...).Stderr, expectedMessage)
	}
	newKeyPairUntil(t, "expired", time.Now().Add(-time.Hour)).install(files)
	sendSIGHUP(t, g, "tls")
	assertContains(t, g.Logs(), "expired on")
	assertEqual(t, "certificate", getCertificateName(t, g), "old")

	keyPair{"\uFEFF" + strings.ReplaceAll(next.certificate, "\n", "\r\n"), "\uFEFF" + next.key}.install(files)
	sendSIGHUP(t, g, "tls")
	assertEqual(t, "certificate", getCertificateName(t, g), "next")
}

func TestKeyPassedInsteadOfItsPathIsNotPrinted(t *testing.T) {
	t.Parallel()
	p := newKeyPair(t, "gateway")
	certificate := newConfigDirectory(t).writeFile("tls.crt", p.certificate)
	for _, certificate := range []string{certificate, p.certificate + p.key} {
		got := gatewaytest.Run(t, []string{"GATEWAY_TLS_CERT=" + certificate, "GATEWAY_TLS_KEY=" + p.key})
		assertContains(t, got.Stderr, "cannot read the file")
		assertNotContains(t, "the error", got.Stderr, strings.Split(p.key, "\n")[1])
	}
}

// stallingConn stops reading from the network after remainingBytes, as a frozen process would.
type stallingConn struct {
	net.Conn
	remainingBytes atomic.Int64
	testEnded      <-chan struct{}
}

func (c *stallingConn) Read(buffer []byte) (int, error) {
	if c.remainingBytes.Load() <= 0 {
		<-c.testEnded
	}
	n, err := c.Conn.Read(buffer)
	c.remainingBytes.Add(int64(-n))
	return n, err
}

func TestHTTP2ClientThatStopsReadingIsDisconnected(t *testing.T) {
	t.Parallel()
	p, providers := newKeyPair(t, "gateway"), startSmallSimulator(t)
	g := gatewaytest.Start(t, providers.URL, append(p.install(newConfigDirectory(t)), "--keepalive=1s")...)
	stalledTransport := trustCertificates(g, p).Clone()
	stalledTransport.DisableCompression = true
	stalledTransport.HTTP2 = &http.HTTP2Config{MaxReceiveBufferPerStream: 1 << 30} // so that the socket fills before the stream's window does
	stalledTransport.DialContext = func(ctx context.Context, network, address string) (net.Conn, error) {
		conn, err := new(net.Dialer).DialContext(ctx, network, address)
		stalling := &stallingConn{Conn: conn, testEnded: t.Context().Done()}
		stalling.remainingBytes.Store(100 << 10)
		return stalling, err
	}
	request, err := g.NewRequest(t.Context(), gatewaytest.Request{Credentials: watcher, Query: "{ connections { nodes {" + buildLargeSelection(providers) + " } } }"})
	if err != nil {
		t.Fatal(err)
	}
	stalled, err := stalledTransport.RoundTrip(request) //nolint:bodyclose // the end of the test's context closes it
	if err != nil {
		t.Fatal(err)
	}
	assertEqual(t, "protocol", stalled.Proto, "HTTP/2.0")
	gatewaytest.WaitUntil(t, "its memory to be released", func() bool { return g.ReadMetric(t, "switchboard_in_flight_bytes") == 0 })
}
