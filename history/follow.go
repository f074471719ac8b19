package history

import (
	"context"
	"database/sql"
	"fmt"
	"sync"
	"time"

	"golang.org/x/sync/singleflight"

	"switchboard/internal/memcache"
)

const (
	// pollInterval bounds how late a replica learns of another's commit. A poll is one query for all accounts. Unlike
	// LISTEN, polling has no message to lose, and works in both databases and through a connection pooler.
	pollInterval = 200 * time.Millisecond

	batchSize       = 100
	batchCacheBytes = 8 << 20
)

// head summarizes an account's log. It differs whenever a read of the log or of its times might.
type head struct {
	end            Cursor
	prunedSequence int64
	// These are sums over the current sources. A source replaces only one of its own provider, and Reason alone has several.
	sourceIDSum, fetchedAtSum int64
}

// headSet holds the result of the last poll.
type headSet struct {
	pollLock chan struct{} // a mutex that applies polls in order. Writing heads, err or polledAt needs both locks.

	mu       sync.Mutex
	heads    map[string]head          // by account; nil if the last poll failed, or before the first
	err      error                    // of the last poll
	polledAt time.Time                // when the last poll began
	watchers map[string]chan struct{} // by account; closed and deleted when its head changes
}

// Watch returns a channel that is closed when the account's history changes, or the database fails or recovers. It needs Run.
func (s *Store) Watch(account string) <-chan struct{} {
	h := &s.headSet
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.watchers[account] == nil {
		h.watchers[account] = make(chan struct{})
	}
	return h.watchers[account]
}

func (s *Store) getHead(account string) (_ head, ok bool) {
	h := &s.headSet
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.heads[account], h.heads != nil
}

// GetEnd returns the position of the account's newest event, as of the last poll. ok is false unless that poll succeeded.
func (s *Store) GetEnd(account string) (end Cursor, ok bool) {
	head, ok := s.getHead(account)
	return head.end, ok
}

// ReadEnd is GetEnd after a new poll.
func (s *Store) ReadEnd(ctx context.Context, account string) (Cursor, error) {
	if err := s.getTimeoutError(); err != nil {
		return Cursor{}, err
	}
	heads, err := s.poll(ctx)
	return heads[account].end, err
}

// poll reads the head of every log, and signals the watchers of those that changed. Concurrent calls share a query that
// began after them.
func (s *Store) poll(ctx context.Context) (map[string]head, error) {
	h, calledAt := &s.headSet, time.Now()
	select {
	case h.pollLock <- struct{}{}:
		defer func() { <-h.pollLock }()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	if h.polledAt.After(calledAt) {
		return h.heads, h.err
	}

	startTime := time.Now()
	heads, err := s.readHeads(ctx)
	if err != nil && ctx.Err() != nil {
		return nil, err
	}
	if err != nil {
		s.isConnected.Store(false) // The database may return empty, or with another schema.
	}
	s.availability.recordResult(readOperation, err)

	h.mu.Lock()
	defer h.mu.Unlock()
	for account, changed := range h.watchers {
		if heads[account] != h.heads[account] || (heads == nil) != (h.heads == nil) {
			close(changed)
			delete(h.watchers, account)
		}
	}
	h.heads, h.err, h.polledAt = heads, err, startTime
	return heads, err
}

func (s *Store) readHeads(ctx context.Context) (map[string]head, error) {
	heads := map[string]head{}
	if err := s.read(ctx, func(ctx context.Context, tx *sql.Tx) error {
		var account string
		var h head
		return scanRows(ctx, tx, `
			SELECT name, log_id, last_sequence, pruned_sequence, sum(s.id), CAST(coalesce(sum(fetched_at), 0) AS bigint)
			FROM history_accounts a JOIN history_sources s ON a.id = account_id WHERE is_current GROUP BY a.id`, nil,
			[]any{&account, &h.end.logID, &h.end.sequence, &h.prunedSequence, &h.sourceIDSum, &h.fetchedAtSum}, func() error {
				heads[account] = h
				return nil
			})
	}); err != nil {
		return nil, err
	}
	return heads, nil
}

// Batch is the consecutive events of a log that follow a cursor. It is shared, and must not be modified.
type Batch struct {
	Events []Event
	// End is the cursor for the next Batch.
	End Cursor
}

type batchKey struct {
	account     string
	after       Cursor
	sourceIDSum int64 // A batch is not served after its workspace was replaced.
}

// batchCache lets all the followers of a log share each read. They do not filter in the database, so those that are
// up to date have the same cursor.
type batchCache struct {
	batches *memcache.Cache[batchKey, *Batch]
	reads   singleflight.Group
}

func newBatchCache() *batchCache {
	return &batchCache{batches: memcache.New(memcache.Options[batchKey, *Batch]{MaxBytes: batchCacheBytes, Weigh: weighBatch})}
}

func weighBatch(_ batchKey, batch *Batch) int {
	size := 256
	for _, event := range batch.Events {
		size += 384 + len(event.SubjectName) + 96*len(event.AffectedReasons)
		for _, change := range event.Changes {
			size += 96 + len(change.Before) + len(change.After)
		}
	}
	return size
}

func (s *Store) newBatchKey(account string, after Cursor) batchKey {
	head, _ := s.getHead(account)
	return batchKey{account, after, head.sourceIDSum}
}

// GetBatch returns the result of ReadBatch if it is in memory, and otherwise nil.
func (s *Store) GetBatch(account string, after Cursor) *Batch {
	batch, _ := s.batchCache.batches.GetIfPresent(s.newBatchKey(account, after))
	return batch
}

// ReadBatch returns the next events after a cursor, or ErrCursorExpired. Concurrent calls share one query.
func (s *Store) ReadBatch(ctx context.Context, account string, after Cursor) (*Batch, error) {
	key := s.newBatchKey(account, after)
	shared := s.batchCache.reads.DoChan(fmt.Sprint(key), func() (any, error) {
		if batch, ok := s.batchCache.batches.GetIfPresent(key); ok {
			return batch, nil
		}
		page, err := s.ReadPage(context.WithoutCancel(ctx), account, Query{After: after, Limit: batchSize, OldestFirst: true})
		batch := &Batch{page.Events, page.End}
		if page.HasNext {
			batch.End = page.Events[len(page.Events)-1].Cursor
		}
		if err == nil && after.IsBefore(batch.End) {
			s.batchCache.batches.Set(key, batch)
		}
		return batch, err
	})
	select {
	case result := <-shared:
		return result.Val.(*Batch), result.Err
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}
