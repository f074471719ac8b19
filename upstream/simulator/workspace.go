package simulator

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"
)

// workspace is the data that all callers share. The Simulator's mutex guards it.
type workspace struct {
	config    Config
	startedAt time.Time

	services          []*service // Config.Services, and then Config.UnconnectedServices
	shuffleRNG        *rand.Rand
	serviceIndex      map[string]int
	rendered          [roleCount][][]byte // the body of the connections response; nil after a change
	healthChangeCount int64

	reasons       []reasonBody
	reasonIndex   map[string]int               // in the order of creation, by id; it includes removed Reasons
	settingsEdits map[[2]string]PluginSettings // by Reason id and slug
	signIns       []SignIn
}

func newWorkspace(config Config) *workspace {
	w := &workspace{
		config:        config,
		startedAt:     time.Now(),
		shuffleRNG:    rand.New(rand.NewPCG(3, 4)),
		serviceIndex:  make(map[string]int, config.Services),
		settingsEdits: map[[2]string]PluginSettings{},
		reasonIndex:   make(map[string]int, config.Reasons),
	}
	epoch := w.startedAt.UTC().Truncate(time.Minute)
	for i := range config.Services + config.UnconnectedServices {
		s := newService(i, config, epoch)
		w.services = append(w.services, s)
		w.serviceIndex[s.ID] = i
	}
	for range config.Reasons {
		w.addReason()
	}
	w.signIns = newSignIns(epoch)
	return w
}

// deriveUUID returns a UUID that is the same for the same name in every run.
func deriveUUID(name string) string {
	b := sha256.Sum256([]byte(name))
	b[6], b[8] = b[6]&0x0f|0x40, b[8]&0x3f|0x80
	return fmt.Sprintf("%x-%x-%x-%x-%x", b[:4], b[4:6], b[6:8], b[8:10], b[10:16])
}

// numberName returns name for the first n indexes, and then name with the suffix 2, 3 and so on for each further n.
func numberName(name, separator string, i, n int) string {
	if i < n {
		return name
	}
	return fmt.Sprint(name, separator, i/n+1)
}

// Connections returns Reason's connections, service by service. Ids are the service's id and -c0, -c1 and on,
// and the first, linear-c0, starts out connected.
func (s *Simulator) Connections() []Connection {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.workspace.advanceHealth()
	var all []Connection
	for _, svc := range s.workspace.services {
		all = append(all, svc.Connections...)
	}
	return all
}

// UpdateConnection changes a connection for all callers, and reports whether there is one with this id.
// The change function must not call the Simulator.
func (s *Simulator) UpdateConnection(id string, change func(*Connection)) bool {
	return s.editConnection(id, func(svc *service, i int) { change(&svc.Connections[i]) })
}

// SetConnectionStatus is UpdateConnection with Connection.SetStatus.
func (s *Simulator) SetConnectionStatus(id, status string) bool {
	return s.UpdateConnection(id, func(c *Connection) { c.SetStatus(status) })
}

// RemoveConnection reports whether there was a connection with this id.
func (s *Simulator) RemoveConnection(id string) bool {
	return s.editConnection(id, func(svc *service, i int) { svc.Connections = slices.Delete(svc.Connections, i, i+1) })
}

// AddConnection adds to the service c.ServiceID, and reports whether there is one.
// Only ID and ServiceID are needed: the rest defaults to a healthy, shared MCP connection.
func (s *Simulator) AddConnection(c Connection) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	i, ok := s.workspace.serviceIndex[c.ServiceID]
	if !ok {
		return false
	}
	c.RecordID, c.Name = cmp.Or(c.RecordID, deriveUUID(c.ID)), cmp.Or(c.Name, c.ID)
	c.Adapter, c.Scope = cmp.Or(c.Adapter, "mcp"), cmp.Or(c.Scope, shared)
	c.Method, c.Auth.Type = cmp.Or(c.Method, "oauth"), cmp.Or(c.Auth.Type, "oauth")
	if c.Status == "" {
		c.SetStatus(Connected)
	}
	svc := s.workspace.services[i]
	svc.Connections = append(svc.Connections, c)
	s.workspace.invalidateRendered(svc)
	return true
}

func (s *Simulator) editConnection(id string, edit func(svc *service, i int)) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, svc := range s.workspace.services {
		if i := slices.IndexFunc(svc.Connections, func(c Connection) bool { return c.ID == id }); i >= 0 {
			edit(svc, i)
			s.workspace.invalidateRendered(svc)
			return true
		}
	}
	return false
}

func (w *workspace) invalidateRendered(s *service) {
	clear(s.rendered[:])
	clear(w.rendered[:])
}

// flakyServiceCount is the number of services that fail and recover in round-robin order, so that most of the workspace
// stays healthy.
const flakyServiceCount = 5

// advanceHealth applies the health changes that are due. It runs on each read, so the simulator needs no goroutine.
func (w *workspace) advanceHealth() {
	flaky := int64(min(flakyServiceCount, len(w.services)))
	if w.config.HealthChange == 0 || flaky == 0 {
		return
	}
	due := int64(time.Since(w.startedAt) / w.config.HealthChange)
	// Two cycles restore every connection's status, so pairs of cycles are skipped.
	for n := due - (due-w.healthChangeCount)%(2*flaky); n < due; n++ {
		s := w.services[n%flaky]
		if len(s.Connections) == 0 {
			continue
		}
		if c := &s.Connections[0]; c.Status == Connected {
			c.SetStatus(NeedsAttention)
		} else {
			c.SetStatus(Connected)
		}
		w.invalidateRendered(s)
	}
	w.healthChangeCount = due
}
