package main

import (
	"fmt"
	"maps"
	"slices"
	"sync"

	"switchboard/internal/testutil/results"
)

// counter counts occurrences by name. The zero value is ready for use.
type counter struct {
	mu     sync.Mutex
	counts map[string]int
}

// increment returns the new count.
func (c *counter) increment(name string) int {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.counts == nil {
		c.counts = map[string]int{}
	}
	c.counts[name]++
	return c.counts[name]
}

func (c *counter) getCount(name string) int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.counts[name]
}

func (c *counter) print(title string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	results.PrintSubtable(title, "Event", "Count")
	for _, name := range slices.Sorted(maps.Keys(c.counts)) {
		results.PrintRow(name, fmt.Sprint(c.counts[name]))
	}
}
