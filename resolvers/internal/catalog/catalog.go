package catalog

import (
	"cmp"
	"strings"
	"sync"
	"time"
	"weak"

	"switchboard/graph"
	"switchboard/upstream/reason"
	"switchboard/upstream/turnzero"
)

// Catalog holds the services that one Reason key can see. It is safe for concurrent use.
type Catalog struct {
	FetchedAt graph.DateTime
	// Connections returns the connections of all services. Like the index below, the list is built on first use.
	Connections           func() *ConnectionList
	connectionsByRecordID func() map[string]*graph.ServiceConnection

	private       serviceSet         // has every service with a connection
	references    []segmentReference // the other services
	snapshotBytes int                // of the Snapshot of Connections

	mergedMu sync.Mutex
	// merged has all the services. It is weak because it is cheap to rebuild, and would be up to half of the catalog's memory.
	merged weak.Pointer[List[*graph.Service]]
}

// New builds a Catalog that shares nothing from Reason's response. It does not modify payload.
func New(payload *reason.Catalog, fetchedAt time.Time) *Catalog {
	return newCatalog(payload, fetchedAt, nil)
}

// newCatalog takes the result of Response.compressItems for the services of payload, or nil.
func newCatalog(payload *reason.Catalog, fetchedAt time.Time, compressed []byte) *Catalog {
	private := newServiceSet(mergeServices(payload.Services), func(s *reason.Service) *reason.Service { return s }, func(*reason.Service, int) {})
	services := private.list.Nodes()
	return &Catalog{
		FetchedAt:             graph.NewFetchTime(fetchedAt),
		Connections:           sync.OnceValue(func() *ConnectionList { return newServiceConnectionList(services, fetchedAt, compressed) }),
		connectionsByRecordID: sync.OnceValue(func() map[string]*graph.ServiceConnection { return indexMCPConnections(services) }),
		private:               private,
		snapshotBytes:         cap(compressed),
	}
}

// ListServices returns a list with every service that could match filter. It returns the same List while the caller
// retains it. Its length does not depend on what other catalogs share, and so neither does the charge for a scan.
func (c *Catalog) ListServices(filter Filter) *List[*graph.Service] {
	if len(c.references) == 0 || filter.hasConnections.value {
		return c.private.list
	}
	c.mergedMu.Lock()
	defer c.mergedMu.Unlock()
	list := c.merged.Value()
	if list == nil {
		all := c.private.list.all
		for i := range c.references {
			all = c.references[i].mergeWith(all)
		}
		list = newSortedList(all)
		c.merged = weak.Make(list)
	}
	return list
}

// ListConnectedServices returns, sorted by name, a superset of the services that have a connection. It omits the shared ones.
func (c *Catalog) ListConnectedServices() []*graph.Service { return c.private.list.Nodes() }

// FindService returns the service with this id, or nil. If no id is equal, it ignores case and surrounding whitespace.
func (c *Catalog) FindService(id string) *graph.Service {
	if service := c.findServiceByID(id); service != nil {
		return service
	}
	return c.findServiceByID(foldCase(strings.TrimSpace(id)))
}

// findServiceByID returns the service with this id, or else the first by name whose case-folded id is id, or nil.
func (c *Catalog) findServiceByID(id string) (service *graph.Service) {
	var firstRow *row
	search := func(set *serviceSet, includes func(nodeIndex int32) bool) (isExact bool) {
		index, all := set.getIndex(), &set.list.all
		if i, found := index.byID[id]; found && includes(i) {
			service = all.nodes[i]
			return true
		}
		for _, i := range index.byFoldedID[id] {
			if includes(i) && (firstRow == nil || all.rows[i].Compare(&firstRow.NameKey) < 0) {
				service, firstRow = all.nodes[i], all.rows[i]
			}
		}
		return false
	}
	isExact := search(&c.private, func(int32) bool { return true })
	for i := 0; i < len(c.references) && !isExact; i++ {
		isExact = search(&c.references[i].serviceSet, c.references[i].includes)
	}
	return service
}

