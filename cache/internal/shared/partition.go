package shared

import (
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"switchboard/internal/redisconn"
	"switchboard/internal/times"
	"switchboard/upstream"
	"switchboard/upstream/ratelimit"
)

// Watermarks are timestamps that only increase, in local time. Each is zero until its first event.
type Watermarks struct {
	InvalidatedAt time.Time // entries fetched before this time are invalid
	ratelimit.BackoffState
}

// The indexes of the watermarks, in the order of watermarks.lua.
const (
	invalidatedAtIndex = iota
	unauthorizedAtIndex
	cooldownUntilIndex
	unavailableUntilIndex
	watermarkCount
)

type watermarkTimes [watermarkCount]time.Time

func (w Watermarks) toArray() watermarkTimes {
	return watermarkTimes{w.InvalidatedAt, w.UnauthorizedAt, w.CooldownUntil, w.UnavailableUntil}
}

// Trust is what a replica knows about a credential.
type Trust string

const (
	Untrusted Trust = "untrusted" // It may be invented, so it creates no watermarks in Redis.
	Admitted  Trust = "admitted"  // It has passed admission control.
	Verified  Trust = "verified"  // The provider has accepted it.
)

// State is the input of every operation: a snapshot of what the replica knows.
type State struct {
	Watermarks
	Trust        Trust
	WatermarkTTL time.Duration // the minimum time for which Redis must keep the watermarks
}

// Update is what an operation learned from Redis. It is the zero value if Redis did not reply.
type Update struct {
	// Watermarks are the latest received from other replicas, in this reply or an earlier one. A delta would be unsafe:
	//
	//  1. Goroutine A merges a reply that has a new invalidation, and is descheduled before it applies its Update.
	//  2. Goroutine B merges a reply that has the same invalidation, so its delta is empty.
	//  3. B's caller considers itself synchronized, and serves an invalidated entry.
	Watermarks
	SyncedAt   time.Time // when the script was sent
	IsVerified bool      // on any replica

	HasNewWatermark bool // This reply was the first to contain one of Watermarks.
	HasLostData     bool // Redis had lost watermarks, and so perhaps other keys too.
	NeedsSync       bool // The replica has a watermark that Redis lacks.
}

// Partition is one credential's data in Redis. It is safe for concurrent use.
type Partition struct {
	client    *Client
	getSealer func() *sealer // derives the keys on first use

	mu         sync.Mutex
	watermarks [watermarkCount]watermark
	clock      clockSample // the most recently sent
	jumpedAt   time.Time   // when a jump of the server's clock was last detected
}

// watermark is the last value that Redis is known to have had. Each conversion between the two clocks rounds up,
// so a value is converted only once. Later scripts resend redisTime, and the error does not accumulate.
type watermark struct {
	redisTime  redisTime
	localTime  time.Time // redisTime, converted
	publishing time.Time // a later local value that a running script carries, and no other script may send
	received   time.Time // the latest value that came from another replica
}

func (w *watermark) needsPublishing(local time.Time) bool {
	return local.After(times.Latest(w.localTime, w.publishing))
}

// NewPartition does not access Redis.
func (c *Client) NewPartition(provider, credential string) *Partition {
	return &Partition{client: c, getSealer: sync.OnceValue(func() *sealer { return newSealer(provider, credential) })}
}

// IsAvailable reports whether the Redis node and slot of p's keys accept commands. p may be nil.
func (p *Partition) IsAvailable() bool {
	return p != nil && p.client.conn.IsAvailable(p.getSealer().formatKey(watermarksSuffix))
}

// Sync exchanges watermarks with Redis. It is the only operation that publishes new ones.
func (p *Partition) Sync(state State) Update {
	_, update := p.runScript(state, syncScript, nil)
	return update
}

// runScript runs a script that starts with watermarks.lua. The reply is nil if Redis is unavailable or the script failed.
func (p *Partition) runScript(state State, script *redis.Script, keys []string, args ...string) (*reply, Update) {
	if !p.IsAvailable() {
		return nil, Update{}
	}
	command, sent := p.newCommand(state, script, keys, args)
	p.client.conn.Run(command)
	reply := parseReply(command)
	return reply, p.mergeReply(state, sent, reply)
}

// publication is the new watermarks that one script carries. Each is sent as its age at measuredAt.
type publication struct {
	times      watermarkTimes
	measuredAt time.Time
}

// newCommand prepends the key and arguments of watermarks.lua to keys and args.
func (p *Partition) newCommand(state State, script *redis.Script, keys, args []string) (*redisconn.Command, publication) {
	keys = append([]string{p.getSealer().formatKey(watermarksSuffix)}, keys...)
	p.mu.Lock()
	defer p.mu.Unlock()
	sent := publication{measuredAt: time.Now()}
	prefix := []string{
		p.clock.getLowerBound(sent.measuredAt).String(), formatMilliseconds(state.WatermarkTTL), formatMilliseconds(upstream.MaxCooldown), string(state.Trust),
	}
	for i, local := range state.toArray() {
		w, age := &p.watermarks[i], ""
		// The time that a script spends in transit makes its new watermarks late, so only the smallest script carries them.
		if script == syncScript && w.needsPublishing(local) {
			w.publishing, sent.times[i], age = local, local, formatMicroseconds(sent.measuredAt.Sub(local))
		}
		prefix = append(prefix, w.redisTime.String(), age)
	}
	return newCommand(script, keys, append(prefix, args...)...), sent
}

