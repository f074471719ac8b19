package reload_test

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"switchboard/server/reload"
)

// harness watches an index file, which names the file that contains the configuration. The text "invalid" fails to load.
type harness struct {
	*testing.T
	directory string
	signals   chan os.Signal
	metrics   *prometheus.Registry

	mu    sync.Mutex
	loads []string
}

func requireNoError(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func (s *harness) getPath(name string) string { return filepath.Join(s.directory, name) }

func (s *harness) writeFile(name, text string) {
	requireNoError(s.T, os.MkdirAll(filepath.Dir(s.getPath(name)), 0o700))
	requireNoError(s.T, os.WriteFile(s.getPath(name), []byte(text), 0o600))
}

func (s *harness) load(readFile func(string) ([]byte, error)) error {
	name, _ := readFile(s.getPath("index"))
	text, err := readFile(s.getPath(string(name)))
	if err != nil || string(text) == "invalid" {
		text, err = []byte("failed"), errors.New("failed")
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.loads = append(s.loads, string(text))
	return err
}

func (s *harness) startWatcher() {
	watcher := reload.NewWatcher(s.metrics)
	requireNoError(s.T, watcher.Add("test", s.load))
	go func() { _ = watcher.Run(s.Context(), s.signals) }()
}

// expectLoadsAfter sleeps for d, and then checks switchboard_config_ok and the loads since the previous call.
func (s *harness) expectLoadsAfter(d time.Duration, ok float64, expected ...string) {
	s.Helper()
	synctest.Sleep(d)
	families, err := s.metrics.Gather()
	requireNoError(s.T, err)
	s.mu.Lock()
	defer s.mu.Unlock()
	if got := families[1].GetMetric()[0].GetGauge().GetValue(); !slices.Equal(s.loads, expected) || got != ok {
		s.Errorf("got the loads %q and %s %v, expected %q and %v", s.loads, families[1].GetName(), got, expected, ok)
	}
	s.loads = nil
}

func runWithHarness(t *testing.T, test func(s *harness)) {
	synctest.Test(t, func(t *testing.T) {
		s := &harness{T: t, directory: t.TempDir(), signals: make(chan os.Signal), metrics: prometheus.NewRegistry()}
		s.writeFile("index", "secret")
		s.writeFile("secret", "one")
		test(s)
	})
}

const maxReloadDelay = 3 * time.Second

func TestChangesAreLoadedOnce(t *testing.T) {
	runWithHarness(t, func(s *harness) {
		s.startWatcher()
		s.expectLoadsAfter(time.Minute, 1, "one")
		s.writeFile("secret", "two")
		s.expectLoadsAfter(maxReloadDelay, 1, "two")
		s.writeFile("secret", "two")
		s.expectLoadsAfter(maxReloadDelay, 1)

		s.writeFile("secret", "invalid")
		s.expectLoadsAfter(time.Minute, 0, "failed")
		s.writeFile("secret", "two")
		s.expectLoadsAfter(maxReloadDelay, 1, "two")

		s.writeFile("index", "later")
		s.expectLoadsAfter(maxReloadDelay, 0, "failed")
		s.writeFile("later", "three")
		s.expectLoadsAfter(maxReloadDelay, 1, "three")
		s.writeFile("secret", "no longer named")
		s.expectLoadsAfter(maxReloadDelay, 1)
	})
}

func TestAFileIsNotUsedWhileItIsBeingWritten(t *testing.T) {
	runWithHarness(t, func(s *harness) {
		s.startWatcher()
		s.expectLoadsAfter(100*time.Millisecond, 1, "one")
		for length := range 6 {
			s.writeFile("secret", strings.Repeat("x", length))
			s.expectLoadsAfter(1900*time.Millisecond, 1)
		}
		s.expectLoadsAfter(maxReloadDelay, 1, "xxxxx")
	})
}

func TestASignalLoadsImmediately(t *testing.T) {
	runWithHarness(t, func(s *harness) {
		s.startWatcher()
		s.writeFile("secret", "two")
		s.signals <- syscall.SIGHUP
		s.expectLoadsAfter(0, 1, "one", "two")
		s.expectLoadsAfter(time.Minute, 1)
	})
}

func TestKubernetesSwapsASymlink(t *testing.T) {
	runWithHarness(t, func(s *harness) {
		publish := func(version string) {
			s.writeFile(version+"/token", version)
			requireNoError(s.T, os.Symlink(version, s.getPath("..data_tmp")))
			requireNoError(s.T, os.Rename(s.getPath("..data_tmp"), s.getPath("..data")))
		}
		publish("v1")
		requireNoError(s.T, os.Symlink("..data/token", s.getPath("token")))
		s.writeFile("index", "token")
		s.startWatcher()
		publish("v2")
		s.expectLoadsAfter(maxReloadDelay, 1, "v1", "v2")
	})
}

func TestAPipeIsReadOnce(t *testing.T) {
	out, in, err := os.Pipe()
	requireNoError(t, err)
	defer out.Close()
	fmt.Fprint(in, "piped")
	in.Close()
	runWithHarness(t, func(s *harness) {
		requireNoError(s.T, os.Symlink(fmt.Sprint("/dev/fd/", out.Fd()), s.getPath("pipe")))
		s.writeFile("index", "pipe")
		s.startWatcher()
		s.expectLoadsAfter(time.Minute, 1, "piped")
		s.signals <- syscall.SIGHUP
		s.expectLoadsAfter(0, 1, "piped")

		// A load that fails before it reads the pipe must keep the pipe's contents.
		s.writeFile("index", "missing")
		s.expectLoadsAfter(maxReloadDelay, 0, "failed")
		s.writeFile("index", "pipe")
		s.expectLoadsAfter(maxReloadDelay, 1, "piped")
	})
}
