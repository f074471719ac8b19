package e2e

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"switchboard/internal/testutil/child"
	"switchboard/internal/testutil/gatewaytest"
	"switchboard/internal/testutil/oidctest"
)

// routeThroughNginx routes the gateway's client through nginx with deploy/nginx.conf.
func routeThroughNginx(t *testing.T, g *gatewaytest.Gateway) {
	t.Helper()
	nginx := child.SkipUnlessInstalled(t, "nginx")
	shipped, err := os.ReadFile("../deploy/nginx.conf")
	if err != nil {
		t.Fatal(err)
	}
	dir := t.TempDir()
	socket, file := filepath.Join(dir, "s"), filepath.Join(dir, "nginx.conf")
	config := strings.NewReplacer(
		"gateway:8080", strings.TrimPrefix(g.URL, "http://"),
		"listen 8080", "listen unix:"+socket,
		"http {", "http { client_body_temp_path t; proxy_temp_path t; fastcgi_temp_path t; uwsgi_temp_path t; scgi_temp_path t;",
	).Replace(string(shipped))
	if err := os.WriteFile(file, []byte(config), 0o600); err != nil {
		t.Fatal(err)
	}
	cmd := exec.CommandContext(t.Context(), nginx, "-p", dir, "-c", file, "-e", "stderr", "-g", "daemon off; master_process off; pid nginx.pid;")
	cmd.Stderr, cmd.SysProcAttr = t.Output(), child.DieWithParent()
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = cmd.Wait() })
	gatewaytest.WaitUntil(t, "nginx to listen", func() bool {
		_, err := os.Stat(filepath.Join(dir, "nginx.pid"))
		return err == nil
	})
	g.Client.Transport = &http.Transport{DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "unix", socket)
	}}
}

func TestTokensOfUpTo16KiB(t *testing.T) {
	t.Parallel()
	fixture := startClientsFixture(t, true)
	groups := []string{"staff"}
	for i := range 200 {
		groups = append(groups, fmt.Sprintf("%08d-0000-4000-8000-000000000000", i))
	}
	check := func(t *testing.T) {
		fixture.Query(t, newBearerCredentials(fixture.issuer.SignToken(oidctest.Claims{"groups": groups})), serverManagedQuery).RequireOK(t)
		for length, malformed := range map[int]bool{16 << 10: false, 16<<10 + 1: true} {
			token := strings.Repeat("x", length)
			response := fixture.Query(t, gatewaytest.Credentials{Reason: token, TurnZero: token}, serverManagedQuery)
			if response.Status != 200 || strings.Contains(string(response.Body), "malformed") != malformed {
				t.Errorf("two tokens of %d bytes got %s", length, response)
			}
		}
	}
	t.Run("directly", check)
	t.Run("nginx", func(t *testing.T) {
		routeThroughNginx(t, fixture.Gateway)
		check(t)
	})
}
