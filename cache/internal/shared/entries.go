package shared

import (
	"crypto/rand"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"switchboard/upstream/apierror"
)

const (
	// MaxLookupSize is the most queries for one Lookup, so that a script blocks Redis for only a few milliseconds.
	MaxLookupSize = 512
	// CompressionRatio is the approximate ratio of a catalog's JSON to its size in Redis.
	CompressionRatio = 8
	// LeaseExtensionInterval is how often the holder of a lease must call Extend.
	LeaseExtensionInterval = minLeaseTTL / 4

	minLeaseTTL = 1500 * time.Millisecond
	leaseSuffix = ":lease"
	// maxStoreAttempts allows for chunks that are evicted between two scripts. After that, the lease is only released.
	maxStoreAttempts = 3
)

// Query selects one entry.
type Query struct {
	Key string // from FormatKey
	// RejectedHeader is the Result.Header of a value that the caller has already read and found too old or corrupt.
	// Redis treats that value as missing, and does not send it again.
	RejectedHeader string
}

// Status is the outcome of a Query.
type Status int

const (
	Missing   Status = iota // There is no valid value other than Query.RejectedHeader's and no other fetch holds the lease, or Redis did not reply.
	Found                   // Open returns the value.
	TooLarge                // The value is longer than maxValueBytes, and is not in the Result.
	LeaseHeld               // There is no valid value other than Query.RejectedHeader's, and another fetch holds the lease.
)

// Result is the reply to a Query.
type Result struct {
	Status     Status
	ValueBytes int    // set for Found and TooLarge; it includes an estimate for the value's chunks
	Lease      *Lease // set by Acquire for Missing

	header    string
	record    StoredRecord
	fetchedAt redisTime
	isValid   bool        // The value was decrypted.
	clock     clockSample // valid if the value was found or the lease acquired
}

// Header identifies the value of a Found result.
func (r Result) Header() string { return r.header }

const recoveryPollInterval = 50 * time.Millisecond

// Lease is a lock on one entry, which makes other replicas wait for its holder's call instead of repeating it.
// It is best effort: without a reply from Redis, Acquire returns a Lease that is not held, and the caller proceeds.
type Lease struct {
	key, holderID string
	clock         clockSample // at acquisition; invalid if Redis did not reply
	wasRequested  bool        // the script was sent, so Redis may have the lease even if it did not reply
	isReleased    atomic.Bool
}

// IsHeld reports whether Redis replied "acquired" and Store has not run.
// The lease may have expired or, at maxmemory, never been written.
func (l *Lease) IsHeld() bool { return l.clock.isValid() && !l.isReleased.Load() }

// FormatKey returns the Redis key of an entry. It does not reveal resource or args.
func (p *Partition) FormatKey(resource string, args []string) string {
	return p.getSealer().formatEntryKey(resource, args)
}

// Lookup reads entries in one round trip. It returns a Result for each query, and acquires no lease.
func (p *Partition) Lookup(state State, queries []Query, maxValueBytes int) ([]Result, Update) {
	return p.runLookup(state, queries, "", maxValueBytes)
}

// Acquire is Lookup for one entry that also, atomically, acquires its lease if the status is Missing.
// The caller must then pass Result.Lease to Store.
func (p *Partition) Acquire(state State, query Query, maxValueBytes int) (Result, Update) {
	holderID, isAvailable := rand.Text(), p.IsAvailable()
	results, update := p.runLookup(state, []Query{query}, holderID, maxValueBytes)
	result := results[0]
	if result.Status == Missing {
		result.Lease = &Lease{key: query.Key, holderID: holderID, clock: result.clock, wasRequested: isAvailable}
		p.client.leaseCount.Add(1)
	}
	return result, update
}

func (p *Partition) runLookup(state State, queries []Query, holderID string, maxValueBytes int) ([]Result, Update) {
	var keys []string
	args := []string{holderID, formatMilliseconds(p.client.leaseTTL), strconv.Itoa(maxValueBytes)}
	for _, query := range queries {
		keys, args = append(keys, query.Key, query.Key+leaseSuffix), append(args, query.RejectedHeader)
	}
	results := make([]Result, len(queries))
	reply, update := p.runScript(state, lookupScript, keys, args...)
	if reply == nil {
		return results, update
	}
	for i, value := range reply.values {
		switch length, isLarge := strings.CutPrefix(value, "large "); {
		case value == "missing":
		case value == "acquired":
			results[i].clock = reply.clock
		case value == "held":
			results[i].Status = LeaseHeld
		case isLarge:
			results[i] = Result{Status: TooLarge, ValueBytes: int(parseNumber[int64](length))}
		default:
			results[i] = p.newFoundResult(queries[i].Key, value, reply.clock)
			if results[i].ValueBytes > maxValueBytes {
				results[i] = Result{Status: TooLarge, ValueBytes: results[i].ValueBytes}
			}
		}
	}
	return results, update
}

