package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log"
	"net"
	"net/http"
	"os"
	"os/exec"
	"time"

	"github.com/prometheus/procfs"

	"switchboard/internal/testutil/child"
	"switchboard/internal/testutil/gatewaytest"
	"switchboard/internal/testutil/poll"
)

// server is a process pinned to the servers' core, with its output going to a file.
type server struct {
	client  *gatewaytest.Process // only its addresses and HTTP client are set
	cmd     *exec.Cmd
	proc    procfs.Proc // the process that handles requests
	logPath string
	backend *server // the server that this one proxies to, or nil; stop also stops it

	afterStop func() // may be nil
}

// launchServer runs command on serverCore, and returns once it listens at address.
func (h *harness) launchServer(address string, command ...string) (*server, error) {
	file, err := os.CreateTemp(h.tempDirectory, "*.log")
	if err != nil {
		return nil, err
	}
	defer file.Close()
	s := &server{
		client: &gatewaytest.Process{URL: "http://" + address, Client: &http.Client{
			Transport: &http.Transport{MaxIdleConnsPerHost: defaultConnectionCount, DisableCompression: true},
		}},
		cmd:     exec.Command("taskset", append([]string{"-c", h.serverCore}, command...)...),
		logPath: file.Name(),
	}
	// A minimal environment keeps every server at its default settings. Debian installs varnishd in /usr/sbin.
	s.cmd.Env = []string{"PATH=" + os.Getenv("PATH") + ":/usr/sbin", "NODE_ENV=production", "DO_NOT_TRACK=1"}
	s.cmd.Stdout, s.cmd.Stderr, s.cmd.SysProcAttr = file, file, child.DieWithParent()
	if err := s.cmd.Start(); err != nil {
		return nil, err
	}
	if s.proc, err = procfs.NewProc(s.cmd.Process.Pid); err == nil {
		err = s.waitUntilListening(address)
	}
	if err == nil {
		err = s.findWorkerProcess()
	}
	if err != nil {
		s.stop()
		return nil, err
	}
	return s, nil
}

func (s *server) waitUntilListening(address string) error {
	err := poll.Until(context.Background(), address, 10*time.Millisecond, func() (bool, error) {
		if connection, err := net.Dial("tcp", address); err == nil {
			return true, connection.Close()
		}
		if stat, err := s.proc.Stat(); err != nil || stat.State == "Z" {
			return false, errors.New("the process exited")
		}
		return false, nil
	})
	if err != nil {
		text, _ := os.ReadFile(s.logPath)
		return fmt.Errorf("%s did not listen: %w\n%s", s.cmd, err, text)
	}
	return nil
}

// findWorkerProcess sets s.proc to the server's child process, if it has one. Varnish's first process is only a supervisor.
func (s *server) findWorkerProcess() error {
	all, err := procfs.AllProcs()
	for _, proc := range all {
		if stat, err := proc.Stat(); err == nil && stat.PPID == s.cmd.Process.Pid {
			s.proc = proc
		}
	}
	return err
}

// stop kills the server and logs the first warning in its log, which often explains a failure or a poor result.
func (s *server) stop() {
	if stat, err := s.proc.Stat(); err == nil && stat.State == "Z" {
		text, _ := os.ReadFile(s.logPath)
		log.Printf("  the server had exited. The end of its log:\n%s", text[max(0, len(text)-4096):])
	}
	_ = s.cmd.Process.Kill() // It fails only if the process has ended.
	_ = s.cmd.Wait()         // Varnish's worker exits after its supervisor.
	if s.backend != nil {
		s.backend.stop()
	}
	if s.afterStop != nil {
		s.afterStop()
	}
	s.client.Client.CloseIdleConnections()
	if text, err := os.ReadFile(s.logPath); err == nil {
		if at := bytes.Index(text, []byte(`"level":"WARN"`)); at >= 0 {
			line, _, _ := bytes.Cut(text[at:], []byte("\n"))
			log.Printf("  the gateway warned: %s", line)
		}
	}
	os.Remove(s.logPath)
}

func (s *server) readCPUSeconds() (float64, error) {
	stat, err := s.proc.Stat()
	return stat.CPUTime(), err
}

// measureCPUSeconds returns the CPU time that the server uses for run, including its background work afterward.
func (s *server) measureCPUSeconds(run func() error) (float64, error) {
	before, beforeErr := s.readCPUSeconds()
	runErr := errors.Join(run(), s.waitUntilIdle())
	after, afterErr := s.readCPUSeconds()
	return after - before, errors.Join(beforeErr, runErr, afterErr)
}

// readPeakMemory returns the sum of the peak resident set sizes of the process and its backend, in bytes.
func (s *server) readPeakMemory() (float64, error) {
	status, err := s.proc.NewStatus()
	if err != nil || s.backend == nil {
		return float64(status.VmHWM), err
	}
	backendMemory, err := s.backend.readPeakMemory()
	return float64(status.VmHWM) + backendMemory, err
}

// waitUntilIdle waits up to 3 s for the server to stop using CPU time, so that its background work does not slow the next round.
func (s *server) waitUntilIdle() error {
	before := -1.0
	for range 100 {
		now, err := s.readCPUSeconds()
		if err != nil || now == before {
			return err
		}
		before = now
		time.Sleep(30 * time.Millisecond)
	}
	return nil
}

// findFreeAddresses returns two unused loopback addresses.
func findFreeAddresses() (addresses [2]string, err error) {
	for i := range addresses {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			return addresses, err
		}
		defer listener.Close()
		addresses[i] = listener.Addr().String()
	}
	return addresses, nil
}
