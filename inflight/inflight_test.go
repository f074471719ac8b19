package inflight

import (
	"errors"
	"math/rand/v2"
	"runtime"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

const mib = 1 << 20

func makeDeadline(timeout time.Duration) time.Time { return time.Now().Add(timeout) }

// fillShare makes reservations of size bytes until owner's share is exhausted.
func fillShare(m *Memory, owner Owner, size int) (reservations []*Reservation) {
	for {
		reservation := new(m.NewReservation(owner))
		if !reservation.TryGrow(size) {
			return reservations
		}
		reservations = append(reservations, reservation)
	}
}

func TestEachOwnerLeavesMemoryForTheNext(t *testing.T) {
	m := NewMemory(128 * mib)
	for owner, expected := range []int{64, 32, 16, 8} {
		if got := len(fillShare(m, OwnerOf(owner), mib)); got != expected {
			t.Errorf("owner %d got %d MiB, expected %d", owner, got, expected)
		}
	}
}

func TestLargeReservationsOfManyOwnersLeaveMemoryForSmallOnes(t *testing.T) {
	m := NewMemory(128 * mib)
	for owner := range 100 {
		fillShare(m, OwnerOf(owner), 4*mib)
	}
	if got := len(fillShare(m, OwnerOf("another"), mib)); got != 8 {
		t.Errorf("got %d MiB, expected half of the headroom", got)
	}
}

func TestReservationWaitsForMemoryUntilItsDeadline(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m, startTime := NewMemory(8*mib), time.Now()
		held, reservation := fillShare(m, UnverifiedOwner, mib), m.NewReservation(UnverifiedOwner)
		if err := reservation.Grow(t.Context(), makeDeadline(time.Second), mib); !errors.Is(err, ErrOverloaded) || time.Since(startTime) != time.Second {
			t.Fatalf("got %v after %s", err, time.Since(startTime))
		}
		time.AfterFunc(time.Second, held[0].Release)
		if err := reservation.Grow(t.Context(), makeDeadline(time.Minute), mib); err != nil || time.Since(startTime) != 2*time.Second {
			t.Fatalf("got %v after %s", err, time.Since(startTime))
		}
	})
}

func TestGrowingReservationsAllFinishWithOneOvercommitAtATime(t *testing.T) {
	const size, maxReservation = 16 * mib, 8 * mib
	for seed := range uint64(20) {
		synctest.Test(t, func(t *testing.T) {
			m := NewMemory(size)
			var workers sync.WaitGroup
			for i := range uint64(60) {
				rng := rand.New(rand.NewPCG(seed, i))
				workers.Go(func() {
					reservation := m.NewReservation(OwnerOf(rng.IntN(4)))
					defer reservation.Release()
					for total := 1 + rng.IntN(mib); total <= maxReservation; total *= 2 {
						if err := reservation.Grow(t.Context(), makeDeadline(time.Hour), total); err != nil {
							t.Errorf("seed %d: %v", seed, err)
						}
						if usedBytes, _ := m.Usage(); usedBytes > size+maxReservation {
							t.Errorf("seed %d: %d bytes are reserved", seed, usedBytes)
						}
						time.Sleep(time.Duration(rng.IntN(100)) * time.Millisecond)
					}
				})
			}
			workers.Wait()
			if usedBytes, waiterCount := m.Usage(); usedBytes != 0 || waiterCount != 0 || len(m.bytesByOwner) != 0 {
				t.Errorf("seed %d: %d bytes, %d waiters and %d owners remain", seed, usedBytes, waiterCount, len(m.bytesByOwner))
			}
		})
	}
}

func TestOwnerWaitsOnlyForItsOwnCPUSlots(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var slots CPUSlots
		var held CPUSlot
		for range runtime.GOMAXPROCS(0) {
			held, _ = slots.Acquire(t.Context(), makeDeadline(0), UnverifiedOwner)
		}
		if _, err := slots.Acquire(t.Context(), makeDeadline(time.Second), UnverifiedOwner); !errors.Is(err, ErrOverloaded) {
			t.Errorf("got %v for a slot past GOMAXPROCS, expected ErrOverloaded", err)
		}
		if _, err := slots.Acquire(t.Context(), makeDeadline(0), OwnerOf("another")); err != nil {
			t.Errorf("another owner got %v", err)
		}
		time.AfterFunc(time.Second, held.Release)
		if _, err := slots.Acquire(t.Context(), makeDeadline(time.Minute), UnverifiedOwner); err != nil {
			t.Errorf("got %v after a slot was released", err)
		}
	})
}
