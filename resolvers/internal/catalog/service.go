package catalog

import (
	"slices"
	"strings"

	"switchboard/graph"
	"switchboard/upstream/reason"
	"switchboard/upstream/strictjson"
)

// newService builds the model of one service. The result depends only on input, not on a list or a fetch time.
func newService(input reason.Service, arena *stringArena) *graph.Service {
	input.Connections, input.Offerings = mergeConnections(input.Connections), mergeOfferings(input.Offerings)
	service := &graph.Service{
		ID:           arena.copyString(input.ID),
		Key:          graph.JoinKey(graph.ServiceKind, input.ID),
		Name:         arena.copyString(input.Name),
		Icon:         arena.copyNullable(input.Icon),
		Description:  arena.copyString(input.Description),
		Status:       parseStatus(input.Status),
		StatusReason: arena.internString(input.Reason),
		Connections:  make([]*graph.ServiceConnection, len(input.Connections)),
		Offerings:    make([]*graph.Offering, len(input.Offerings)),
	}
	for i := range input.Connections {
		service.Connections[i] = newServiceConnection(service, &input.Connections[i], arena)
	}
	for i, offering := range input.Offerings {
		service.Offerings[i] = &graph.Offering{
			ID:          arena.copyUnlessEqual(offering.ID, service.ID),
			Adapter:     graph.ParseEnum(offering.Adapter, graph.AllAdapter),
			ProviderID:  arena.copyUnlessEqual(offering.ProviderID, service.ID),
			Name:        arena.copyUnlessEqual(offering.Name, service.Name),
			Connectable: offering.Connectable,
			Reason:      arena.internNullable(offering.Reason),
		}
	}
	return service
}

func newServiceConnection(service *graph.Service, input *reason.Connection, arena *stringArena) *graph.ServiceConnection {
	capabilities := make([]string, len(input.Capabilities))
	for i, name := range input.Capabilities {
		capabilities[i] = arena.internString(name)
	}
	slices.Sort(capabilities) // Capabilities are a set, so Diff must not report a different order as a change.
	newAction := func(action reason.Action) graph.ActionSupport {
		return graph.ActionSupport{Supported: action.Supported, Reason: arena.internNullable(action.Reason)}
	}
	return &graph.ServiceConnection{
		ID:                    arena.copyString(input.ID),
		Key:                   graph.JoinKey("reason", service.ID, input.ID),
		Provider:              graph.ProviderReason,
		Name:                  arena.copyString(input.Name),
		Status:                parseStatus(input.Status),
		StatusReason:          arena.internString(input.Reason),
		RecordID:              arena.copyString(input.RecordID),
		Adapter:               graph.ParseEnum(input.Adapter, graph.AllAdapter),
		ServiceID:             arena.copyUnlessEqual(input.ServiceID, service.ID),
		Service:               service,
		AccountID:             arena.copyNullable(input.AccountID),
		AccountName:           arena.copyString(input.AccountName),
		OwnerUserID:           arena.internNullable(input.OwnerUserID),
		Scope:                 graph.ParseEnum(input.Scope, graph.AllConnectionScope),
		Method:                arena.internString(input.Method),
		Capabilities:          slices.Compact(capabilities),
		Auth:                  graph.ConnectionAuth{Type: arena.internString(input.Auth.Type), Authorized: internBool(input.Auth.Authorized)},
		CheckedAt:             arena.internDateTime(input.CheckedAt),
		LastSuccessfulCheckAt: arena.internDateTime(input.LastSuccessfulCheckAt),
		CanManage:             input.CanManage,
		Pending:               input.Pending,
		Actions: graph.ConnectionActions{
			Check:      newAction(input.Actions.Check),
			Reconnect:  newAction(input.Actions.Reconnect),
			Disconnect: newAction(input.Actions.Disconnect),
			Remove:     newAction(input.Actions.Remove),
			Cancel:     newAction(input.Actions.Cancel),
		},
	}
}

func parseStatus(text string) graph.ConnectionStatus {
	return graph.ParseEnum(text, graph.AllConnectionStatus)
}

// stringArena stores the strings of a list contiguously, so that serializing the list reads memory sequentially.
// Without it, the time per node increases once a list exceeds the CPU cache.
type stringArena struct {
	block     strings.Builder
	interned  map[string]*string
	byteCount int // of all that the arena has allocated, other than its maps

	dateTimes map[string]*graph.DateTime // by raw JSON
}

// maxArenaBlockBytes bounds the unused space at the end of an arena, which each caller's catalog has.
const maxArenaBlockBytes = 4 << 10

func newStringArena() *stringArena {
	return &stringArena{interned: map[string]*string{}, dateTimes: map[string]*graph.DateTime{}}
}

// copyString copies text into the arena. Use it for values that differ between nodes.
func (a *stringArena) copyString(text string) string {
	if a.block.Cap()-a.block.Len() < len(text) {
		size := min(2*a.block.Cap()+256, maxArenaBlockBytes)
		a.block.Reset()
		a.block.Grow(max(size, len(text)))
		a.byteCount += a.block.Cap()
	}
	a.block.WriteString(text)
	return a.block.String()[a.block.Len()-len(text):]
}

// copyUnlessEqual returns existing, which is in the arena, if it equals text.
func (a *stringArena) copyUnlessEqual(text, existing string) string {
	if text == existing {
		return existing
	}
	return a.copyString(text)
}

func (a *stringArena) copyNullable(text *string) *string {
	if text == nil {
		return nil
	}
	a.byteCount += stringBytes
	return new(a.copyString(*text))
}

// internString returns the arena's single copy of text. Use it for values that many nodes have in common.
func (a *stringArena) internString(text string) string { return *a.intern(text) }

func (a *stringArena) internNullable(text *string) *string {
	if text == nil {
		return nil
	}
	return a.intern(*text)
}

func (a *stringArena) intern(text string) *string {
	interned := a.interned[text]
	if interned == nil {
		interned = a.copyNullable(&text)
		a.interned[*interned] = interned
	}
	return interned
}

// internDateTime parses each of Reason's timestamps once. A healthy connection has the same time in two fields.
func (a *stringArena) internDateTime(raw strictjson.Timestamp) *graph.DateTime {
	parsed, found := a.dateTimes[string(raw)]
	if !found {
		parsed = parseNullableDateTime(graph.ProviderReason, raw)
		a.dateTimes[string(raw)], a.byteCount = parsed, a.byteCount+dateTimeBytes
	}
	return parsed
}

var internedTrue, internedFalse = new(true), new(false)

func internBool(value *bool) *bool {
	switch {
	case value == nil:
		return nil
	case *value:
		return internedTrue
	}
	return internedFalse
}
