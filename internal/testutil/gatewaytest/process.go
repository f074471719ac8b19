// Package gatewaytest runs the gateway as a real process on loopback, and sends it requests as a client does.
//
// Build, Launch and Process return errors, for use in any program. Start, Run and Gateway wrap them for tests: they build
// the binary once, and stop their processes when the test ends.
package gatewaytest

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"time"

	"switchboard/internal/testutil/child"
	"switchboard/internal/testutil/poll"
)

// Timeout bounds every wait for a gateway.
const Timeout = poll.Timeout

const pollInterval = 20 * time.Millisecond

// Options configures a gateway process. Both listeners use free ports unless Flags or Env set them.
type Options struct {
	Providers   string // the loopback URL of both providers
	TurnZeroURL string // overrides Providers for TurnZero
	Flags       []string
	Env         []string // NAME=value
}

// Process is a running gateway.
type Process struct {
	URL      string // of the public listener, without a path
	AdminURL string
	Started  time.Time
	// Client follows no redirects, and sends no Accept-Encoding unless the request has one.
	Client *http.Client

	cmd     *exec.Cmd
	log     *logBuffer
	exited  chan struct{}
	exitErr error
}

// Launch starts `gateway serve` and returns once it listens.
func Launch(binary string, options Options) (*Process, error) {
	reason, turnZero := options.Providers, cmp.Or(options.TurnZeroURL, options.Providers)
	if err := errors.Join(requireLoopback(reason), requireLoopback(turnZero)); err != nil {
		return nil, err
	}
	args := append([]string{"serve", "--reason-url=" + reason, "--turnzero-url=" + turnZero}, options.Flags...)
	return launch(binary, args, append([]string{"GATEWAY_ADMIN_LISTEN=127.0.0.1:0"}, options.Env...))
}

// LaunchSimulator starts `gateway simulate` and returns once it listens.
func LaunchSimulator(binary string, flags ...string) (*Process, error) {
	return launch(binary, append([]string{"simulate", "--listen=127.0.0.1:0"}, flags...), nil)
}

func launch(binary string, args, env []string) (*Process, error) {
	p := &Process{
		Started: time.Now(),
		Client: &http.Client{
			Transport:     &http.Transport{MaxIdleConnsPerHost: 512, DisableCompression: true},
			CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
		},
		cmd:    newIsolatedCommand(context.Background(), binary, args, env),
		log:    newLogBuffer(),
		exited: make(chan struct{}),
	}
	p.cmd.Stdout, p.cmd.Stderr = p.log, p.log
	if err := p.cmd.Start(); err != nil {
		return nil, err
	}
	go func() {
		p.exitErr = p.cmd.Wait()
		close(p.exited)
	}()
	select {
	case addresses := <-p.log.listening:
		p.URL, p.AdminURL = addresses.URL, addresses.Admin
		return p, nil
	case <-p.exited:
		return nil, fmt.Errorf("the gateway exited before it listened (%s):\n%s", p.cmd.ProcessState, p.Logs())
	case <-time.After(Timeout):
		p.Kill()
		return nil, fmt.Errorf("the gateway did not listen within %s:\n%s", Timeout, p.Logs())
	}
}

// newIsolatedCommand returns a command that does not inherit gateway settings or credentials from the environment.
func newIsolatedCommand(ctx context.Context, binary string, args, env []string) *exec.Cmd {
	inherited := slices.DeleteFunc(os.Environ(), func(variable string) bool {
		prefix, _, _ := strings.Cut(variable, "_")
		return slices.Contains([]string{"GATEWAY", "OTEL", "REASON", "SWITCHBOARD", "TURNZERO"}, prefix)
	})
	cmd := exec.CommandContext(ctx, binary, args...)
	cmd.Env = slices.Concat(inherited, []string{"GATEWAY_LISTEN=127.0.0.1:0", "GORACE=atexit_sleep_ms=0"}, env)
	cmd.SysProcAttr = child.DieWithParent()
	return cmd
}

func requireLoopback(address string) error {
	if parsed, err := url.Parse(address); err != nil || !net.ParseIP(parsed.Hostname()).IsLoopback() {
		return fmt.Errorf("the provider address %q is not on loopback", address)
	}
	return nil
}

// Pid is the process's id.
func (p *Process) Pid() int { return p.cmd.Process.Pid }

// Logs returns the process's output so far. At least the last retainedLogBytes are retained.
func (p *Process) Logs() string { return p.log.String() }

// LogTail returns the last 2,000 bytes of Logs, for a failure message.
func (p *Process) LogTail() string {
	logs := p.Logs()
	return logs[max(0, len(logs)-2000):]
}

// HasRaceReport reports whether the process has logged a data race.
func (p *Process) HasRaceReport() bool { return p.log.hasRaceReport.Load() }

// Signal sends a signal and returns at once.
func (p *Process) Signal(signal os.Signal) error { return p.cmd.Process.Signal(signal) }

// Exited is closed once the process has ended and its logs are complete.
func (p *Process) Exited() <-chan struct{} { return p.exited }

// Wait returns nil once the process has exited with status 0. It kills the process after Timeout.
func (p *Process) Wait() error {
	select {
	case <-p.exited:
		return p.exitErr
	case <-time.After(Timeout):
		p.Kill()
		return fmt.Errorf("the gateway did not exit within %s", Timeout)
	}
}

// Stop sends SIGTERM and waits.
func (p *Process) Stop() error {
	// A server waits several seconds for a connection that was opened and never used.
	p.Client.CloseIdleConnections()
	if err := p.Signal(syscall.SIGTERM); err != nil && !errors.Is(err, os.ErrProcessDone) {
		return err
	}
	return p.Wait()
}

// Kill sends SIGKILL and waits for the process to exit.
func (p *Process) Kill() {
	_ = p.cmd.Process.Kill() // It fails only if the process has ended.
	<-p.exited
}
