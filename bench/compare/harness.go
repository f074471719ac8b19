package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"os"
	"runtime"
	"strconv"
	"sync"

	"github.com/prometheus/procfs"

	"switchboard/internal/testutil/child"
	"switchboard/internal/testutil/gatewaytest"
)

// harness holds the options, binaries and CPU assignment that all sections use.
type harness struct {
	options
	tempDirectory     string // for binaries, logs and wrk's files
	gatewayBinary     string
	serverCore        string
	loadCore          string
	queries           map[string]string
	getPeersDirectory func() (string, error) // installs the peers on first use
}

// newHarness builds the binaries, then pins this process, and so every child that is not pinned elsewhere, to loadCore.
func newHarness(o options, directory string) (*harness, error) {
	h := &harness{options: o, tempDirectory: directory, queries: map[string]string{}, getPeersDirectory: sync.OnceValues(installPeers)}
	cores, err := getAllowedCores()
	if err != nil {
		return nil, err
	}
	for _, name := range []string{"status", "dashboard", "matrix", "mixed"} {
		if h.queries[name], err = gatewaytest.ReadQuery(name); err != nil {
			return nil, err
		}
	}
	log.Print("building")
	if h.gatewayBinary, err = gatewaytest.Build(directory); err != nil {
		return nil, err
	}
	if _, err := child.Output("go", "build", "-buildvcs=false", "-o", directory, "switchboard/bench/baseline"); err != nil {
		return nil, err
	}
	// Adjacent CPU numbers are often two hardware threads of one core.
	h.serverCore, h.loadCore = fmt.Sprint(cores[0]), fmt.Sprint(cores[len(cores)/2])
	if _, err := child.Output("taskset", "-a", "-p", "-c", h.loadCore, strconv.Itoa(os.Getpid())); err != nil {
		return nil, err
	}
	runtime.SetDefaultGOMAXPROCS()
	fmt.Printf("%s on %s/%s. Medians of %d rounds of %s.\n", runtime.Version(), runtime.GOOS, runtime.GOARCH, o.Rounds, o.Duration)
	return h, nil
}

func getAllowedCores() ([]uint64, error) {
	self, err := procfs.Self()
	if err != nil {
		return nil, err
	}
	status, err := self.NewStatus()
	if err == nil && len(status.CpusAllowedList) < 2 {
		err = fmt.Errorf("2 cores are required, one for the server and one for the load generator, got %d", len(status.CpusAllowedList))
	}
	return status.CpusAllowedList, err
}

// readRequest returns the named query of bench/queries, with the variables in NAME.variables.json if that file exists.
func (h *harness) readRequest(name string) (gatewaytest.Request, error) {
	request := gatewaytest.Request{Query: h.queries[name]}
	path, err := gatewaytest.GetBenchPath("queries/" + name + ".variables.json")
	if err != nil {
		return request, err
	}
	variables, err := os.ReadFile(path)
	if errors.Is(err, os.ErrNotExist) {
		return request, nil
	}
	err = errors.Join(err, json.Unmarshal(variables, &request.Variables))
	return request, err
}

// installPeers installs the versions in the lock file. Unlike npm ci, npm install does nothing if they are already installed.
func installPeers() (string, error) {
	log.Print("installing the peers")
	directory, err := gatewaytest.GetBenchPath("peers")
	if err == nil {
		_, err = child.Output("npm", "install", "--no-save", "--prefix", directory, "--ignore-scripts", "--prefer-offline", "--no-audit", "--no-fund")
	}
	return directory, err
}
