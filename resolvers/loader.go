package resolvers

import (
	"context"
	"sync"
	"time"

	"github.com/graph-gophers/dataloader/v7"

	"switchboard/cache"
	"switchboard/graph"
)

// loader collects the keys that one round of resolvers missed in memory. It implements engine.Loader.
//
// The dataloader deduplicates and batches the keys. The batch only starts the reads, and each field
// then waits for its own, so that a slow entry delays no other field.
type loader struct {
	reader *cache.Reader
	batch  *dataloader.Loader[cache.Key, *cache.Read] // nil until the first Wait

	currentField parkedField // what the running resolver has enqueued
	parkedFields []parkedField
	readyRetries []func() // retries of the surveys that have nothing to wait for

	waitingPairCount int // the pairs of the surveys that start to wait in this round
	externalWeight   int // of the externalReads that start in this round
}

// parkedField is a field whose resolver returned graph.ErrPending. It is retried when its first read completes, which may lead to another read.
type parkedField struct {
	keys   []cache.Key
	survey *surveyWait
	// external is a read of history. A field that has one has no keys or survey.
	external *externalRead
	retry    func()
	// refund is set by a fan-out, which is retried only when all its reads have completed. It undoes the budget charges that the retry repeats.
	refund func()
}

// enqueueKey adds key to the next batch. It returns graph.ErrPending, which the resolver must return.
func (l *loader) enqueueKey(key *cache.Key) error {
	l.currentField.keys = append(l.currentField.keys, *key)
	return graph.ErrPending
}

// surveyWait is a wait for a survey's missing keys, shared by all the fields that use the survey.
// The fetches start only at the end of the round, so that an operation that exceeds its limit costs no call.
type surveyWait struct {
	keys      []cache.Key
	isStarted bool
	read      *cache.Read // nil if there was no fetch to wait for
}

func (w *surveyWait) isDone() bool { return w.isStarted && (w.read == nil || w.read.IsDone()) }

// enqueueSurveyWait is enqueueKey for a surveyWait that is not done.
func (l *loader) enqueueSurveyWait(wait *surveyWait) error {
	l.currentField.survey = wait
	return graph.ErrPending
}

// externalRead is a read from outside the cache, shared by all the fields that need its result.
type externalRead struct {
	load   func(context.Context)
	weight int         // its memory use, in reads
	read   *cache.Read // nil until the end of the round
}

func (e *externalRead) isDone() bool { return e.read != nil && e.read.IsDone() }

// enqueueExternal is enqueueKey for an externalRead that is not done.
func (l *loader) enqueueExternal(external *externalRead) error {
	l.currentField.external = external
	l.externalWeight, external.weight = l.externalWeight+external.weight, 0 // It counts once, however many fields wait.
	return graph.ErrPending
}

func (l *loader) startBatch(_ context.Context, keys []cache.Key) []*dataloader.Result[*cache.Read] {
	results := make([]*dataloader.Result[*cache.Read], len(keys))
	for i, read := range l.reader.StartFetch(keys) {
		results[i] = &dataloader.Result[*cache.Read]{Data: read}
	}
	return results
}

// Park associates the keys that a resolver has just enqueued with the function that retries its field.
func (l *loader) Park(retry func()) {
	l.currentField.retry = retry
	l.parkedFields, l.currentField = append(l.parkedFields, l.currentField), parkedField{}
}

// pairsPerRead is the number of pairs in a waiting survey that use as much memory as one read.
const pairsPerRead = 16

// PendingReadCount returns the number of reads that the next Wait starts. Surveys are counted by their memory use.
func (l *loader) PendingReadCount() (count int) {
	count = l.waitingPairCount/pairsPerRead + l.externalWeight
	for _, field := range l.parkedFields {
		count += len(field.keys)
	}
	return count
}

// Wait starts the round's reads, and retries the fields whose reads complete first.
func (l *loader) Wait() {
	l.StartReads()
	retries := l.readyRetries
	l.readyRetries = nil
	if retries == nil {
		l.reader.Wait()
	}
	for _, retry := range retries {
		retry()
	}
}

// sendBatch returns a Read for each key of the round. The dataloader uses l.reader
// on its own goroutine, which has finished with it when sendBatch returns.
func (l *loader) sendBatch() []*cache.Read {
	if l.batch == nil {
		// Flush sends each batch at the end of its round, so the timer never fires.
		l.batch = dataloader.NewBatchedLoader(l.startBatch, dataloader.WithWait[cache.Key, *cache.Read](time.Hour))
	}
	var thunks []dataloader.Thunk[*cache.Read]
	for _, field := range l.parkedFields {
		for _, key := range field.keys {
			thunks = append(thunks, l.batch.Load(context.Background(), key))
		}
	}
	l.batch.Flush()
	reads := make([]*cache.Read, len(thunks))
	for i, thunk := range thunks {
		var err error
		if reads[i], err = thunk(); err != nil {
			panic(err) // The dataloader has recovered a panic in startBatch.
		}
	}
	return reads
}

// StartReads starts the round's reads without waiting.
func (l *loader) StartReads() {
	reads := l.sendBatch()
	for _, field := range l.parkedFields {
		onDone := field.newDoneCallback()
		for _, read := range reads[:len(field.keys)] {
			read.OnDone(onDone)
		}
		if wait := field.survey; wait != nil {
			if !wait.isStarted {
				*wait = surveyWait{isStarted: true, read: l.reader.Prefetch(wait.keys)}
			}
			if wait.read == nil {
				l.readyRetries = append(l.readyRetries, onDone)
			} else {
				wait.read.OnDone(onDone)
			}
		}
		if external := field.external; external != nil {
			if external.read == nil {
				external.read = l.reader.StartExternal(external.load)
			}
			external.read.OnDone(onDone)
		}
		reads = reads[len(field.keys):]
	}
	l.parkedFields, l.waitingPairCount, l.externalWeight = nil, 0, 0
}

// newDoneCallback returns the callback for the completion of each of the field's reads.
func (p parkedField) newDoneCallback() func() {
	if p.refund == nil {
		return sync.OnceFunc(p.retry)
	}
	remainingCount := len(p.keys)
	if p.survey != nil {
		remainingCount++
	}
	return func() {
		if remainingCount--; remainingCount == 0 {
			p.refund()
			p.retry()
		}
	}
}

// resetBatch clears the dataloader's cache, so that the same keys are read again after a refresh.
func (l *loader) resetBatch() { l.batch = nil }
