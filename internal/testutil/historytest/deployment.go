// Package historytest runs three gateway processes that record one account, makes random changes and faults, and checks
// the recorded events against a model of the provider.
//
// A test calls Start, then RunSteps, then WaitForConvergence, which returns the verified log. Only Subscribe starts a goroutine.
// Every other method must be called from the test's goroutine.
package historytest

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"switchboard/graph"
	"switchboard/history"
	"switchboard/internal/testutil/databasetest"
	"switchboard/internal/testutil/gatewaytest"
	"switchboard/server/clients"
	"switchboard/upstream/simulator"
)

const (
	// Account is the name of the recorded account.
	Account = "main"

	replicaCount = 3
	stepInterval = 100 * time.Millisecond
)

// Options configure a Deployment.
type Options struct {
	Seed     uint64
	Database databasetest.Database
	// AccountFields is further YAML for the account, indented by four spaces.
	AccountFields string
	// Flags and Env are added to each replica's.
	Flags, Env []string
}

// Deployment is the replicas, the simulator and the model. It lasts until its test ends.
type Deployment struct {
	Providers *gatewaytest.Providers
	Client    gatewaytest.Credentials // a gateway key of Account
	KillCount int

	t         testing.TB
	options   Options
	rng       *rand.Rand
	directory string
	replicas  [replicaCount]atomic.Pointer[gatewaytest.Gateway]
	model     *model

	step       int
	faultEnds  map[string]faultEnd // of the faults in effect, by name
	reasonKeys []string            // in the order of their use
}

type faultEnd struct {
	step int
	end  func()
}

// Start returns when the baseline of every subject is stored.
func Start(t testing.TB, options Options) *Deployment {
	t.Helper()
	key, hash := clients.NewKey()
	d := &Deployment{
		Providers: gatewaytest.StartSimulator(t, simulator.Config{Services: 3, ConnectionsPerService: 2, Reasons: 3}),
		Client:    gatewaytest.Credentials{Reason: key},
		t:         t, options: options, rng: rand.New(rand.NewPCG(options.Seed, 0)), directory: t.TempDir(), faultEnds: map[string]faultEnd{},
	}
	d.model = newModel(d.Providers.Simulator, d.rng)
	d.writeNextKey()
	d.writeFile("turnzero", simulator.TurnZeroToken(Account))
	d.writeFile("clients.yaml", fmt.Sprintf(`version: 1
clients: [{name: reader, account: %s, key_hash: %q}]
accounts:
  %[1]s:
    reason: {file: reason}
    turnzero: {file: turnzero}
    history: true
%[3]s`, Account, hash, options.AccountFields))
	for i := range d.replicas {
		d.startReplica(i)
	}
	d.waitForBaseline()
	return d
}

func (d *Deployment) requireNoError(err error) {
	d.t.Helper()
	if err != nil {
		d.t.Fatalf("seed %d, step %d: %v", d.options.Seed, d.step, err)
	}
}

func (d *Deployment) writeFile(name, text string) {
	path := filepath.Join(d.directory, name)
	d.requireNoError(errors.Join(os.WriteFile(path+".new", []byte(text), 0o600), os.Rename(path+".new", path)))
}

func (d *Deployment) writeNextKey() {
	key := simulator.ReasonKey(fmt.Sprint("key", len(d.reasonKeys)))
	d.reasonKeys = append(d.reasonKeys, key)
	d.writeFile("reason", key)
}

func (d *Deployment) startReplica(i int) {
	d.replicas[i].Store(gatewaytest.StartWith(d.t, gatewaytest.Options{Providers: d.Providers.URL, Env: d.options.Env, Flags: append([]string{
		"--clients=" + filepath.Join(d.directory, "clients.yaml"), "--database-url=" + d.options.Database.URL,
		"--cache-ttl=500ms", "--settings-max-age=1s", "--settings-poll-rate=100", "--timeout=2s",
	}, d.options.Flags...)}))
}

// GetReplica returns the process that is, or last was, the replica with this index modulo 3. Any goroutine may call it.
func (d *Deployment) GetReplica(index int) *gatewaytest.Gateway {
	return d.replicas[index%replicaCount].Load()
}

