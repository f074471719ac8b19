package redistest

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"time"

	"switchboard/internal/testutil/child"
	"switchboard/internal/testutil/poll"
)

const (
	program    = "redis-server"
	configFile = "redis.conf"

	// These ports, and the cluster bus ports 10,000 above them, are below the ephemeral port range, so no outgoing connection
	// takes one between a kill and a restart.
	firstPort = 11000
	portCount = 9000
)

var (
	readyLine    = regexp.MustCompile(`Ready to accept connections|\+monitor master`)
	errPortInUse = errors.New("port in use")
)

// process is a redis-server that can be restarted with the same directory and port.
type process struct {
	directory string
	args      []string
	port      int
	cmd       *exec.Cmd
}

func startOnFreePort(directory string, args []string, config func(port int) string) (*process, error) {
	for attempt := 1; ; attempt++ {
		p := &process{directory: directory, args: args, port: firstPort + rand.IntN(portCount)}
		if err := os.WriteFile(filepath.Join(directory, configFile), []byte(config(p.port)), 0o600); err != nil {
			return nil, err
		}
		if err := p.start(); !errors.Is(err, errPortInUse) || attempt == 20 {
			return p, err
		}
	}
}

// start returns once the log reports that the server listens. A PING is not sufficient, because another server could be
// listening on the port.
func (p *process) start() error {
	cmd := exec.Command(program, append([]string{filepath.Join(p.directory, configFile)}, p.args...)...)
	cmd.Dir = p.directory
	cmd.SysProcAttr = child.DieWithParent()
	output, err := cmd.StdoutPipe()
	if err != nil {
		return err
	}
	cmd.Stderr = cmd.Stdout
	if err := cmd.Start(); err != nil {
		return err
	}
	p.cmd = cmd
	defer time.AfterFunc(poll.Timeout, func() { _ = cmd.Process.Kill() }).Stop()

	var log strings.Builder
	for lines := bufio.NewScanner(output); lines.Scan(); {
		if readyLine.Match(lines.Bytes()) {
			go func() { _, _ = io.Copy(io.Discard, output) }()
			return nil
		}
		fmt.Fprintln(&log, lines.Text())
	}
	p.kill()
	if strings.Contains(log.String(), "Address already in use") {
		return fmt.Errorf("%s on port %d: %w", program, p.port, errPortInUse)
	}
	return fmt.Errorf("%s did not start:\n%s", program, &log)
}

// kill does nothing to a process that has ended.
func (p *process) kill() {
	_ = p.cmd.Process.Kill()
	_ = p.cmd.Wait()
}

// waitUntil polls until done is true.
func waitUntil(description string, done func() bool) error {
	return poll.Until(context.Background(), description, 20*time.Millisecond, func() (bool, error) { return done(), nil })
}
