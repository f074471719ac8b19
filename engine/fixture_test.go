package engine

import (
	"context"
	"encoding/json"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"time"

	"switchboard/engine/internal/fixture"
	"switchboard/graph"
)

// store is the fixture's data and its Loader. A key is in memory or is not, and reads end in a random order.
type store struct {
	random *rand.Rand
	known  map[int]bool
	slow   int // a key whose read ends only when no other is left

	queuedKeys, reading []int
	parked              []parkedField
	batches             [][]int
	finished            map[int]int // how often each key was read from memory
	bumps               int
	readStale           bool // since the last StaleAt
}

type parkedField struct {
	key   int
	retry func()
}

type storeKey struct{}

// newStore has each key in memory with the given probability.
func newStore(seed uint64, warmth float64) (context.Context, *store) {
	s := &store{random: rand.New(rand.NewPCG(seed, 1)), known: map[int]bool{}, slow: -1, finished: map[int]int{}}
	for key := range 100 {
		s.known[key] = s.random.Float64() < warmth
	}
	return context.WithValue(context.Background(), storeKey{}, s), s
}

func (s *store) Park(retry func()) {
	s.parked = append(s.parked, parkedField{s.queuedKeys[len(s.queuedKeys)-1], retry})
}

func (s *store) Wait() {
	if len(s.queuedKeys) > 0 {
		batch := slices.Compact(slices.Sorted(slices.Values(s.queuedKeys)))
		s.batches, s.reading, s.queuedKeys = append(s.batches, batch), append(s.reading, batch...), nil
	}
	choices := slices.DeleteFunc(slices.Clone(s.reading), func(key int) bool { return key == s.slow })
	ended := s.slow
	if len(choices) > 0 {
		ended = choices[s.random.IntN(len(choices))]
	}
	s.known[ended] = true
	s.reading = slices.DeleteFunc(s.reading, func(key int) bool { return key == ended })
	parked := s.parked
	s.parked = slices.DeleteFunc(slices.Clone(parked), func(p parkedField) bool { return p.key == ended })
	for _, p := range parked {
		if p.key == ended {
			p.retry()
		}
	}
}

func (s *store) StaleAt() int64 {
	defer func() { s.readStale = false }()
	if s.readStale {
		return 0
	}
	return math.MaxInt64
}

// The last digit of a key selects its result.
const (
	keyStale      = 5
	keyPartial    = 6 // a value, and errors beside it
	keyNull       = 7
	keyFailing    = 8
	keyUnwritable = 9 // a Box whose own fields cannot be written

	keyUnstamped = 89
	keyPanics    = 99
)

var errFailing = graph.Errorf(graph.CodeUpstreamUnavailable, "The read \"failed\".")

func read[T any](ctx context.Context, key int, value T) (none T, _ error) {
	s := ctx.Value(storeKey{}).(*store)
	if !s.known[key] {
		s.queuedKeys = append(s.queuedKeys, key)
		return none, graph.ErrPending
	}
	s.finished[key]++
	s.readStale = s.readStale || key%10 == keyStale
	switch {
	case key == keyPanics:
		panic("SECRET")
	case key%10 == keyPartial:
		return value, graph.Partial{{Err: errFailing}, {Err: errFailing, Index: new(1)}}
	case key%10 == keyNull:
		return none, nil
	case key%10 == keyFailing:
		return value, errFailing
	}
	return value, nil
}

// The models are shared between executions, as cached ones are, so that their encodings are reused.
var (
	sharedBoxes = func() (boxes [200]*fixture.Box) {
		for key := range boxes {
			boxes[key] = newBox(key)
		}
		return boxes
	}()
	sharedBall, sharedFriend = &fixture.Ball{Name: "ball"}, &fixture.Ball{Name: "friend"}
)