// waitForBaseline reads the database, because the graph does not show which settings have been polled.
func (d *Deployment) waitForBaseline() {
	store, err := history.New(d.options.Database.URL, history.Options{})
	d.requireNoError(err)
	defer store.Close()
	reason := history.Source{Account: Account, Provider: graph.ProviderReason, WorkspaceID: simulator.OrgID}
	turnZero := history.Source{Account: Account, Provider: graph.ProviderTurnzero}
	gatewaytest.WaitUntil(d.t, "the baseline", func() bool {
		d.requireNoError(errors.Join(store.ReadSource(d.t.Context(), &reason), store.ReadSource(d.t.Context(), &turnZero)))
		return len(reason.Subjects)+len(turnZero.Subjects) == len(d.model.baseline)
	})
}

// MakeChange makes one random change at the providers.
func (d *Deployment) MakeChange() { d.model.makeChange() }

// KillReplica sends SIGKILL to a random replica, and starts another in its place.
func (d *Deployment) KillReplica() {
	i := d.rng.IntN(replicaCount)
	d.GetReplica(i).Kill()
	d.startReplica(i)
	d.KillCount++
}

// RunSteps makes a change every 100 ms, with each kind of fault at random steps among them. It ends all faults before it returns.
func (d *Deployment) RunSteps(stepCount int) {
	d.t.Helper()
	actions := make([]func(), stepCount)
	// Shuffling fixed numbers of them makes every run have each kind.
	index := 0
	for _, share := range []struct {
		action func()
		count  int
	}{
		{d.KillReplica, stepCount / 10}, {d.failProvider, stepCount / 15}, {d.interruptDatabase, stepCount / 30},
		{d.rotateKey, stepCount / 50}, {d.revokeKey, stepCount / 100}, {d.sendEmptyList, 1},
	} {
		for range share.count {
			actions[index], index = share.action, index+1
		}
	}
	d.rng.Shuffle(len(actions), func(i, j int) { actions[i], actions[j] = actions[j], actions[i] })
	for _, action := range actions {
		d.step++
		d.endFaults(d.step)
		d.MakeChange()
		if action != nil {
			action()
		}
		time.Sleep(stepInterval)
	}
	d.endFaults(d.step + maxFaultSteps)
}

const maxFaultSteps = 15

// startFault calls start, and calls its result after a random number of steps. It does nothing while a fault of that name is in effect.
func (d *Deployment) startFault(name string, start func() (end func())) {
	if _, isInEffect := d.faultEnds[name]; !isInEffect {
		d.faultEnds[name] = faultEnd{d.step + maxFaultSteps - d.rng.IntN(maxFaultSteps*2/3), start()}
	}
}

func (d *Deployment) endFaults(step int) {
	for name, fault := range d.faultEnds {
		if fault.step <= step {
			delete(d.faultEnds, name)
			fault.end()
		}
	}
}

func (d *Deployment) failProvider() {
	resource := pickRandom(d.rng, []simulator.Resource{simulator.Connections, simulator.Reasons, simulator.Settings, simulator.SignIns})
	kind := pickRandom(d.rng, []simulator.FaultKind{simulator.Hang, simulator.Reset, simulator.ServerError, simulator.HTML, simulator.Truncated, simulator.Null})
	d.startFault(string(resource), func() func() {
		return d.Providers.SetFault(simulator.Match{Resource: resource}, simulator.Fault{Kind: kind})
	})
}

// sendEmptyList makes one response lack every connection, which must not count as a removal. A second could confirm it.
func (d *Deployment) sendEmptyList() {
	d.Providers.SetFault(simulator.Match{Resource: simulator.Connections}, simulator.Fault{Body: `{"services":[]}`, Times: 1})
}

func (d *Deployment) interruptDatabase() {
	d.startFault("database", func() func() { return d.options.Database.Interrupt(d.t) })
}

// rotateKey makes one replica reload at once. The others notice the file later.
func (d *Deployment) rotateKey() {
	d.writeNextKey()
	d.requireNoError(d.GetReplica(d.step).Signal(syscall.SIGHUP))
}

func (d *Deployment) revokeKey() {
	d.startFault("revocation", func() func() {
		d.Providers.Revoke(d.reasonKeys[len(d.reasonKeys)-1])
		return d.rotateKey
	})
}

func pickRandom[T any](rng *rand.Rand, items []T) T { return items[rng.IntN(len(items))] }
