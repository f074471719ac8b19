package server

import (
	"fmt"
	"runtime"
	"strings"
	"testing"
	"time"

	"switchboard/inflight"
	"switchboard/upstream/simulator"
)

func startMultipartQuery(t *testing.T, s *Server, query string) *client {
	c := newClient()
	c.accept = multipartType
	close(c.mayRead)
	return c.start(t, s, "one", query)
}

func TestLargePartWaitsForMemoryOrEndsTheResponseAsOverloaded(t *testing.T) {
	const query = "{ organization { id ... @defer { reasons { id } services { nodes { id name connections { id name } } } } } }"
	for isMemoryReleased, lastPart := range map[bool]string{true: `"nodes":[{"id":`, false: `"code":"OVERLOADED"`} {
		t.Run(fmt.Sprint(isMemoryReleased), func(t *testing.T) {
			runWithLittleMemory(t, 1000, func(t *testing.T, s *Server, _ *simulator.Simulator) {
				release := fillShare(t, s, s.Memory.Responses)
				c := startMultipartQuery(t, s, query)
				time.Sleep(s.Limits.Reads.Timeout / 2)
				if isMemoryReleased {
					release()
				}
				first, last, _ := strings.Cut(c.waitForBody(), "}}}"+endOfPart)
				checkContains(t, first, `{"hasNext":true,"data":{"organization":{"id":`)
				checkContains(t, last, lastPart)
				checkContains(t, last, `"hasNext":false`)
				if !strings.HasSuffix(last, endOfLastPart) {
					t.Errorf("the response is not closed: %.300s", last)
				}
				release()
				waitUntilMemoryIsReleased(t, s)
			})
		})
	}
}

func TestDeferredSurveyHoldsMemoryUntilItsClientDisconnects(t *testing.T) {
	const query, pairCount = "{ organization { id ... @defer { pluginSurvey { totalCount } } } }", 100 * 40
	runOnFakeClock(t, simulator.Config{Services: 100, ConnectionsPerService: 1, Reasons: 40, Quota: 10}, func(t *testing.T, s *Server, _ *simulator.Simulator) {
		s.Memory = inflight.NewPools(4 << 20)
		for range runtime.GOMAXPROCS(0) + 1 { // If each request kept its CPU slot, the last would get none.
			c := startMultipartQuery(t, s, query)
			time.Sleep(2 * time.Second)
			if usedBytes, _ := s.Memory.Requests.Usage(); usedBytes < 16*pairCount {
				t.Errorf("a request that waits for %d pairs is charged %d bytes", pairCount, usedBytes)
			}
			c.disconnect()
			disconnectTime := time.Now()
			if checkContains(t, c.waitForBody(), `{"hasNext":true,"data":{"organization":{"id":`); time.Since(disconnectTime) > 0 {
				t.Errorf("the request continued for %v after the disconnect", time.Since(disconnectTime))
			}
			waitUntilMemoryIsReleased(t, s)
		}
	})
}
