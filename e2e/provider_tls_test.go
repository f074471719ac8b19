package e2e

import (
	"crypto/x509"
	"encoding/pem"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"testing"
	"time"

	"switchboard/internal/testutil/gatewaytest"
	"switchboard/upstream/simulator"
)

func writePEM(t *testing.T, kind string, der []byte) string {
	path := filepath.Join(t.TempDir(), "file.pem")
	if err := os.WriteFile(path, pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der}), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func TestProviderIsTrustedThroughSSLCertFile(t *testing.T) {
	t.Parallel()
	skipWithoutCertFile(t)
	providers := httptest.NewUnstartedServer(simulator.New(simulator.DefaultConfig()))
	providers.EnableHTTP2 = true
	providers.StartTLS()
	t.Cleanup(providers.Close)
	gateway := gatewaytest.StartWith(t, gatewaytest.Options{
		Providers: providers.URL,
		Env:       []string{"SSL_CERT_FILE=" + writePEM(t, "CERTIFICATE", providers.Certificate().Raw)},
	})
	gateway.Query(t, supportTeam, `{ connections { totalCount } }`).RequireOK(t)
}

func TestSimulateCommandServesHTTP2(t *testing.T) {
	t.Parallel()
	certificateSource := httptest.NewUnstartedServer(nil) // provides a certificate, and a client that trusts it
	certificateSource.EnableHTTP2 = true
	certificateSource.StartTLS()
	certificateSource.Close()
	key, err := x509.MarshalPKCS8PrivateKey(certificateSource.TLS.Certificates[0].PrivateKey)
	if err != nil {
		t.Fatal(err)
	}
	providers, err := gatewaytest.LaunchSimulator(gatewaytest.GetBinary(t),
		"--tls-cert="+writePEM(t, "CERTIFICATE", certificateSource.Certificate().Raw), "--tls-key="+writePEM(t, "PRIVATE KEY", key))
	if err != nil {
		t.Fatal(err)
	}
	defer providers.Kill()
	client := certificateSource.Client()
	client.Timeout = 10 * time.Second
	response, err := client.Get(providers.URL + "/v3/self")
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	if response.ProtoMajor != 2 || response.StatusCode != http.StatusUnauthorized {
		t.Errorf("got %s %s, expected a 401 over HTTP/2", response.Proto, response.Status)
	}
}
