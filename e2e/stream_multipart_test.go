package e2e

import (
	"testing"
	"time"

	"switchboard/internal/testutil/gatewaytest"
)

func TestMultipartHeartbeatsFollowTheFirstEvent(t *testing.T) {
	t.Parallel()
	providers := startSmallSimulator(t)
	g := gatewaytest.Start(t, providers.URL, "--keepalive=300ms")
	providers.SetLatency(250 * time.Millisecond) // The first event needs two calls.
	parts := openParts(t, g, allUpdatesRequest, gatewaytest.AcceptSubscription)
	assertEqual(t, "the media type", parts.Header.Get("Content-Type"), `multipart/mixed;boundary="graphql";subscriptionSpec=1.0`)
	assertContains(t, readNextPart(t, parts), `{"payload":{"data":{"connectionUpdates":`)
	assertEqual(t, "the next part", readNextPart(t, parts), "{}")
}
