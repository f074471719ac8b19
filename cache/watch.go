package cache

import (
	"sync"

	"switchboard/internal/wait"
)

// anyInvalidation is the Digest under which a watcher waits for a change of Partition.version.
var anyInvalidation Digest

// watchers has the wake channels of the Validity.Wait calls on one partition, by the entry that they wait for.
type watchers struct {
	partition *Partition

	mu       sync.Mutex
	byDigest map[Digest]map[chan<- struct{}]struct{}
}

// add makes each store of digest's entry signal wake, until remove is called.
// While a partition has watchers, the reconciler polls Redis for other replicas' invalidations.
func (w *watchers) add(digest Digest, wake chan<- struct{}) (remove func()) {
	p := w.partition
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.byDigest == nil {
		w.byDigest = map[Digest]map[chan<- struct{}]struct{}{}
		p.cache.reconciler.setWatched(p, true)
	}
	if w.byDigest[digest] == nil {
		w.byDigest[digest] = map[chan<- struct{}]struct{}{}
	}
	w.byDigest[digest][wake] = struct{}{}
	return func() {
		w.mu.Lock()
		defer w.mu.Unlock()
		delete(w.byDigest[digest], wake)
		if len(w.byDigest[digest]) == 0 {
			delete(w.byDigest, digest)
		}
		if len(w.byDigest) == 0 {
			w.byDigest = nil // A map never shrinks.
			p.cache.reconciler.setWatched(p, false)
		}
	}
}

func (w *watchers) wake(digest Digest) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for wake := range w.byDigest[digest] {
		wait.Notify(wake)
	}
}
