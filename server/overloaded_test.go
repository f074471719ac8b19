package server

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"switchboard/internal/testutil/gatewaytest"
	"switchboard/server/connlimit"
)

func TestFullConnectionMemoryRejectsOperationsButNotHealthChecks(t *testing.T) {
	s, _ := newLoopbackServer(t, 3)
	server := httptest.NewUnstartedServer(s)
	server.Config.HTTP2 = new(http.HTTP2Config)
	limiter := connlimit.New(connlimit.Limits{Connections: 10, Bytes: 100 << 10}, nil)
	server.Listener = limiter.Install(server.Config, server.Listener, s.NewOverloadedHandler())
	server.Start()
	t.Cleanup(server.Close)
	g := &gatewaytest.Gateway{Process: &gatewaytest.Process{URL: server.URL, Client: server.Client()}}
	checkContains(t, string(g.Get(t, g.URL+"/healthz").Body), "ok")

	header := gatewaytest.NewCaller("one").Header()
	socket, _, err := g.OpenSocket(t.Context(), header)
	if err != nil {
		t.Fatal(err)
	}
	roundTrip := func(messageType, id string, payload any) string {
		_ = socket.Send(messageType, id, payload)
		message, _ := socket.Next()
		return string(message)
	}
	roundTrip("connection_init", "", nil)
	subscription := gatewaytest.Request{Query: "subscription { live " + statusQuery + " }"}
	for id := range 5 { // They leave enough memory for a connection, but not for its request.
		checkContains(t, roundTrip("subscribe", fmt.Sprint(id), subscription), "CONNECTED")
	}
	response := g.Query(t, gatewaytest.NewCaller("one"), statusQuery)
	if response.Status != http.StatusServiceUnavailable || response.Header.Get("Retry-After") != "1" {
		t.Errorf("got %s", response)
	}
	checkContains(t, string(response.Body), "--max-connections")
	checkContains(t, string(g.Get(t, g.URL+"/healthz").Body), "ok")

	var lastMessage string
	for id := 5; id < 20 && !strings.Contains(lastMessage, `"error"`); id++ {
		lastMessage = roundTrip("subscribe", fmt.Sprint(id), subscription)
	}
	checkContains(t, lastMessage, "OVERLOADED")
}
