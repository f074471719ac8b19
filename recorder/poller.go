package recorder

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"switchboard/internal/times"
	"switchboard/internal/wait"
)

const (
	// maxSettingsAge is the default maxAge of a survey. Settings are polled at 4/5 of it, before a caller's read would renew them.
	maxSettingsAge = 15 * time.Minute
	// shortInterval is the interval between polls of the Reasons, and before a failed poll is repeated.
	shortInterval = time.Minute
	// The list of Reasons uses at most 1/reasonsShareDivisor of the rate, at one call for each reasonsPerCall.
	reasonsShareDivisor, reasonsPerCall = 10, 200
	// maxConcurrentPolls lets polls continue while some calls hang.
	maxConcurrentPolls = 8
	// minScanInterval is the least time between two searches for due polls, however short --settings-max-age is.
	minScanInterval = 10 * time.Millisecond
)

// poller fetches the account's Reasons and settings while its Recorder has the lease.
type poller struct {
	recorder *Recorder
	limiter  *rate.Limiter
	maxAge   time.Duration // of settings
	interval time.Duration // between the polls of a pair
	wake     chan struct{}

	mu   sync.Mutex
	plan *plan // nil without the lease
	// lastPolls is what this replica's cache has, so it is cleared when that is invalidated.
	lastPolls map[pair]lastPoll
	cacheID   cacheID
}

// pair identifies settings. The zero pair is the list of Reasons.
type pair struct{ reasonID, slug string }

// plan is what to poll, according to the stored subjects. It is immutable.
type plan struct {
	workspaceID    string
	reasonIDs      []string
	brokenAtBySlug map[string]time.Time
	// polledAt orders the pairs that this replica has not polled, so that a restart continues with the oldest.
	polledAt map[pair]time.Time
}

type lastPoll struct{ startedAt, dueAt time.Time }

// cacheID changes when the cache entries of earlier polls can no longer be served.
type cacheID struct {
	observer          *Observer
	invalidationCount uint64
}

func newPoller(recorder *Recorder, callsPerSecond float64, settingsMaxAge time.Duration) *poller {
	maxAge := min(maxSettingsAge, settingsMaxAge)
	return &poller{
		recorder: recorder, limiter: rate.NewLimiter(rate.Limit(callsPerSecond), 1), maxAge: maxAge, interval: maxAge * 4 / 5,
		wake: make(chan struct{}, 1), lastPolls: map[pair]lastPoll{},
	}
}

func (p *poller) getPlan() *plan {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.plan
}

