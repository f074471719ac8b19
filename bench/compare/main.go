// Command compare measures the gateway against other GraphQL servers and against its own targets, and prints the results
// as Markdown. Run it with --help for the method and the flags.
//
// A section prints one or more tables. A comparison runs several candidates, each a server with a workload, in interleaved
// rounds. A peer is a GraphQL server or HTTP cache other than the gateway.
package main

import (
	"errors"
	"fmt"
	"log"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/alecthomas/kong"
)

const description = `Measures the gateway against other GraphQL servers and its own targets. Markdown tables go to standard output, and progress to standard error.

It requires Linux with two cores, taskset, wrk, Node.js with npm, redis-server, and Varnish with varnish-modules. It installs Bun and Mercurius itself.

Each server is pinned to one core. wrk (one thread, 32 connections), the simulated providers and Redis share another. Requests come from 20 callers in round-robin order, on 40 services of 3 connections and 10 Reasons. The gateway has its default settings, with metrics on and its request log written to a file. The rounds of the servers in one comparison are interleaved. Ratios are computed within each round, and each result is the median of the rounds.

Before every round, each caller's cache is warmed and its response is checked. All servers must return the same data, except for the order of lists and the letter case of enums. Under load, wrk checks every status and compares every response byte for byte. Comparing responses over 32 KiB would make wrk the bottleneck, so they are compared in an untimed run, and timed rounds check only their total size.

Servers renew their data about every 30 seconds. The median of short rounds excludes that cost; --duration=30s includes it.

An incorrect response fails the run. A missed target is reported in its table.

To compare one query with Bun, and save a CPU profile of the gateway:

    compare --sections=peers --servers=executed,bun --queries=matrix --rounds=3 --profile=DIR`

type options struct {
	Sections []string      `enum:"${sections},history,webhooks,reviews,quota,survey" default:"${sections}" help:"Sections to run. quota and survey, which are rate limited and take about 5 and 7 minutes, run only when named. So do history, which needs PostgreSQL, and reviews: both take minutes to write their events. So does webhooks, which needs PostgreSQL."`
	Servers  []string      `enum:"${servers}" default:"${defaultServers}" help:"Servers in the peers section, from ${servers}. The quota section includes mercurius if it is named. cached is the gateway, executed is the gateway with --no-response-cache, and baseline is net/http writing stored bytes."`
	Queries  []string      `enum:"${queries}" default:"${queries}" help:"Queries from bench/queries, for the peers and cold sections. Only peers runs mixed."`
	Only     string        `placeholder:"TEXT" help:"Run only the workloads whose name contains TEXT. The peers, cold and callers sections ignore it."`
	Duration time.Duration `default:"1s" help:"Duration of a round, in whole seconds."`
	Rounds   int           `default:"5" help:"Rounds for each result. The page workloads of the scale section run half as many."`
	WarmUp   time.Duration `default:"5s" help:"Duration of the untimed load that warms a JavaScript server's JIT."`

	Subscribers int    `default:"1000" help:"Subscriber count in the interfaces and history sections."`
	Callers     int    `default:"5000" help:"Caller count in the callers and flood sections."`
	FanOut      int    `default:"10000" help:"Subscriber count in the fan-out section."`
	Events      int    `default:"1000000" help:"Event count in the history and reviews sections. In the former, --only selects SQLite or PostgreSQL."`
	Profile     string `type:"path" placeholder:"DIR" help:"Save a CPU profile of each gateway under load to DIR, from 5 additional untimed seconds."`

	PreviousBinary string `type:"existingfile" placeholder:"PATH" help:"Another build of the gateway. The peers section runs it beside cached and executed, as previous-cached and previous-executed, and prints the ratios. The catalog section runs it too."`
}

func (o options) Validate() error {
	for _, duration := range []time.Duration{o.Duration, o.WarmUp} {
		if duration < time.Second || duration%time.Second != 0 {
			return fmt.Errorf("--duration and --warm-up must be whole seconds, as wrk requires, got %s", duration)
		}
	}
	if min(o.Rounds, o.Subscribers, o.FanOut, o.Callers) < 1 {
		return errors.New("--rounds, --subscribers, --fan-out and --callers must be at least 1")
	}
	if o.Events < 200_000 {
		return errors.New("--events must be at least 200000, so that every filter matches a full page")
	}
	return nil
}

func (o options) halfRoundCount() int { return (o.Rounds + 1) / 2 }

// filterServers returns the kinds that --servers includes.
func (o options) filterServers(kinds ...string) []string {
	return slices.DeleteFunc(kinds, func(kind string) bool { return !slices.Contains(o.Servers, kind) })
}

func (o options) isRowSelected(name string) bool {
	return strings.Contains(strings.ToLower(name), strings.ToLower(o.Only))
}

var sections = map[string]func(*harness) error{
	"peers":       (*harness).comparePeers,
	"interfaces":  (*harness).compareInterfaces,
	"mcp":         (*harness).compareMCP,
	"scale":       (*harness).compareSizes,
	"cold":        (*harness).timeColdQueries,
	"callers":     (*harness).measureManyCallers,
	"capacity":    (*harness).measureCapacity,
	"catalog":     (*harness).measureCatalogs,
	"bursts":      (*harness).measureBursts,
	"connections": (*harness).measureConnectionMemory,
	"flood":       (*harness).measureFloods,
	"fan-out":     (*harness).compareFanOut,
	"webhooks":    (*harness).measureWebhooks,
	"history":     (*harness).measureHistory,
	"reviews":     (*harness).measureReviews,
	"quota":       (*harness).measureQuotas,
	"survey":      (*harness).measureSurveys,
}

func main() {
	var o options
	kong.Parse(&o, kong.Name("compare"), kong.Description(description), kong.Vars{
		"sections":       "peers,interfaces,mcp,scale,cold,callers,capacity,catalog,bursts,connections,flood,fan-out",
		"servers":        "cached,executed,bun,bun-cached,varnish,baseline,mercurius",
		"defaultServers": "cached,executed,bun,bun-cached,varnish,baseline", // Mercurius is slower than Bun on every query.
		"queries":        "status,dashboard,matrix,mixed",
	})
	log.SetFlags(log.Ltime)
	if err := run(o); err != nil {
		log.Fatal(err)
	}
}

func run(o options) error {
	directory, err := os.MkdirTemp("", "switchboard-compare-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(directory)
	interrupted := make(chan os.Signal, 1)
	signal.Notify(interrupted, os.Interrupt, syscall.SIGTERM)
	finished := make(chan error, 1)
	go func() { finished <- runSections(o, directory) }()
	select {
	case err := <-finished:
		return err
	case <-interrupted:
		return errors.New("interrupted") // child.DieWithParent kills the servers when this process exits.
	}
}

func runSections(o options, directory string) error {
	h, err := newHarness(o, directory)
	if err != nil {
		return err
	}
	for _, name := range o.Sections {
		log.Print("section ", name)
		if err := sections[name](h); err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
	}
	return nil
}