// reply is the result of a script that starts with watermarks.lua.
type reply struct {
	clock       clockSample
	watermarks  [watermarkCount]redisTime
	isStored    bool // false if the script could not create its state: at maxmemory, or for an Untrusted credential
	wasRepaired bool // Redis had lost a watermark that the script resent.
	isVerified  bool
	values      []string // the output of the rest of the script
}

func parseReply(command *redisconn.Command) *reply {
	const prefixLength = 5 + watermarkCount
	fields := command.Reply
	if len(fields) < prefixLength {
		return nil
	}
	parseTime := parseNumber[redisTime]
	r := &reply{
		clock:    clockSample{now: parseTime(fields[1]), offset: parseTime(fields[2]), epoch: parseTime(fields[3]), sentAt: command.SentAt, receivedAt: command.ReceivedAt},
		isStored: fields[0] != "unstored", wasRepaired: fields[0] == "repaired",
		isVerified: fields[prefixLength-1] == "verified", values: fields[prefixLength:],
	}
	for i := range r.watermarks {
		r.watermarks[i] = parseTime(fields[4+i])
	}
	return r
}

// mergeReply updates p.watermarks and p.clock from r, which is nil if the script failed.
func (p *Partition) mergeReply(state State, sent publication, r *reply) Update {
	p.mu.Lock()
	defer p.mu.Unlock()
	for i, published := range sent.times {
		if w := &p.watermarks[i]; w.publishing.Equal(published) {
			w.publishing = time.Time{}
		}
	}
	if r == nil {
		return Update{}
	}
	isNewEpoch := p.clock.isValid() && r.clock.epoch != p.clock.epoch
	update := Update{SyncedAt: r.clock.sentAt, IsVerified: r.isVerified, HasLostData: r.isStored && (r.wasRepaired || isNewEpoch)}
	p.recordClockSample(r.clock)

	for i, local := range state.toArray() {
		w := &p.watermarks[i]
		if published := sent.times[i]; !published.IsZero() { // Compute the same timestamp as the script did from the age.
			w.redisTime, w.localTime = max(w.redisTime, r.clock.now.add(-sent.measuredAt.Sub(published))), times.Latest(w.localTime, published)
		}
		if r.watermarks[i] > w.redisTime {
			received := r.clock.toLatestLocalTime(r.watermarks[i])
			w.redisTime, w.localTime = r.watermarks[i], times.Latest(w.localTime, received)
			if i == invalidatedAtIndex { // A timestamp from before a jump cannot be converted. jumpedAt is a safe upper bound.
				received = times.Latest(received, p.jumpedAt)
			}
			w.received, update.HasNewWatermark = times.Latest(w.received, received), true
		}
		update.NeedsSync = update.NeedsSync || r.isStored && w.needsPublishing(times.Latest(local, w.received))
	}
	update.InvalidatedAt, update.UnauthorizedAt = p.watermarks[invalidatedAtIndex].received, p.watermarks[unauthorizedAtIndex].received
	update.CooldownUntil, update.UnavailableUntil = p.watermarks[cooldownUntilIndex].received, p.watermarks[unavailableUntilIndex].received
	return update
}

// recordClockSample requires p.mu.
func (p *Partition) recordClockSample(sample clockSample) {
	if sample.hasJumpedSince(p.clock) {
		p.jumpedAt = sample.receivedAt
		// The stored timestamp of an active cooldown may now end it early. Clearing localTime makes Sync publish it again.
		for _, i := range []int{cooldownUntilIndex, unavailableUntilIndex} {
			if w := &p.watermarks[i]; w.localTime.After(sample.receivedAt) {
				w.localTime = time.Time{}
			}
		}
	}
	if !sample.sentAt.Before(p.clock.sentAt) {
		p.clock = sample
	}
}

// toLocalFetchTime converts an entry's timestamp. It returns the zero time if the entry is invalidated.
//
// Fetch times round down and InvalidatedAt rounds up, so an entry fetched just after an invalidation
// could appear older than it. The result is therefore clamped to InvalidatedAt.
func (p *Partition) toLocalFetchTime(clock clockSample, fetchedAt redisTime) time.Time {
	p.mu.Lock()
	defer p.mu.Unlock()
	invalidatedAt := p.watermarks[invalidatedAtIndex]
	if fetchedAt < invalidatedAt.redisTime {
		return time.Time{}
	}
	return times.Latest(clock.toEarliestLocalTime(fetchedAt), invalidatedAt.localTime)
}

// newCurrentHeader is the inverse of toLocalFetchTime. It uses the latest clock sample and epoch.
func (p *Partition) newCurrentHeader(fetchedAt time.Time) header {
	p.mu.Lock()
	defer p.mu.Unlock()
	h := header{p.clock.epoch, p.clock.toEarliestRedisTime(fetchedAt)}
	if invalidatedAt := p.watermarks[invalidatedAtIndex]; !fetchedAt.Before(invalidatedAt.localTime) {
		h.fetchedAt = max(h.fetchedAt, invalidatedAt.redisTime)
	}
	return h
}
