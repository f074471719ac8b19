package cache

import (
	"testing"
	"time"

	"switchboard/internal/testutil/redistest"
)

func TestInvalidationDuringAFetchDoesNotMakeItsResultStale(t *testing.T) {
	withFakeProvider(t, func(o *fakeProvider) {
		time.Sleep(time.Hour)
		time.AfterFunc(5*time.Millisecond, o.partition.Invalidate)
		o.expectRead("1 fresh after 10ms")
		o.expectRead("2 fresh after 10ms")
	})
}

func TestInvalidationThatIsLearnedLateDoesNotExtendTheNextEntrysTTL(t *testing.T) {
	redis := redistest.Start(t)
	writer, stopWriter := newReplica(t, redis.URL())
	defer stopWriter()
	reader, stopReader := newReplica(t, redistest.StartLatencyProxy(t, redis, 100*time.Millisecond))
	defer stopReader()
	writer.partition.Invalidate()
	written, _ := writer.readNote(t.Context())
	if result, _ := reader.readNote(t.Context()); result.Value != written.Value || result.Err != nil {
		t.Fatalf("got %+v, expected %+v", result, written)
	}
	key := reader.notes.Key(reader.partition, Args{})
	expiry := reader.partition.getExpiry(reader.partition.getEntry(key.digest), key.freshnessPolicy)
	if excess := time.Duration(expiry - reader.cache.toMonotonic(written.FetchedAt()) - reader.cache.ttl); excess > 0 {
		t.Errorf("the entry expires %v later than on the replica that fetched it", excess)
	}
}
