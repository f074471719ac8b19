package e2e

import (
	"fmt"
	"runtime"
	"strings"
	"testing"

	"switchboard/internal/testutil/gatewaytest"
	"switchboard/internal/testutil/redistest"
	"switchboard/upstream/simulator"
)

func skipWithoutCertFile(t *testing.T) {
	if runtime.GOOS == "darwin" {
		t.Skip("Go does not read SSL_CERT_FILE on macOS")
	}
}

func TestRedisWithPasswordAndTLS(t *testing.T) {
	t.Parallel()
	skipWithoutCertFile(t)
	const secret = "sesame"
	redis := redistest.StartReal(t, redistest.Options{Password: secret + " p@ss/word", TLS: true})
	providers, certFileVariable := gatewaytest.StartTimestampSimulator(t), "SSL_CERT_FILE="+redis.AuthorityFile()
	start := func(t *testing.T, url string, env ...string) *gatewaytest.Gateway {
		flags := []string{"--redis-url=" + url, "--redis-timeout=5s", "--log-level=debug"}
		return gatewaytest.StartWith(t, gatewaytest.Options{Providers: providers.URL, Flags: flags, Env: env})
	}

	t.Run("replicas share through it", func(t *testing.T) {
		waitForSharing(t, []*gatewaytest.Gateway{start(t, redis.URL(), certFileVariable), start(t, redis.URL(), certFileVariable)})
	})

	for name, misconfiguration := range map[string]struct {
		url, cause string
		env        []string
	}{
		"a wrong password":         {strings.Replace(redis.URL(), "word", "", 1), "WRONGPASS", []string{certFileVariable}},
		"an untrusted certificate": {redis.URL(), "certificate", nil},
	} {
		t.Run(name+" is logged and fails no request", func(t *testing.T) {
			replica := start(t, misconfiguration.url, misconfiguration.env...)
			getFetchTime(t, replica, gatewaytest.NewCaller("platform"))
			if replica.ReadMetric(t, "switchboard_redis_up") != 0 {
				t.Error("the gateway reports Redis as in use")
			}
			gatewaytest.WaitUntil(t, "the cause in the log", func() bool { return strings.Contains(replica.Logs(), misconfiguration.cause) })
			if strings.Contains(replica.Logs(), secret) {
				t.Errorf("the log contains the password:\n%s", replica.Logs())
			}
		})
	}
}

func TestEachRedisHostIsCheckedAgainstItsOwnName(t *testing.T) {
	t.Parallel()
	skipWithoutCertFile(t)
	// The URL names the first host as localhost. Sentinels and Cluster nodes announce 127.0.0.1.
	first, byAddress := redistest.Options{TLS: true, CertificateHost: "localhost"}, redistest.Options{TLS: true}
	wrongHost := redistest.Options{TLS: true, CertificateHost: "other.invalid"}
	sentinel, cluster := redistest.StartSentinel(t, first, byAddress), redistest.StartCluster(t, first, byAddress, byAddress)
	for name, c := range map[string]struct{ url, expected string }{
		"a Sentinel's master":                          {sentinel.URL(), "  ok  "},
		"a Cluster's nodes":                            {cluster.URL(), "  ok  "},
		"a master with a certificate for another host": {redistest.StartSentinel(t, first, wrongHost).URL(), "certificate"},
	} {
		t.Run(name, func(t *testing.T) {
			outcome := gatewaytest.Run(t, []string{"SSL_CERT_FILE=" + sentinel.Master.AuthorityFile()}, append([]string{"check"}, longRedisTimeoutFlags(c.url)...)...)
			assertContains(t, outcome.Stdout, c.expected)
		})
	}
}

// addRedisUser gives each server the manual's user, with more rules after its own.
func addRedisUser(t *testing.T, servers []*redistest.Server, rules ...string) {
	t.Helper()
	rules = append(strings.Fields(findInManual(t, "configuration.md", `ACL SETUSER switchboard (.*)`)[0]), rules...)
	for _, server := range servers {
		noRedisError(t, server.Client().ACLSetUser(t.Context(), "switchboard", append([]string{"reset"}, rules...)...).Err())
	}
}

func buildRedisUserURL(url string) string {
	return strings.Replace(url, "://", "://switchboard:PASSWORD@", 1)
}

func TestManualsACLIsSufficient(t *testing.T) {
	t.Parallel()
	server, cluster := redistest.StartReal(t, redistest.Options{}), redistest.StartCluster(t)
	servers := append([]*redistest.Server{server}, cluster.Nodes...)
	addRedisUser(t, servers)
	for _, url := range []string{server.URL() + "/1", cluster.URL()} {
		providers, caller := gatewaytest.StartTimestampSimulator(t), gatewaytest.NewCaller("platform")
		replicas := gatewaytest.StartReplicas(t, 2, providers.URL, buildRedisUserURL(url), "--upstream-rate=1000")
		for i, replica := range replicas {
			replica.Query(t, caller, everyResourceQuery).RequireOK(t)
			persistQuery(t, replica, i)
		}
		assertResourceCalls(t, providers, simulator.Connections, 1)
		replicas[0].Query(t, caller, gatewaytest.RefreshMutation).RequireOK(t)
		for _, replica := range replicas {
			stopCleanly(t, replica)
			assertNotContains(t, "the log", replica.Logs(), "Redis is unavailable")
		}
	}
	for _, server := range servers {
		for _, rejection := range server.Client().ACLLog(t.Context(), 100).Val() {
			t.Errorf("Redis denied the %s %s", rejection.Reason, rejection.Object)
		}
	}
}

func TestUnusableRedisIsNotReportedAsUp(t *testing.T) {
	t.Parallel()
	server, providers := redistest.StartReal(t, redistest.Options{}), startSmallSimulator(t)
	assertUnusable := func(t *testing.T, url, cause string) {
		results, outcome := runCheck(t, providers.URL, watcher, longRedisTimeoutFlags(url)...)
		assertEqual(t, "results", results, "F+++++++")
		assertContains(t, outcome.Stdout, cause)
		replica := gatewaytest.Start(t, providers.URL, longRedisTimeoutFlags(url)...)
		assertEqual(t, "switchboard_redis_up", replica.ReadMetric(t, "switchboard_redis_up"), 0)
	}
	for _, command := range []string{"TIME", "GETRANGE", "HSET", "ZREM"} {
		t.Run("without "+command, func(t *testing.T) {
			addRedisUser(t, []*redistest.Server{server}, fmt.Sprint("-", command))
			assertUnusable(t, buildRedisUserURL(server.URL()), command)
		})
	}
	t.Run("a plain URL to a Cluster node", func(t *testing.T) {
		for _, node := range redistest.StartCluster(t).Nodes {
			assertUnusable(t, node.URL(), "+cluster")
		}
	})
	t.Run("a read-only replica", func(t *testing.T) {
		assertUnusable(t, redistest.StartSentinel(t, redistest.Options{}, redistest.Options{}).Replica.URL(), "READONLY")
	})
}
