package databasetest

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"time"

	"switchboard/internal/testutil/child"
	"switchboard/internal/testutil/poll"
)

const (
	// Password is the password in every server's URL.
	Password = "database-password-marker"

	// These ports are below the ephemeral port range, so no outgoing connection takes one between Stop and Start,
	// and below the ports of redistest.
	firstPort = 7000
	portCount = 1000
)

var errPortInUse = errors.New("port in use")

// Postgres is a PostgreSQL server on loopback. It can be stopped and started again with the same data and port.
type Postgres struct {
	directory string
	port      int
	settings  []string
	cmd       *exec.Cmd
}

// FindPostgresProgram returns the path of one of PostgreSQL's programs. Debian does not put the server's on PATH.
func FindPostgresProgram(name string) (string, error) {
	if paths, _ := filepath.Glob("/usr/lib/postgresql/*/bin/" + name); len(paths) > 0 {
		return paths[len(paths)-1], nil
	}
	path, err := exec.LookPath(name)
	if err != nil {
		return "", fmt.Errorf("needs PostgreSQL in /usr/lib/postgresql or on PATH: %w", err)
	}
	return path, nil
}

// LaunchPostgres creates and starts a server. Each of settings is "name=value". fsync is off unless they turn it on. Close must follow.
func LaunchPostgres(settings ...string) (*Postgres, error) {
	directory, err := os.MkdirTemp("", "postgres")
	if err != nil {
		return nil, err
	}
	p := &Postgres{directory: directory, settings: append([]string{"listen_addresses=127.0.0.1", "unix_socket_directories=", "fsync=off"}, settings...)}
	if err = p.initialize(); err == nil {
		for range 20 {
			p.port = firstPort + rand.IntN(portCount)
			if err = p.Start(); !errors.Is(err, errPortInUse) {
				break
			}
		}
	}
	if err != nil {
		p.Close()
		return nil, err
	}
	return p, nil
}

func (p *Postgres) initialize() error {
	passwordFile := filepath.Join(p.directory, "password")
	if err := os.WriteFile(passwordFile, []byte(Password), 0o644); err != nil {
		return err
	}
	cmd, err := p.newCommand("initdb", "--username=switchboard", "--auth=password", "--pwfile="+passwordFile, "--encoding=UTF8", "--no-locale", "--no-sync")
	if err != nil {
		return err
	}
	if output, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("initdb: %w\n%s", err, output)
	}
	return nil
}

func (p *Postgres) newCommand(program string, args ...string) (*exec.Cmd, error) {
	path, err := FindPostgresProgram(program)
	if err != nil {
		return nil, err
	}
	cmd := exec.Command(path, append([]string{"-D", filepath.Join(p.directory, "data")}, args...)...)
	cmd.Dir, cmd.SysProcAttr = p.directory, child.DieWithParent()
	return cmd, dropRoot(cmd)
}

// URL returns the value for --database-url.
func (p *Postgres) URL() string {
	return fmt.Sprintf("postgres://switchboard:%s@127.0.0.1:%d/postgres?sslmode=disable", Password, p.port)
}

// Start starts a stopped server, and returns when it accepts connections.
func (p *Postgres) Start() error {
	args := []string{"-p", strconv.Itoa(p.port)}
	for _, setting := range p.settings {
		args = append(args, "-c", setting)
	}
	cmd, err := p.newCommand("postgres", args...)
	if err != nil {
		return err
	}
	output, err := cmd.StderrPipe()
	if err != nil {
		return err
	}
	if err := cmd.Start(); err != nil {
		return err
	}
	p.cmd = cmd
	defer time.AfterFunc(poll.Timeout, func() { _ = cmd.Process.Kill() }).Stop()

	var log strings.Builder
	for lines := bufio.NewScanner(output); lines.Scan(); {
		if strings.Contains(lines.Text(), "ready to accept connections") {
			go func() { _, _ = io.Copy(io.Discard, output) }()
			return nil
		}
		fmt.Fprintln(&log, lines.Text())
	}
	p.Stop()
	if strings.Contains(log.String(), "Is another postmaster already running") {
		return fmt.Errorf("postgres on port %d: %w", p.port, errPortInUse)
	}
	return fmt.Errorf("postgres did not start:\n%s", &log)
}

// Stop ends the server without a checkpoint, as a crash would. It does nothing to a stopped server.
func (p *Postgres) Stop() {
	if p.cmd != nil {
		_ = p.cmd.Process.Signal(syscall.SIGQUIT)
		_ = p.cmd.Wait()
		p.cmd = nil
	}
}

// Close stops the server and deletes its data.
func (p *Postgres) Close() {
	p.Stop()
	_ = os.RemoveAll(p.directory)
}
