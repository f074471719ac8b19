package main

import (
	"errors"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// The kinds of server, as --servers names them.
const (
	cached    = "cached"
	executed  = "executed"
	bun       = "bun"
	bunCached = "bun-cached"
	mercurius = "mercurius"
	varnish   = "varnish"
	baseline  = "baseline"
)

// previousPrefix before cached or executed selects the gateway of --previous-binary.
const previousPrefix = "previous-"

// mercuriusUpdates is the peer for subscriptions. Only the fan-out section starts it.
const mercuriusUpdates = "mercurius-updates"

// bunJSON only fetches a catalog and decodes it. Only the catalog section starts it.
const bunJSON = "bun-json"

var serverTitles = map[string]string{
	cached:    "Switchboard, cached",
	executed:  "Switchboard, executed",
	bun:       "Bun with graphql-jit",
	bunCached: "Bun with a response cache",
	mercurius: "Mercurius with JIT",
	varnish:   "Varnish in front of Mercurius",
	baseline:  "net/http writing stored bytes",

	previousPrefix + cached:   "Previous build, cached",
	previousPrefix + executed: "Previous build, executed",
}

func isPeer(kind string) bool {
	return !slices.Contains([]string{cached, executed, baseline}, strings.TrimPrefix(kind, previousPrefix))
}

// executesEveryRequest reports whether a kind of server has no response cache.
func executesEveryRequest(kind string) bool {
	return slices.Contains([]string{executed, bun, mercurius}, strings.TrimPrefix(kind, previousPrefix))
}

func (h *harness) startGateway(kind string, p providers, flags ...string) (*server, error) {
	addresses, err := findFreeAddresses()
	if err != nil {
		return nil, err
	}
	binary := h.gatewayBinary
	if strings.HasPrefix(kind, previousPrefix) {
		binary = h.PreviousBinary
	}
	if executesEveryRequest(kind) {
		flags = append(flags, "--no-response-cache")
	}
	s, err := h.launchServer(addresses[0], append([]string{
		binary, "serve", "--listen", addresses[0], "--admin-listen", addresses[1],
		"--reason-url", p.URL, "--turnzero-url", p.URL,
	}, flags...)...)
	if err != nil {
		return nil, err
	}
	s.client.AdminURL = "http://" + addresses[1]
	return s, nil
}

func (h *harness) startPeer(kind string, p providers, mercuriusArgs ...string) (*server, error) {
	directory, err := h.getPeersDirectory()
	if err != nil {
		return nil, err
	}
	addresses, err := findFreeAddresses()
	if err != nil {
		return nil, err
	}
	_, port, _ := net.SplitHostPort(addresses[0])
	if kind == mercurius || kind == mercuriusUpdates {
		return h.launchServer(addresses[0], append([]string{"node", filepath.Join(directory, kind+".js"), port, p.URL}, mercuriusArgs...)...)
	}
	binaries, _ := filepath.Glob(filepath.Join(directory, "node_modules/@oven/bun-*/bin/bun"))
	if len(binaries) == 0 {
		return nil, errors.New("npm installed no Bun binary for this architecture: remove bun and bun-cached from --servers")
	}
	if kind == bunJSON {
		return h.launchServer(addresses[0], binaries[0], "--no-install", filepath.Join(directory, kind+".js"), port, p.URL)
	}
	mode := map[string]string{bun: "executed", bunCached: "cached"}[kind]
	return h.launchServer(addresses[0], binaries[0], "--no-install", filepath.Join(directory, "bun.js"), mode, port, p.URL)
}

// startVarnish puts Varnish in front of a Mercurius of its own, on the same core.
func (h *harness) startVarnish(p providers) (s *server, err error) {
	backend, err := h.startPeer(mercurius, p)
	if err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			backend.stop()
		}
	}()
	peers, _ := h.getPeersDirectory() // startPeer has already checked the error.
	template, readErr := os.ReadFile(filepath.Join(peers, "varnish.vcl"))
	directory, dirErr := os.MkdirTemp(h.tempDirectory, "varnish")
	addresses, addressErr := findFreeAddresses()
	if err := errors.Join(readErr, dirErr, addressErr); err != nil {
		return nil, err
	}
	vcl, port := filepath.Join(directory, "peer.vcl"), strings.TrimPrefix(backend.client.URL, "http://127.0.0.1:")
	if err := os.WriteFile(vcl, []byte(strings.Replace(string(template), "@BACKEND_PORT@", port, 1)), 0o600); err != nil {
		return nil, err
	}
	if s, err = h.launchServer(addresses[0], "varnishd", "-F", "-j", "none", "-T", "none", "-n", directory, "-f", vcl, "-a", addresses[0], "-s", "malloc,256m"); err == nil {
		s.backend = backend
	}
	return s, err
}

// startBaseline starts a server that returns the gateway's response for caller 0 to every caller.
func (h *harness) startBaseline(p providers, workload workload) (*server, error) {
	gateway, err := h.startGateway(cached, p)
	if err != nil {
		return nil, err
	}
	defer gateway.stop()
	first, err := gateway.recordRequest(workload, getCallerName(0))
	if err != nil {
		return nil, err
	}
	file := filepath.Join(h.tempDirectory, "baseline.json")
	if err := os.WriteFile(file, first.body, 0o600); err != nil {
		return nil, err
	}
	addresses, err := findFreeAddresses()
	if err != nil {
		return nil, err
	}
	return h.launchServer(addresses[0], filepath.Join(h.tempDirectory, "baseline"), addresses[0], file)
}
