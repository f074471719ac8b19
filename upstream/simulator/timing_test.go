package simulator_test

import (
	"net/http/httptest"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"switchboard/upstream/simulator"
)

func TestQuotaIsForEachCredentialAndSecond(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := simulator.New(simulator.Config{Quota: 3})
		for range 4 {
			sendCall(s, getSelf, key)
		}
		assertEqual(t, "Retry-After", sendCall(s, getSelf, key).Header()["Retry-After"], []string{"1"})
		s.SetRetryAfter("")
		assertEqual(t, "Retry-After", sendCall(s, getSelf, key).Header()["Retry-After"], nil)
		assertEqual(t, "another key", sendCall(s, getSelf, otherKey).Code, 200)
		assertEqual(t, "throttled", s.CallsWithStatus(simulator.Match{Credential: key}, 429), 3)
		assertEqual(t, "all of the key's", s.Calls(simulator.Match{Credential: key}), 6)
		time.Sleep(time.Second)
		assertEqual(t, "a second later", sendCall(s, getSelf, key).Code, 200)
	})
}

func TestLatencyAndCallsInFlight(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := simulator.New(simulator.Config{})
		s.SetLatency(time.Minute)
		start := time.Now()
		var calls sync.WaitGroup
		for _, credential := range []string{key, key, otherKey} {
			calls.Go(func() { sendCall(s, getSelf, credential) })
		}
		calls.Wait()
		assertEqual(t, "time taken", time.Since(start), time.Minute)
		assertEqual(t, "peaks, then in flight", []int{s.PeakInFlight(key), s.PeakInFlight(""), s.InFlight("")}, []int{2, 3, 0})
		s.ResetCalls()
		assertEqual(t, "after a reset", s.PeakInFlight("")+s.Calls(simulator.Match{}), 0)
	})
}

func TestHeldResponseKeepsItsOldData(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := simulator.New(simulator.DefaultConfig())
		hold := s.HoldNext(simulator.Match{Resource: simulator.Connections})
		held := make(chan *httptest.ResponseRecorder, 1)
		go func() { held <- sendCall(s, connections, key) }()
		<-hold.Arrived()

		s.SetConnectionStatus("linear-c0", simulator.NeedsAttention)
		assertEqual(t, "a later call", decodeBody[serviceList](t, sendCall(s, connections, key)).Services[0].Status, simulator.NeedsAttention)
		synctest.Wait()
		assertEqual(t, "responses before the release", len(held), 0)
		hold.Release()
		assertEqual(t, "the held call", decodeBody[serviceList](t, <-held).Services[0].Status, simulator.Connected)
	})
}

func TestHealthChangesOneConnectionAtATime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		config := simulator.Config{Services: 8, ConnectionsPerService: 2, HealthChange: time.Minute}
		polled, unpolled := simulator.New(config), simulator.New(config)
		getStatuses := func(s *simulator.Simulator) (all []string) {
			for _, service := range decodeBody[serviceList](t, sendCall(s, connections, key)).Services {
				all = append(all, service.Connections[0].Status, service.Connections[1].Status)
			}
			return all
		}
		for range 23 {
			before, changes := getStatuses(polled), 0
			time.Sleep(time.Minute)
			for i, status := range getStatuses(polled) {
				if status != before[i] {
					changes++
				}
			}
			assertEqual(t, "changes in a minute", changes, 1)
		}
		assertEqual(t, "after a long time with no call", getStatuses(unpolled), getStatuses(polled))
	})
}