func newBox(key int) *fixture.Box {
	stamp := graph.NewDateTime(time.Unix(int64(key), 0))
	box := &fixture.Box{
		Name: fmt.Sprintf("box \"%d\"\n\\ é\x00 and a tail", key), Size: key, Weight: float64(key) * 1e20 / 3, Open: key%2 == 0,
		RequiredStamp: stamp, Lid: fixture.Ball{Name: "lid", Bounces: []*int{&key, nil}},
	}
	if key%2 == 1 {
		box.Note, box.Ratio, box.Color, box.Stamp = new("note"), new(0.25), new(fixture.ColorGreen), &stamp
		box.Labels, box.Spare = []string{"a", "\t"}, &fixture.Ball{Name: "spare"}
	}
	if key%10 == keyUnwritable {
		box.Stamp = new(graph.NewInvalidDateTime(graph.Errorf(graph.CodeUpstreamInvalid, "Unreadable.")))
	}
	if key == keyUnstamped {
		box.RequiredStamp, box.Weight = *box.Stamp, math.NaN()
	}
	return box
}

func newThings(key int) []fixture.Thing {
	things := []fixture.Thing{sharedBoxes[key], sharedBall, sharedBoxes[key+4]}
	if key%4 == 0 {
		things[1] = nil
	}
	return things
}

func newFriend(key int) fixture.Named {
	if key%2 == 0 {
		return sharedFriend
	}
	return sharedBoxes[key]
}

type (
	fixtureRoot struct{}
	boxFields   struct{}
	ballFields  struct{}
	queryFields struct{}
)

func (fixtureRoot) Query() fixture.QueryResolver                 { return queryFields{} }
func (r fixtureRoot) Mutation() fixture.MutationResolver         { return r }
func (r fixtureRoot) Subscription() fixture.SubscriptionResolver { return r }
func (fixtureRoot) Box() fixture.BoxResolver                     { return boxFields{} }
func (fixtureRoot) Ball() fixture.BallResolver                   { return ballFields{} }

func (queryFields) Box(ctx context.Context, key int) (*fixture.Box, error) {
	return read(ctx, key, newBox(key))
}

func (q queryFields) RequiredBox(ctx context.Context, key int) (*fixture.Box, error) {
	return q.Box(ctx, key)
}

func (queryFields) Things(ctx context.Context, key int) ([]fixture.Thing, error) {
	return read(ctx, key, newThings(key))
}

func (queryFields) Grid(ctx context.Context, key int) ([][]*fixture.Box, error) {
	return read(ctx, key, [][]*fixture.Box{{sharedBoxes[key], sharedBoxes[key+1]}, nil, {}, {sharedBoxes[0], nil}})
}

func (queryFields) Echo(ctx context.Context, within fixture.Range, scale *float64, ids []string) (string, error) {
	text, err := json.Marshal([]any{within, scale, ids, ctx.Value(storeKey{}).(*store).bumps})
	return string(text), err
}

func (fixtureRoot) Bump(ctx context.Context, key int) (*fixture.Bumped, error) {
	s := ctx.Value(storeKey{}).(*store)
	bumped, err := read(ctx, key, &fixture.Bumped{Count: s.bumps + 1})
	if bumped != nil {
		s.bumps++
	}
	return bumped, err
}

func (fixtureRoot) Boxes(ctx context.Context, key int) (<-chan *fixture.Box, error) {
	events := make(chan *fixture.Box, 1)
	defer close(events)
	box, err := read(ctx, key, newBox(key))
	if box != nil {
		events <- box
	}
	return events, err
}

func (fixtureRoot) Live(context.Context) (<-chan *fixture.Query, error) {
	events := make(chan *fixture.Query, 1)
	defer close(events)
	events <- &fixture.Query{}
	return events, nil
}

func (boxFields) Friend(ctx context.Context, _ *fixture.Box, key int) (fixture.Named, error) {
	return read(ctx, key, newFriend(key))
}

func (boxFields) Contents(ctx context.Context, box *fixture.Box, key int) ([]fixture.Thing, error) {
	return read(ctx, key+box.Size%2, newThings(key))
}

func (boxFields) RequiredSize(ctx context.Context, box *fixture.Box, key int) (int, error) {
	return read(ctx, key+box.Size%2, key)
}

func (ballFields) Friend(ctx context.Context, _ *fixture.Ball, key int) (fixture.Named, error) {
	return read(ctx, key, newFriend(key))
}