// updatePlan is called after each commit. Without one, as while the database is down, polls continue with the last plan.
func (p *poller) updatePlan(stored *draft, isLeaseHeld bool) {
	var next *plan
	if isLeaseHeld {
		next = &plan{workspaceID: stored.source.WorkspaceID, brokenAtBySlug: stored.findPluginsInUse(), polledAt: map[pair]time.Time{}}
		for _, reason := range sortByKey(stored.listSubjects(reasonKind)) {
			next.reasonIDs = append(next.reasonIDs, reason.ReasonID)
		}
		if old := p.getPlan(); old != nil && old.workspaceID == next.workspaceID && slices.Equal(old.reasonIDs, next.reasonIDs) &&
			maps.EqualFunc(old.brokenAtBySlug, next.brokenAtBySlug, time.Time.Equal) {
			return
		}
		for _, settings := range stored.listSubjects(settingsKind) {
			next.polledAt[pair{settings.ReasonID, settings.ServiceID}] = settings.PolledAt
		}
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.plan = next; next != nil {
		maps.DeleteFunc(p.lastPolls, func(key pair, _ lastPoll) bool {
			_, isStored := next.polledAt[key]
			_, isInUse := next.brokenAtBySlug[key.slug]
			return key != pair{} && (!isInUse || !isStored && !slices.Contains(next.reasonIDs, key.reasonID))
		})
		wait.Notify(p.wake)
	}
}

// duePoll is a pair to poll, and the time after which its response must have been fetched.
type duePoll struct {
	pair
	newerThan   time.Time
	attemptedAt time.Time
}

func (p *poller) run(ctx context.Context) {
	var polls sync.WaitGroup
	defer polls.Wait()
	slots := make(chan struct{}, maxConcurrentPolls)
	scanInterval := max(p.interval/100, minScanInterval)
	for ctx.Err() == nil {
		plan, state := p.getPlan(), p.recorder.latest.Load()
		var due []duePoll
		if plan != nil && state != nil && state.workspaceID == plan.workspaceID {
			due = p.listDuePolls(plan, cacheID{state.Observer, state.reader.InvalidationCount()})
		}
		if len(due) == 0 {
			select {
			case <-p.wake:
			case <-time.After(scanInterval):
			case <-ctx.Done():
			}
		}
		// The list is rebuilt periodically, since the Reasons and failed polls become due meanwhile.
		rebuildAt := time.Now().Add(scanInterval)
		for _, poll := range due {
			select {
			case slots <- struct{}{}:
			case <-ctx.Done():
				return
			}
			for range poll.estimateCallCount(plan) {
				_ = p.limiter.Wait(ctx) // It fails only if ctx is canceled.
			}
			if latest := p.recorder.latest.Load(); ctx.Err() != nil || p.getPlan() == nil || latest == nil || latest.Observer != state.Observer {
				<-slots
				break
			}
			p.recordPoll(poll.pair, lastPoll{time.Now(), time.Now().Add(p.maxAge)})
			polls.Go(func() {
				defer func() { <-slots }()
				p.sendPoll(ctx, plan, state, poll)
			})
			if p.getPlan() != plan || time.Now().After(rebuildAt) {
				break
			}
		}
	}
}

func (k pair) estimateCallCount(plan *plan) int {
	if k == (pair{}) {
		return 1 + len(plan.reasonIDs)/reasonsPerCall
	}
	return 1
}

func (p *poller) getReasonsInterval(plan *plan) time.Duration {
	secondsForShare := float64(reasonsShareDivisor*pair{}.estimateCallCount(plan)) / float64(p.limiter.Limit())
	return max(min(shortInterval, p.interval), time.Duration(secondsForShare*float64(time.Second)))
}

// listDuePolls returns the polls to send now: the Reasons, the pairs of a service whose connection broke after their last
// poll, and then the others, oldest first. Pairs that are older than maxAge alternate with the second group, so that
// connections that keep breaking cannot use the whole rate.
func (p *poller) listDuePolls(plan *plan, id cacheID) (due []duePoll) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if id != p.cacheID {
		p.cacheID = id
		for key, last := range p.lastPolls {
			p.lastPolls[key] = lastPoll{startedAt: last.startedAt}
		}
	}
	now := time.Now()
	if !now.Before(p.lastPolls[pair{}].dueAt) {
		due = append(due, duePoll{newerThan: now.Add(-p.getReasonsInterval(plan))})
	}
	var urgent, regular []duePoll
	for _, slug := range slices.Sorted(maps.Keys(plan.brokenAtBySlug)) {
		for _, reasonID := range plan.reasonIDs {
			key, brokenAt := pair{reasonID, slug}, plan.brokenAtBySlug[slug]
			last := p.lastPolls[key]
			poll := duePoll{key, times.Latest(now.Add(-p.interval), brokenAt), cmp.Or(last.startedAt, plan.polledAt[key])}
			if poll.attemptedAt.Before(brokenAt) && !now.Before(brokenAt) {
				urgent = append(urgent, poll)
			} else if !now.Before(last.dueAt) {
				regular = append(regular, poll)
			}
		}
	}
	slices.SortStableFunc(regular, func(a, b duePoll) int { return a.attemptedAt.Compare(b.attemptedAt) })
	for _, poll := range urgent {
		due = append(due, poll)
		if len(regular) > 0 && !regular[0].attemptedAt.IsZero() && now.Sub(regular[0].attemptedAt) > p.maxAge {
			due, regular = append(due, regular[0]), regular[1:]
		}
	}
	return append(due, regular...)
}

func (p *poller) recordPoll(key pair, last lastPoll) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.lastPolls[key] = last
}

// sendPoll queues an observation, unless the poll fails, and sets the time of the next.
func (p *poller) sendPoll(ctx context.Context, plan *plan, state *freshState, poll duePoll) {
	o := &observation{kind: settingsKind, credential: state.credential, workspaceID: plan.workspaceID}
	startedAt, interval := time.Now(), p.interval
	var fetchedAt time.Time
	if poll.pair == (pair{}) {
		reasons, listedAt := state.reader.PollReasons(ctx, plan.workspaceID, poll.newerThan)
		o.kind, fetchedAt, interval = reasonKind, listedAt, p.getReasonsInterval(plan)
		for _, reason := range reasons {
			o.subjects = append(o.subjects, newReasonSubject(reason))
		}
	} else {
		settings, polledAt := state.reader.PollSettings(ctx, plan.workspaceID, poll.reasonID, poll.slug, poll.newerThan)
		o.subjects, fetchedAt = []*subject{newSettingsSubject(poll.reasonID, poll.slug, settings)}, polledAt
	}
	if fetchedAt.IsZero() {
		p.recordPoll(poll.pair, lastPoll{startedAt, time.Now().Add(min(shortInterval, interval))})
		return
	}
	p.recordPoll(poll.pair, lastPoll{startedAt, fetchedAt.Add(interval)})
	o.fetchedAt, o.receivedAt = roundTime(fetchedAt), getNow()
	p.recorder.enqueue(o)
}
