package cache

import (
	"math/rand/v2"
	"sync"
	"testing"
)

func TestTableAgreesWithAMap(t *testing.T) {
	for seed := range uint64(20) {
		rng := rand.New(rand.NewPCG(seed, 0))
		var got table
		expected := map[Digest]*entry{}
		// Few distinct slots, so that searches pass other entries and tombstones, and wrap around.
		digest := func() Digest { return Digest{rest: 1 + rng.Uint64N(4+seed), last: ^rng.Uint64N(8)} }
		for step := range 3000 {
			switch e := (&entry{digest: digest()}); {
			case rng.IntN(10) == 0:
				got.removeEntry(e) // never put, so it must remove no other
			case rng.IntN(1000) < step%1000 && expected[e.digest] != nil:
				got.removeEntry(expected[e.digest])
				delete(expected, e.digest)
			case step%1000 < 700:
				got.putEntry(e)
				expected[e.digest] = e
			}
			if d := digest(); got.getEntry(d) != expected[d] || len(got.listEntries()) != len(expected) || got.isEmpty() != (len(expected) == 0) {
				t.Fatalf("seed %d, step %d: the table has %d entries, expected %d", seed, step, len(got.listEntries()), len(expected))
			}
		}
	}
}

func TestTableShrinksWithItsEntries(t *testing.T) {
	var entries table
	for i := range uint64(10_000) {
		entries.putEntry(&entry{digest: Digest{rest: 1 + i}})
	}
	for _, e := range entries.listEntries()[1:] {
		entries.removeEntry(e)
	}
	if slots := len(*entries.slots.Load()); slots > 32 || len(entries.listEntries()) != 1 {
		t.Errorf("%d entries take %d slots", len(entries.listEntries()), slots)
	}
}

func TestTableEntryIsReadableDuringConcurrentWrites(t *testing.T) {
	var entries table
	kept := &entry{digest: Digest{rest: 1}}
	entries.putEntry(kept)
	var writer sync.WaitGroup
	writer.Go(func() {
		for i := range uint64(20_000) {
			e := &entry{digest: Digest{rest: 2 + i}}
			if entries.putEntry(e); i%8 > 0 {
				entries.removeEntry(e)
			}
		}
	})
	for range 200_000 {
		if entries.getEntry(kept.digest) != kept {
			t.Fatal("a read missed the entry")
		}
	}
	writer.Wait()
}