// FindOwnConnection returns the MCP connection that settings.ReasonConnectionID refers to, or nil.
func (c *Catalog) FindOwnConnection(settings *graph.PluginSettings) *graph.ServiceConnection {
	if settings.ReasonConnectionID == nil {
		return nil
	}
	return c.connectionsByRecordID()[*settings.ReasonConnectionID]
}

func newServiceConnectionList(services []*graph.Service, fetchedAt time.Time, compressed []byte) *ConnectionList {
	var connections []*graph.ServiceConnection
	for _, service := range services {
		connections = append(connections, service.Connections...)
	}
	newRow := func(input **graph.ServiceConnection) row {
		c := *input
		return row{
			NameKey: NewNameKey(c.Name, c.Key), status: c.Status, searchText: newSearchText(c.Name, c.AccountName, c.Service.Name),
			lastSuccess: newTimestampKey(c.LastSuccessfulCheckAt, fetchedAt), connection: c,
		}
	}
	list := newList(connections, newRow, func(c **graph.ServiceConnection, _ *row) graph.Connection { return *c })
	return newConnectionList(list, fetchedAt, compressed)
}

func indexMCPConnections(services []*graph.Service) map[string]*graph.ServiceConnection {
	index := map[string]*graph.ServiceConnection{}
	for _, service := range services {
		for _, connection := range service.Connections {
			if connection.Adapter == graph.AdapterMcp && index[connection.RecordID] == nil {
				index[connection.RecordID] = connection
			}
		}
	}
	return index
}

// Account holds the connections of one TurnZero token. It is safe for concurrent use.
type Account struct {
	List        *ConnectionList
	Connections []*graph.TurnZeroConnection // the nodes of List, with their concrete type
}

// NewAccount builds an Account from TurnZero's response. Of duplicate connections, it uses the one with
// the worst status, and then the earliest expiry. It does not modify payload.
func NewAccount(payload *turnzero.Account, fetchedAt time.Time) *Account {
	newRow := func(input *turnzero.Connection) row { return newTurnZeroRow(input, fetchedAt) }
	inputs := mergeDuplicates(payload.Connections, func(c *turnzero.Connection) string { return c.ID }, func(a, b turnzero.Connection) turnzero.Connection {
		rowA, rowB := new(newRow(&a)), new(newRow(&b))
		return selectWorse(a, b, cmp.Or(byStatus.getSortKey(rowA).compare(byStatus.getSortKey(rowB)), rowA.expiry.sortKey().compare(rowB.expiry.sortKey())))
	})
	account := new(Account)
	list := newList(inputs, newRow, func(input *turnzero.Connection, r *row) graph.Connection {
		connection := &graph.TurnZeroConnection{
			ID:         input.ID,
			Key:        r.key,
			Provider:   graph.ProviderTurnzero,
			Name:       r.Name,
			Status:     r.status,
			ClientID:   input.ClientID,
			SignedInAt: parseDateTime(graph.ProviderTurnzero, input.SignedInAt),
			RenewedAt:  parseNullableDateTime(graph.ProviderTurnzero, input.RenewedAt),
			ExpiresAt:  parseDateTime(graph.ProviderTurnzero, input.ExpiresAt),
		}
		account.Connections = append(account.Connections, connection)
		return connection
	})
	account.List = newConnectionList(list, fetchedAt, nil)
	return account
}

// newTurnZeroRow derives the status from the expiry, since TurnZero sends none.
func newTurnZeroRow(input *turnzero.Connection, fetchedAt time.Time) row {
	r := row{NameKey: NewNameKey(input.ClientID, graph.JoinKey("turnzero", input.ID)), searchText: newSearchText(input.ClientID), status: graph.ConnectionStatusUnknown}
	r.renewal = newTimestampKey(parseNullableDateTime(graph.ProviderTurnzero, input.RenewedAt), fetchedAt).state
	if r.expiry = newTimestampKey(parseDateTime(graph.ProviderTurnzero, input.ExpiresAt), fetchedAt); r.expiry.state == timeValid {
		r.status = graph.ConnectionStatusNotConnected
		if r.expiry.sinceFetch > 0 {
			r.status = graph.ConnectionStatusConnected
		}
	}
	return r
}
