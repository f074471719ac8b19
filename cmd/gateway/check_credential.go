package main

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"syscall"
	"time"

	"switchboard/server/clients"
	"switchboard/server/pipeline"
	"switchboard/upstream"
	"switchboard/upstream/apierror"
	"switchboard/upstream/ratelimit"
)

// credentialCheck calls one provider's endpoints with one credential, and adds a row to report for each call.
type credentialCheck struct {
	*upstream.Provider
	report     *report
	title      string // prefix of each row's name
	location   string // the environment variable or clients file field that supplies the credential
	credential string
	limiter    *ratelimit.Limiter
	// skipReason, if not empty, is why the remaining calls are skipped.
	skipReason string
}

func newCredentialCheck(report *report, descriptor *upstream.Provider, title, location, credential string) *credentialCheck {
	limiter := ratelimit.NewLimiter(ratelimit.Limits{Concurrency: 1}, nil)
	return &credentialCheck{Provider: descriptor, report: report, title: title, location: location, credential: credential, limiter: limiter}
}

// newVariableCheck reads the credential from the provider's environment variable.
func newVariableCheck(report *report, descriptor *upstream.Provider) *credentialCheck {
	credential, wellFormed := pipeline.ParseBearerToken(os.Getenv(descriptor.EnvironmentVariable))
	c := newCredentialCheck(report, descriptor, descriptor.Name, descriptor.EnvironmentVariable, credential)
	switch {
	case !wellFormed:
		c.rejectVariable("is not a credential", "Set it to the credential alone: one word of ASCII.")
	case clients.IsKey(credential):
		c.rejectVariable("contains a gateway key", "Set it to the provider's own credential. A gateway key is never sent to a provider.")
	case credential == "":
		c.skipReason = c.EnvironmentVariable + " is not set"
	}
	return c
}

func (c *credentialCheck) rejectVariable(cause, fix string) {
	c.report.addFailure(c.EnvironmentVariable, cause, fix)
	c.skipReason = "needs a valid " + c.EnvironmentVariable
}

// runCall is an upstream.Try.
func (c *credentialCheck) runCall(name, missingInput string, call func(*ratelimit.QueuedRequest) (detail string, err error)) bool {
	name = c.title + " " + name
	if reason := cmp.Or(c.skipReason, missingInput); reason != "" {
		c.report.addSkip(name, reason)
		return false
	}
	start := time.Now()
	detail, err := call(c.limiter.NewRequest(c.credential, nil))
	if failure, ok := errors.AsType[*apierror.Error](err); ok {
		cause := failure.Cause
		if failure.TransportErr != nil {
			cause = failure.DescribeTransportErr()
		}
		c.report.addFailure(name, cause, c.suggestFix(failure))
		if failure.IsCooldown() {
			c.skipReason = c.Name + " requested a backoff"
		}
	} else if checkErr, ok := errors.AsType[*upstream.CheckError](err); ok {
		c.report.addFailure(name, checkErr.Cause, checkErr.Remedy)
	} else if err == nil {
		c.report.addPass(name, time.Since(start), detail)
	}
	return err == nil
}

func (c *credentialCheck) suggestFix(failure *apierror.Error) string {
	switch transportFix := suggestTransportFix(failure.TransportErr, c.URLFlag()); {
	case failure.IsCooldown():
		return fmt.Sprintf("Retry in %s.", max(time.Second, time.Until(failure.RetryAt).Round(time.Second)))
	case transportFix != "":
		return transportFix
	case failure.Kind == apierror.NotFound, failure == apierror.ErrUnrouted:
		return fmt.Sprintf("Check %s: it is the API's address, without a path such as /v3 or /api.", c.URLFlag())
	case failure.Kind == apierror.Unauthorized:
		return fmt.Sprintf("Set %s to a current credential. This one is wrong, expired or revoked.", c.location)
	case failure.Kind == apierror.Forbidden && failure.RequiredScope != "":
		return fmt.Sprintf("Give the key in %s the scope %s, and a role that may read this.", c.location, failure.RequiredScope)
	case failure.Kind == apierror.Forbidden:
		return fmt.Sprintf("Set %s to a credential that may read this.", c.location)
	case failure.Kind == apierror.Unavailable:
		return fmt.Sprintf("Check %s, the network and any proxy. If they are right, %s is down: retry later.", c.URLFlag(), c.Name)
	default:
		return fmt.Sprintf("Check that %s points to the API, and not to a web page or a proxy's sign-in page. If it does, %s's response format has changed and the gateway needs an update.", c.URLFlag(), c.Name)
	}
}

const proxyVariables = "HTTPS_PROXY (HTTP_PROXY for an http:// address)"

// suggestTransportFix returns the fix for an apierror.Error's TransportErr, or "" if err does not indicate a configuration error.
func suggestTransportFix(err error, urlFlag string) string {
	proxyErr, isProxyErr := errors.AsType[*upstream.ProxyError](err)
	opErr, isOpErr := errors.AsType[*net.OpError](err)
	switch {
	case isProxyErr && proxyErr.StatusCode == http.StatusProxyAuthRequired:
		return "Put the proxy's user and password in " + proxyVariables + ", as http://USER:PASSWORD@HOST:PORT."
	case isProxyErr:
		return "Check that the proxy allows and can reach the host in " + urlFlag + ", or add that host to NO_PROXY."
	case isOpErr && opErr.Op == "proxyconnect":
		return "Check the proxy's scheme, host and port in " + proxyVariables + "."
	case hasErrorType[x509.UnknownAuthorityError](err):
		return "If a private certificate authority or a TLS-inspecting proxy issued the certificate, set SSL_CERT_FILE to a PEM file with its root certificate."
	case hasErrorType[x509.HostnameError](err):
		return "Use a host name in " + urlFlag + " that the certificate is valid for."
	case hasErrorType[*tls.CertificateVerificationError](err):
		return "Check this machine's clock. If it is correct, the server's certificate must be replaced."
	case errors.Is(err, http.ErrSchemeMismatch), hasErrorType[tls.RecordHeaderError](err):
		return "The port does not serve TLS. Check the scheme and port in " + urlFlag + "."
	case hasErrorType[*net.DNSError](err):
		return "Check the host name in " + urlFlag + ", and this machine's DNS resolver."
	case errors.Is(err, syscall.ECONNREFUSED):
		return "Nothing accepts connections on that port. Check the host and port in " + urlFlag + ", and any firewall."
	}
	return ""
}

func hasErrorType[E error](err error) bool {
	_, ok := errors.AsType[E](err)
	return ok
}
