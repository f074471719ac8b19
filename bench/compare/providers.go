package main

import (
	"net"
	"net/http"
	"net/http/httptest"
	"sync/atomic"

	"switchboard/upstream/simulator"
)

// providers is a simulator that listens on loopback until Close.
type providers struct {
	*simulator.Simulator
	*httptest.Server
	acceptedConnectionCount *atomic.Int64 // accepted so far
}

func startProviders(config simulator.Config) providers {
	sim := simulator.New(config)
	p := providers{sim, httptest.NewUnstartedServer(sim), new(atomic.Int64)}
	p.Config.ConnState = func(_ net.Conn, state http.ConnState) {
		if state == http.StateNew {
			p.acceptedConnectionCount.Add(1)
		}
	}
	p.Start()
	return p
}

func (p providers) callCount() int { return p.Calls(simulator.Match{}) }

// startWithProviders starts a gateway and its own providers, which close when the gateway stops.
func (h *harness) startWithProviders(kind string, config simulator.Config, flags ...string) (*server, providers, error) {
	p := startProviders(config)
	s, err := h.startGateway(kind, p, flags...)
	if err != nil {
		p.Close()
		return nil, p, err
	}
	s.afterStop = p.Close
	return s, p, nil
}
