package recorder

import (
	"context"
	"crypto/rand"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"switchboard/graph"
	"switchboard/history"
	"switchboard/internal/wait"
	"switchboard/resolvers"
)

const (
	retryInterval = 500 * time.Millisecond
	// catchUpDelay is how long a replica whose observations begin after a gap in the history waits for one that has observed
	// the gap. Once a later list is stored, the earlier ones are discarded.
	catchUpDelay = 4 * retryInterval
	// commitDelay collects the results of several polls into one transaction.
	commitDelay = time.Second
	// flushTimeout bounds the last commit, when a Recorder stops.
	flushTimeout = 2 * time.Second
	// maxBatchRows ends a transaction once it has this many events and subjects.
	maxBatchRows = 2000

	minLeaseDuration, maxLeaseDuration = time.Second, 30 * time.Second
)

// Options are the same for every Recorder.
type Options struct {
	// Root has the cache, and the store in its History.
	Root *resolvers.Root
	// SettingsPollRate is the number of calls a second for an account's Reasons and settings. 0 disables them.
	SettingsPollRate float64
}

// Recorder records one account at one provider, across changes of its credential.
type Recorder struct {
	rules
	root          *resolvers.Root
	account       string
	id            string // the holder of the lease
	ttl           time.Duration
	leaseDuration time.Duration

	queue  queue
	wake   chan struct{}
	poller *poller                    // nil unless arePollsEnabled
	latest atomic.Pointer[freshState] // nil unless the last snapshot was fresh

	isCommitScheduled atomic.Bool

	// These are used only by Run.
	status, workspace *storedSource // the same for a provider without workspaces
	delayedFor        *observation  // the last for which catchUpDelay has elapsed
	databaseUpSince   time.Time     // the start of the last retry
}

// freshState is the context of a fresh snapshot.
type freshState struct {
	*Observer
	workspaceID string
}

// New returns a Recorder, which writes nothing until Run is called.
func New(options Options, account string, provider graph.Provider) *Recorder {
	ttl, settingsMaxAge := options.Root.GetMaxAges()
	r := &Recorder{
		minRemovalGap: min(ttl/3, time.Second), arePollsEnabled: provider == graph.ProviderReason && options.SettingsPollRate > 0,
		root: options.Root, account: account, id: rand.Text(), ttl: ttl, leaseDuration: min(max(ttl, minLeaseDuration), maxLeaseDuration),
		wake: make(chan struct{}, 1), status: &storedSource{Account: account, Provider: provider},
	}
	r.workspace = r.status
	if r.arePollsEnabled {
		r.poller = newPoller(r, options.SettingsPollRate, settingsMaxAge)
	}
	return r
}

// GetQueueCounts returns the number of observations that wait for the database, and the number that have been dropped.
func (r *Recorder) GetQueueCounts() (pendingCount, droppedCount int) { return r.queue.getCounts() }

// Observer passes the snapshots of one credential to a Recorder.
type Observer struct {
	recorder   *Recorder
	reader     *resolvers.Poller
	credential credential

	lastFetchedAt time.Time
	freshSince    time.Time
	failureCode   graph.Code // "" after a fresh snapshot
	failingSince  time.Time
}

// NewObserver must be called when the account's credential is loaded. reader must use that credential.
func (r *Recorder) NewObserver(secret string, reader *resolvers.Poller) *Observer {
	return &Observer{recorder: r, reader: reader, credential: newCredential(r.account, secret)}
}

// Observe queues snapshot, and does not block. Calls must not overlap.
func (o *Observer) Observe(snapshot resolvers.Snapshot) {
	r := o.recorder
	next := &observation{kind: connectionKind, credential: o.credential, receivedAt: getNow()}
	if snapshot.State != graph.SourceStateFresh {
		r.latest.Store(nil)
		if o.failureCode != snapshot.Err.Code {
			o.failureCode, o.failingSince = snapshot.Err.Code, next.receivedAt
		}
		next.failure, next.failingSince = snapshot.Err, o.failingSince
	} else {
		r.latest.Store(&freshState{o, snapshot.WorkspaceID})
		if snapshot.FetchedAt.Equal(o.lastFetchedAt) {
			return
		}
		if o.failureCode != "" || o.lastFetchedAt.IsZero() {
			o.freshSince = next.receivedAt
		}
		o.failureCode, o.lastFetchedAt, next.freshSince = "", snapshot.FetchedAt, o.freshSince
		next.workspaceID, next.fetchedAt = snapshot.WorkspaceID, roundTime(snapshot.FetchedAt)
		for _, connection := range snapshot.Connections {
			next.subjects = append(next.subjects, newConnectionSubject(connection))
		}
	}
	r.enqueue(next)
}

// enqueue wakes Run at once for a list, and within commitDelay for settings.
func (r *Recorder) enqueue(o *observation) {
	r.queue.push(o)
	if o.kind != settingsKind {
		wait.Notify(r.wake)
	} else if !r.isCommitScheduled.Swap(true) {
		time.AfterFunc(min(commitDelay, r.ttl/3), func() {
			r.isCommitScheduled.Store(false)
			wait.Notify(r.wake)
		})
	}
}

