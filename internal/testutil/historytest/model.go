package historytest

import (
	"fmt"
	"math/rand/v2"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"switchboard/graph"
	"switchboard/upstream/simulator"
)

// state has the fields of a subject that the model changes, as JSON. It is nil for a subject that does not exist.
type state map[string]string

// model changes the simulator, and records each state that each subject has had. Every change includes a new version
// number, so no state recurs, and an event that reverts or repeats a change cannot match the provider's states.
type model struct {
	providers *simulator.Simulator
	rng       *rand.Rand
	version   int
	baseline  map[string]state   // by key
	states    map[string][]state // by key, oldest first, from the baseline on

	connections []simulator.Connection // The first permanentConnectionCount are never removed, so each plugin stays in use.
	reasonIDs   []string               // The first permanentReasonCount are never removed, and have settings that change.
	signInIDs   []string

	permanentConnectionCount int
}

const permanentReasonCount = 3

var markerPattern = regexp.MustCompile(simulator.MarkerPattern)

func newModel(providers *simulator.Simulator, rng *rand.Rand) *model {
	m := &model{providers: providers, rng: rng, states: map[string][]state{}, connections: providers.Connections()}
	m.permanentConnectionCount = len(m.connections)
	for _, c := range m.connections {
		m.setConnection(c, simulator.Connected)
	}
	for i := range permanentReasonCount {
		m.reasonIDs = append(m.reasonIDs, simulator.ReasonID(i))
		m.renameReason(simulator.ReasonID(i))
		for _, c := range m.connections {
			m.setSettings(simulator.ReasonID(i), c.ServiceID)
		}
	}
	providers.EditSignIns(func([]simulator.SignIn) []simulator.SignIn { return nil })
	m.addSignIn()
	m.baseline = map[string]state{}
	for key, states := range m.states {
		m.baseline[key], m.states[key] = states[len(states)-1], states[len(states)-1:]
	}
	return m
}

func (m *model) newVersion() string {
	m.version++
	return fmt.Sprint("v", m.version)
}

func (m *model) recordState(key string, next state) {
	if m.states[key] == nil {
		m.states[key] = []state{nil}
	}
	m.states[key] = append(m.states[key], next)
}

func (m *model) makeChange() {
	switch choice := m.rng.IntN(16); {
	case choice < 5:
		m.setConnection(pickRandom(m.rng, m.connections), pickRandom(m.rng, []string{simulator.Connected, simulator.Connected, simulator.NeedsAttention, simulator.NotConnected}))
	case choice < 8:
		m.setSettings(m.reasonIDs[m.rng.IntN(permanentReasonCount)], pickRandom(m.rng, m.connections).ServiceID)
	case choice < 9:
		m.renameReason(pickRandom(m.rng, m.reasonIDs))
	case choice < 10 && len(m.reasonIDs) > permanentReasonCount:
		id := m.reasonIDs[permanentReasonCount]
		m.reasonIDs = slices.Delete(m.reasonIDs, permanentReasonCount, permanentReasonCount+1)
		m.providers.RemoveReason(id)
		m.recordState(graph.JoinKey(graph.ReasonKind, id), nil)
	case choice < 11:
		id, name := m.providers.AddReason()
		m.reasonIDs = append(m.reasonIDs, id)
		m.recordState(graph.JoinKey(graph.ReasonKind, id), state{"name": `"` + name + `"`})
	case choice < 12 && len(m.connections) > m.permanentConnectionCount:
		c := m.connections[m.permanentConnectionCount]
		m.connections = slices.Delete(m.connections, m.permanentConnectionCount, m.permanentConnectionCount+1)
		m.providers.RemoveConnection(c.ID)
		m.recordState(formatConnectionKey(c), nil)
	case choice < 14:
		c := simulator.Connection{ID: m.newVersion(), ServiceID: pickRandom(m.rng, m.connections).ServiceID}
		m.connections = append(m.connections, c)
		m.providers.AddConnection(c)
		m.recordState(formatConnectionKey(c), state{"name": strconv.Quote(c.ID), "status": `"CONNECTED"`})
	case choice < 15 && len(m.signInIDs) > 1:
		m.providers.EditSignIns(func(all []simulator.SignIn) []simulator.SignIn { return all[1:] })
		m.recordState(formatSignInKey(m.signInIDs[0]), nil)
		m.signInIDs = m.signInIDs[1:]
	default:
		m.addSignIn()
	}
}

func formatConnectionKey(c simulator.Connection) string {
	return graph.JoinKey("reason", c.ServiceID, c.ID)
}

func formatSignInKey(id string) string {
	return graph.JoinKey("turnzero", id+"-"+simulator.Marker(simulator.TurnZeroToken(Account)))
}

// removeMarkers removes the part of a value that depends on the Reason key.
func removeMarkers(value string) string {
	return markerPattern.ReplaceAllString(value, "")
}

func (m *model) setConnection(connection simulator.Connection, status string) {
	name := m.newVersion()
	m.providers.UpdateConnection(connection.ID, func(c *simulator.Connection) {
		c.Name = name
		c.SetStatus(status)
	})
	m.recordState(formatConnectionKey(connection), state{"name": strconv.Quote(name), "status": strconv.Quote(strings.ToUpper(status))})
}

func (m *model) renameReason(id string) {
	name := m.newVersion()
	m.providers.RenameReason(id, name)
	m.recordState(graph.JoinKey(graph.ReasonKind, id), state{"name": strconv.Quote(name)})
}

func (m *model) setSettings(reasonID, slug string) {
	settings := simulator.PluginSettings{Mode: pickRandom(m.rng, []string{"shared", "member"}), ConnectionRecordID: m.newVersion(), Excluded: m.rng.IntN(2) == 0}
	m.providers.SetSettings(reasonID, slug, settings)
	m.recordState(graph.JoinKey(graph.SettingsKind, reasonID, slug), state{
		"mode": strconv.Quote(strings.ToUpper(settings.Mode)), "reasonConnectionId": strconv.Quote(settings.ConnectionRecordID), "excluded": strconv.FormatBool(settings.Excluded),
	})
}

func (m *model) addSignIn() {
	id, now := m.newVersion(), time.Now()
	m.signInIDs = append(m.signInIDs, id)
	m.providers.EditSignIns(func(all []simulator.SignIn) []simulator.SignIn {
		return append(all, simulator.SignIn{ID: id, ClientID: id, SignedInAt: now, ExpiresAt: now.AddDate(0, 1, 0)})
	})
	m.recordState(formatSignInKey(id), state{"name": strconv.Quote(id), "status": `"CONNECTED"`})
}
