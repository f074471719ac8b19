package recorder

import (
	"bytes"
	"container/list"
	"slices"
	"sync"
	"time"

	"switchboard/graph"
)

const (
	// maxQueueBytes bounds what one Recorder keeps while the database is down.
	maxQueueBytes = 32 << 20
	// These are approximate sizes, without a subject's Fields.
	observationBytes, subjectBytes, pointerBytes = 384, 384, 8
	// maxRunLength is the number of equal observations of a stream that the queue keeps: the first dates a change,
	// the second confirms a removal, and the last is previousObservedAt of the next change.
	maxRunLength = 3
)

// observation is one result from the provider. It is immutable once it is in the queue.
type observation struct {
	kind        subjectKind // connectionKind for a failure
	credential  credential
	workspaceID string
	subjects    []*subject // a complete list, or one pair's settings
	fetchedAt   time.Time  // when the call was sent; zero for a failure
	receivedAt  time.Time
	freshSince  time.Time // when this replica's run of fresh snapshots began; zero for a failure

	failure      *graph.Error
	failingSince time.Time // when this replica first got this failure's code
}

// getStream returns a value that is equal for observations that replace each other.
func (o *observation) getStream() string {
	if o.kind == settingsKind {
		return o.subjects[0].key
	}
	return string(o.kind)
}

// repeats reports whether o says the same as previous, which is the observation before it in its stream.
func (o *observation) repeats(previous *observation) bool {
	if o.failure != nil || previous.failure != nil {
		isOverdue := func(o *observation) bool { return o.receivedAt.Sub(o.failingSince) >= failureDelay }
		return o.failingSince.Equal(previous.failingSince) && isOverdue(o) == isOverdue(previous)
	}
	return o.credential == previous.credential && o.workspaceID == previous.workspaceID && slices.Equal(o.subjects, previous.subjects)
}

// queue has the observations that are not committed, oldest first. It is safe for concurrent use.
type queue struct {
	mu           sync.Mutex
	entries      list.List                // of *queueEntry
	lastByStream map[string]*list.Element // of the streams that have an entry
	byteCount    int
	lastSequence uint64
	droppedCount int
}

type queueEntry struct {
	*observation
	sequence  uint64
	runLength int // 1 for an observation that does not repeat the previous one
	byteCount int // excluding the subjects that it shares with the previous one
}

// push adds o, and drops the oldest observations beyond maxQueueBytes. Their net change is still recorded, from the later ones.
func (q *queue) push(o *observation) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.lastSequence++
	entry := &queueEntry{observation: o, sequence: q.lastSequence, runLength: 1}
	last := q.lastByStream[o.getStream()]
	var previous *queueEntry
	var previousSubjects []*subject
	if last != nil {
		previous = last.Value.(*queueEntry)
		previousSubjects = previous.subjects
	}
	entry.byteCount = observationBytes + shareSubjects(o.subjects, previousSubjects)
	if previous != nil && o.repeats(previous.observation) {
		if entry.runLength = min(previous.runLength+1, maxRunLength); previous.runLength == maxRunLength {
			q.remove(last)
		}
	}
	if q.lastByStream == nil {
		q.lastByStream = map[string]*list.Element{}
	}
	q.lastByStream[o.getStream()], q.byteCount = q.entries.PushBack(entry), q.byteCount+entry.byteCount
	// maxRunLength lists are kept however large they are, so that a large account is recorded too.
	for q.byteCount > maxQueueBytes && q.entries.Len() > maxRunLength {
		q.remove(q.entries.Front())
		q.droppedCount++
	}
}

// shareSubjects replaces each of subjects that has an equal one in previous. It returns the size of what remains unshared.
func shareSubjects(subjects, previous []*subject) (byteCount int) {
	previousByKey := make(map[string]*subject, len(previous))
	for _, s := range previous {
		previousByKey[s.key] = s
	}
	for i, s := range subjects {
		if equal := previousByKey[s.key]; equal != nil && bytes.Equal(equal.Fields, s.Fields) {
			subjects[i] = equal
		} else {
			byteCount += subjectBytes + cap(s.Fields)
		}
	}
	return byteCount + pointerBytes*len(subjects)
}

// remove requires q.mu.
func (q *queue) remove(element *list.Element) {
	entry := q.entries.Remove(element).(*queueEntry)
	q.byteCount -= entry.byteCount
	if stream := entry.getStream(); q.lastByStream[stream] == element {
		delete(q.lastByStream, stream)
	}
}

// listEntries returns the entries, and leaves them in the queue.
func (q *queue) listEntries() (entries []*queueEntry) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for element := q.entries.Front(); element != nil; element = element.Next() {
		entries = append(entries, element.Value.(*queueEntry))
	}
	return entries
}

// removeThrough removes last, if it is still in the queue, and every earlier entry.
func (q *queue) removeThrough(last *queueEntry) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for q.entries.Len() > 0 && q.entries.Front().Value.(*queueEntry).sequence <= last.sequence {
		q.remove(q.entries.Front())
	}
}

func (q *queue) getCounts() (pendingCount, droppedCount int) {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.entries.Len(), q.droppedCount
}
