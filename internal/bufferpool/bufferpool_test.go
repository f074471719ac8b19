package bufferpool

import (
	"math/rand/v2"
	"testing"
)

func TestBufferFitsAndWastesAtMostAQuarter(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 2))
	for range 10_000 {
		size := minSize + rng.IntN(1<<rng.IntN(27))
		pool, capacity := findSizeClass(size)
		if returnPool, _ := findSizeClass(capacity); capacity < size || capacity > size+size/4 || returnPool != pool {
			t.Fatalf("got a capacity of %d for size %d", capacity, size)
		}
	}
}