// Run commits the observations and polls settings until ctx is canceled. It then commits what is left, and releases the lease.
func (r *Recorder) Run(ctx context.Context) {
	var polls sync.WaitGroup
	var leaseTicks <-chan time.Time
	if r.poller != nil {
		polls.Go(func() { r.poller.run(ctx) })
		leaseTicks = time.Tick(r.leaseDuration / 3)
	}
	wait.Notify(r.wake) // The first batch publishes the retained plugins, even without an observation.
	for ctx.Err() == nil {
		select {
		case <-r.wake:
		case <-leaseTicks:
		case <-ctx.Done():
		}
		for ctx.Err() == nil && r.recordAll(ctx, false) != nil { // The store logs and counts the error.
			wait.Sleep(ctx, retryInterval)
			r.databaseUpSince = getNow()
		}
	}
	polls.Wait()
	flushCtx, cancel := context.WithTimeout(context.WithoutCancel(ctx), flushTimeout)
	defer cancel()
	_ = r.recordAll(flushCtx, true)
}

// recordAll commits until the queue is empty.
func (r *Recorder) recordAll(ctx context.Context, isStopping bool) error {
	for {
		isDone, err := r.recordBatch(ctx, r.queue.listEntries(), isStopping)
		if !errors.Is(err, history.ErrConflict) && (isDone || err != nil) {
			return err
		}
	}
}

// recordBatch reads the sources, applies the first of entries that fit one transaction for each, and commits. It updates the lease too.
func (r *Recorder) recordBatch(ctx context.Context, entries []*queueEntry, isStopping bool) (isDone bool, _ error) {
	store := r.root.History
	if err := r.selectWorkspace(ctx, entries); err != nil {
		return false, err
	}
	// A new credential is committed before its subjects. So if data has them, status, which is read second, has the credential.
	data, err := r.workspace.newDraft(ctx, store)
	status := data
	if err == nil && r.workspace != r.status {
		status, err = r.status.newDraft(ctx, store)
	}
	if err != nil {
		return false, err
	}
	r.publishPlugins(data) // Surveys must not wait for a commit, which fails while the database is full.
	if first := r.findFirstAfterGap(data, entries); first != nil && first != r.delayedFor && !isStopping {
		r.delayedFor = first
		wait.Sleep(ctx, catchUpDelay)
		return false, nil
	}

	appliedCount := r.applyEntries(status, data, entries)
	latest := r.latest.Load()
	canPoll := r.poller != nil && !isStopping && latest != nil && latest.credential.Fingerprint == status.Status.Credential.Fingerprint
	isLeaseHeld := status.Lease.update(r.id, canPoll, r.leaseDuration)
	if data != status {
		err = data.commit(ctx, store)
	}
	if err == nil {
		err = status.commit(ctx, store)
	}
	if appliedCount > 0 && (err == nil || errors.Is(err, history.ErrOlderFetch)) { // A retry would be as old.
		r.queue.removeThrough(entries[appliedCount-1])
	}
	if err != nil {
		return false, err
	}

	r.publishPlugins(data)
	if r.poller != nil {
		r.poller.updatePlan(data, isLeaseHeld)
	}
	return appliedCount == len(entries), nil
}

// publishPlugins adds the retained plugins of a workspace's draft to the account's surveys.
func (r *Recorder) publishPlugins(data *draft) {
	if workspaceID := data.source.WorkspaceID; workspaceID != "" {
		r.root.SetStoredPlugins(r.account, workspaceID, data.listRetainedPlugins())
	}
}

// selectWorkspace sets r.workspace to the source of the first entry that is not a failure. Until there has been one, it selects
// the stored workspace, so that surveys have its retained plugins before the provider responds.
func (r *Recorder) selectWorkspace(ctx context.Context, entries []*queueEntry) (err error) {
	key := r.workspace.SourceKey
	if index := slices.IndexFunc(entries, func(entry *queueEntry) bool { return entry.failure == nil }); index >= 0 {
		key.WorkspaceID = entries[index].workspaceID
	} else if key.Provider == graph.ProviderReason && key.WorkspaceID == "" {
		key.WorkspaceID, err = r.root.History.ReadWorkspaceID(ctx, r.account, key.Provider)
	}
	if err == nil && key != r.workspace.SourceKey {
		r.workspace = &storedSource{SourceKey: key}
	}
	return err
}

// findFirstAfterGap returns the first list of connections in entries, if at least one fetch is missing between it and the stored one.
func (r *Recorder) findFirstAfterGap(data *draft, entries []*queueEntry) *observation {
	storedAt := data.Connections.FetchedAt
	for _, entry := range entries {
		if entry.kind == connectionKind && entry.failure == nil {
			if storedAt.IsZero() || entry.fetchedAt.Sub(storedAt) <= r.ttl*3/2 {
				return nil
			}
			return entry.observation
		}
	}
	return nil
}

// applyEntries applies entries in order, and returns how many it has applied completely.
func (r *Recorder) applyEntries(status, data *draft, entries []*queueEntry) (appliedCount int) {
	for i, entry := range entries {
		o := entry.observation
		switch {
		case o.failure == nil && o.workspaceID != data.source.WorkspaceID, len(data.events)+len(data.changed) >= maxBatchRows:
			return i
		case status.Status.isReplaced(o, r.databaseUpSince, r.ttl):
		case o.kind == connectionKind && status.applyStatus(o, r.ttl):
			return i // The next batch has the subjects of o.
		case o.failure != nil, o.credential.Fingerprint != status.Status.Credential.Fingerprint:
		case o.kind == settingsKind:
			r.applySettings(data, o)
		default:
			if r.applyList(data, o); data.initialState.Connections.FetchedAt.IsZero() {
				return i + 1 // The time of the first commit's list is the baseline's.
			}
		}
	}
	return len(entries)
}
