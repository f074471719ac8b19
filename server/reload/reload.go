// Package reload reloads configuration when the files that it was read from change.
//
// A Watcher polls and compares the files' contents. It does not use file system notifications, which miss a replaced
// symlink further up the path (how Kubernetes updates a volume) and any change on a network mount.
// A LoadFunc publishes its result through an Active.
//
// The package has no locks: after Add, only the goroutine of Run uses a Watcher, so loads never overlap.
package reload

import (
	"bytes"
	"context"
	"errors"
	"log/slog"
	"maps"
	"os"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
)

const (
	pollInterval = 500 * time.Millisecond
	// A partly written secret or list may still parse, so files must be unchanged for debounceDelay before they are loaded.
	debounceDelay = 2 * time.Second
)

// LoadFunc reads one configuration and activates it. It must read every file through readFile, which registers the file
// for polling. If it returns an error that does not wrap ErrPartial, it must have changed nothing.
type LoadFunc func(readFile func(path string) ([]byte, error)) error

// ErrPartial is wrapped by the error of a LoadFunc that activated the valid parts of its files.
var ErrPartial = errors.New("the valid parts are active")

// RetryError is the error of a LoadFunc whose files become valid at RetryAt without changing.
type RetryError struct {
	error
	RetryAt time.Time
}

// NewRetryError returns a RetryError with the message of err.
func NewRetryError(err error, retryAt time.Time) *RetryError { return &RetryError{err, retryAt} }

// Watcher loads configuration again when its files change.
type Watcher struct {
	configs  []*config
	isValid  *prometheus.GaugeVec
	loadedAt *prometheus.GaugeVec
}

type config struct {
	name string
	load LoadFunc

	lastLoaded    snapshot // the files that the latest load read, even if it failed
	lastPolled    snapshot // the same files at the latest poll
	lastChangedAt time.Time
	retryAt       time.Time // from the latest load's RetryError; otherwise zero
}

// NewWatcher returns a Watcher with no configurations. metrics may be nil.
func NewWatcher(metrics prometheus.Registerer) *Watcher {
	newGauge := func(name, help string) *prometheus.GaugeVec {
		return promauto.With(metrics).NewGaugeVec(prometheus.GaugeOpts{Name: name, Help: help}, []string{"config"})
	}
	return &Watcher{
		isValid:  newGauge("switchboard_config_ok", "1 if the files on disk are active; 0 if any is invalid."),
		loadedAt: newGauge("switchboard_config_loaded_timestamp_seconds", "Time at which the active configuration was read."),
	}
}

// Add registers a configuration and performs its first load. It must be called before Run.
func (w *Watcher) Add(name string, load LoadFunc) error {
	c := &config{name: name, load: load}
	w.configs = append(w.configs, c)
	return w.load(c)
}

// Run polls until ctx is canceled. A signal on reloadSignals reloads every configuration immediately, even if it is unchanged.
func (w *Watcher) Run(ctx context.Context, reloadSignals <-chan os.Signal) error {
	var polls <-chan time.Time
	if len(w.configs) > 0 {
		polls = time.Tick(pollInterval)
	}
	for {
		select {
		case <-ctx.Done():
			return nil
		case <-reloadSignals:
			slog.Info("received a reload signal", "configs", len(w.configs))
			for _, c := range w.configs {
				c.lastPolled = c.lastLoaded.reread()
				w.reload(c)
			}
		case <-polls:
			for _, c := range w.configs {
				if c.needsReload() {
					w.reload(c)
				}
			}
		}
	}
}

func (c *config) needsReload() bool {
	if current := c.lastLoaded.reread(); !current.equal(c.lastPolled) {
		c.lastPolled, c.lastChangedAt = current, time.Now()
	}
	retryDue := !c.retryAt.IsZero() && time.Now().After(c.retryAt)
	return time.Since(c.lastChangedAt) >= debounceDelay && (retryDue || !c.lastPolled.equal(c.lastLoaded))
}

func (w *Watcher) reload(c *config) {
	switch err := w.load(c); {
	case err == nil:
		slog.Info("reloaded", "config", c.name)
	case errors.Is(err, ErrPartial):
		slog.Error("cannot reload all of the configuration", "config", c.name, "error", err.Error())
	default:
		slog.Error("cannot reload; the last valid configuration stays active", "config", c.name, "error", err.Error())
	}
}

// load calls c.load with the debounced contents in c.lastPolled, since the files may have changed again.
func (w *Watcher) load(c *config) error {
	c.lastLoaded = snapshot{}
	err := c.load(func(path string) ([]byte, error) {
		f, known := c.lastPolled[path]
		if !known {
			f = readSnapshotFile(path)
		}
		c.lastLoaded[path] = f
		return f.content, f.err
	})
	if err != nil {
		// A failed load may not have read every file. The others must stay debounced, and a pipe cannot be read again.
		maps.Copy(c.lastLoaded, c.lastPolled)
	}
	c.lastPolled, c.retryAt = c.lastLoaded, time.Time{}
	if retry, ok := errors.AsType[*RetryError](err); ok {
		c.retryAt = retry.RetryAt
	}
	if err != nil {
		w.isValid.WithLabelValues(c.name).Set(0)
		return err
	}
	w.isValid.WithLabelValues(c.name).Set(1)
	w.loadedAt.WithLabelValues(c.name).SetToCurrentTime()
	return nil
}

// snapshot maps paths to the files' contents at one time.
type snapshot map[string]file

type file struct {
	content []byte
	err     error
	// isPipe is true for a file that is not regular, such as the shell's <(...). A second read would be empty or would block.
	isPipe bool
}

func readSnapshotFile(path string) (f file) {
	info, err := os.Stat(path)
	f.content, f.err = os.ReadFile(path)
	f.isPipe = err == nil && f.err == nil && !info.Mode().IsRegular()
	return f
}

// reread returns the current contents of the same paths.
func (s snapshot) reread() snapshot {
	current := maps.Clone(s)
	for path, f := range s {
		if !f.isPipe {
			current[path] = readSnapshotFile(path)
		}
	}
	return current
}

func (s snapshot) equal(other snapshot) bool {
	return maps.EqualFunc(s, other, func(a, b file) bool {
		return (a.err == nil) == (b.err == nil) && bytes.Equal(a.content, b.content)
	})
}