func (p *Partition) newFoundResult(key, value string, clock clockSample) Result {
	result := Result{Status: Found, ValueBytes: len(value), header: strings.Clone(value[:min(len(value), headerSize)]), clock: clock}
	result.record, result.fetchedAt, result.isValid = openRecord(p.getSealer(), key, value)
	if m := result.record.manifest; m != nil && len(m.names) > 0 {
		result.ValueBytes += m.decodedLen / CompressionRatio
	}
	return result
}

// Open returns the record that was Found. ok is false if the value is corrupt.
func (p *Partition) Open(result Result) (_ StoredRecord, ok bool) {
	record := result.record
	record.FetchedAt = p.toLocalFetchTime(result.clock, result.fetchedAt)
	record.ClampOffset = record.FetchedAt.Sub(result.clock.toEarliestLocalTime(result.fetchedAt))
	return record, result.isValid
}

// Decode returns the denial if record.IsDenial, and otherwise the JSON of the payload. It reads the record's chunks from
// Redis, and returns an error if one has been evicted or replaced.
func (p *Partition) Decode(key string, record StoredRecord) (payloadJSON []byte, denial *apierror.Error, err error) {
	if record.manifest == nil {
		return record.decode()
	}
	payloadJSON, err = p.readChunks(key, record.manifest)
	return payloadJSON, nil, err
}

// Extend resets the TTL of lease.
func (p *Partition) Extend(state State, lease *Lease) Update {
	_, update := p.runScript(state, extendScript, []string{lease.key + leaseSuffix}, lease.holderID, formatMilliseconds(p.client.leaseTTL))
	return update
}

// Store writes record, which is nil if the fetch had no result, and releases lease in the same script.
// The entry expires ttl after record.FetchedAt.
func (p *Partition) Store(state State, lease *Lease, record *Record, ttl time.Duration) {
	defer p.client.leaseCount.Add(-1)
	defer lease.isReleased.Store(true)
	if lease.wasRequested && (!lease.IsHeld() || !p.IsAvailable()) {
		go p.releaseAfterRecovery(state, lease)
	}
	var h header
	switch {
	case record != nil && record.Denial != nil:
		// A denial only withholds data, so it is safe in any epoch, even if Redis was down or flushed during the call.
		h = p.newCurrentHeader(record.FetchedAt)
	case !lease.IsHeld(): // There is no clock sample from before the call.
		return
	case record != nil:
		// With the lease's clock sample, the timestamp is no earlier than any watermark that was known before the call.
		h = header{lease.clock.epoch, lease.clock.toEarliestRedisTime(record.FetchedAt)}
	}
	p.runStore(state, lease.key, lease.holderID, record, h, ttl)
}

// releaseAfterRecovery releases a lease whose Acquire or Store a Redis fault interrupted.
// Otherwise the other replicas would wait for it to expire.
func (p *Partition) releaseAfterRecovery(state State, lease *Lease) {
	for !p.IsAvailable() {
		select {
		case <-p.client.Done():
			return
		case <-time.After(recoveryPollInterval):
		}
	}
	p.runStore(state, lease.key, lease.holderID, nil, header{}, 0)
}

// RepublishDenial writes a denial that Redis may have lost, unless key has a newer entry.
func (p *Partition) RepublishDenial(state State, key string, record Record, ttl time.Duration) {
	p.runStore(state, key, "", &record, p.newCurrentHeader(record.FetchedAt), ttl)
}

// runStore ignores the reply's watermarks, because the time to send a large value makes it an imprecise clock sample.
// Its first script sends only the names of the record's chunks. If Redis lacks some, a second script sends those.
func (p *Partition) runStore(state State, key, holderID string, record *Record, h header, ttl time.Duration) {
	if !p.IsAvailable() {
		return
	}
	var value string
	var chunks []chunk
	if record != nil && !record.FetchedAt.Before(state.InvalidatedAt) {
		value, chunks = record.seal(p.getSealer(), key, h)
	}
	for attempt := 1; ; attempt++ {
		args := []string{holderID}
		if value != "" && attempt <= maxStoreAttempts {
			if remaining := time.Until(record.FetchedAt.Add(ttl)); remaining >= time.Millisecond {
				args = append(args, formatMilliseconds(remaining), value)
				for _, c := range chunks {
					args = append(args, c.name, c.sealed)
				}
			}
		}
		command, _ := p.newCommand(state, storeScript, []string{key, key + leaseSuffix, key + chunksSuffix}, args)
		p.client.conn.RunBackground(command)
		reply := parseReply(command)
		if reply == nil || len(reply.values) == 0 {
			return
		}
		sealChunks(p.getSealer(), key, chunks, reply.values)
	}
}
