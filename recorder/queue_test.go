package recorder

import (
	"fmt"
	"strings"
	"testing"
	"time"
)

func TestQueueIsBounded(t *testing.T) {
	var q queue
	start, large := time.Now(), strings.Repeat("x", 1<<20)
	push := func(second, version int) {
		q.push(&observation{kind: connectionKind, fetchedAt: start.Add(time.Duration(second) * time.Second), subjects: []*subject{
			{key: "constant", Fields: []byte(large)}, {key: "changing", Fields: []byte(fmt.Sprint(version, large[:100<<10]))},
		}})
	}
	for second := range 20 {
		push(second, second/10)
	}
	var seconds []float64
	for _, entry := range q.listEntries() {
		seconds = append(seconds, entry.fetchedAt.Sub(start).Seconds())
	}
	if got := fmt.Sprint(seconds); got != "[0 1 9 10 11 19]" {
		t.Errorf("the queue has the observations %s, expected the first two and the last of each run", got)
	}
	for version := range 500 {
		push(20+version, 2+version)
	}
	if pendingCount, droppedCount := q.getCounts(); pendingCount < 250 || pendingCount*100<<10 > maxQueueBytes || pendingCount+droppedCount != 506 {
		t.Errorf("%d observations are pending and %d dropped, expected about %d bytes of changes", pendingCount, droppedCount, maxQueueBytes)
	}
}
