package simulator

import (
	"fmt"
	"net/http"
	"slices"
	"time"
)

// The statuses of a service or a connection.
const (
	Connected      = "connected"
	NeedsAttention = "needs_attention"
	NotConnected   = "not_connected"
)

var explanations = map[string]string{
	Connected:      "The last check succeeded.",
	NeedsAttention: "The authorization has expired. Reconnect to restore access.",
	NotConnected:   "No account has been authorized yet.",
}

const (
	personal = "personal"
	shared   = "organization"
)

type service struct {
	ID          string       `json:"id"`
	Name        string       `json:"name"`
	Icon        *string      `json:"icon"`
	Description string       `json:"description"`
	Status      string       `json:"status"`
	Reason      string       `json:"reason"`
	Connections []Connection `json:"connections"`
	Offerings   []offering   `json:"offerings"`

	rendered [roleCount][]byte // nil after a change
}

type offering struct {
	ID          string  `json:"id"`
	Adapter     string  `json:"adapter"`
	ProviderID  string  `json:"providerId"`
	Name        string  `json:"name"`
	Connectable bool    `json:"connectable"`
	Reason      *string `json:"reason"`
}

// Connection is a service's connection as Reason sends it. CanManage and Actions are filled in for each caller.
type Connection struct {
	ID                    string     `json:"id"`
	RecordID              string     `json:"recordId"`
	Adapter               string     `json:"adapter"`
	ServiceID             string     `json:"serviceId"`
	Name                  string     `json:"name"`
	AccountID             *string    `json:"accountId"`
	AccountName           string     `json:"accountName"`
	OwnerUserID           *string    `json:"ownerUserId"`
	Scope                 string     `json:"scope"`
	Method                string     `json:"method"`
	Capabilities          []string   `json:"capabilities"`
	Auth                  auth       `json:"auth"`
	Status                string     `json:"status"`
	Reason                string     `json:"reason"`
	CheckedAt             *time.Time `json:"checkedAt"`
	LastSuccessfulCheckAt *time.Time `json:"lastSuccessfulCheckAt"`
	CanManage             bool       `json:"canManage"`
	Pending               bool       `json:"pending"`
	Actions               actions    `json:"actions"`
}

type auth struct {
	Type       string `json:"type"`
	Authorized *bool  `json:"authorized"`
}

type actions struct {
	Check      action `json:"check"`
	Reconnect  action `json:"reconnect"`
	Disconnect action `json:"disconnect"`
	Remove     action `json:"remove"`
	Cancel     action `json:"cancel"`
}

type action struct {
	Supported bool    `json:"supported"`
	Reason    *string `json:"reason"`
}

func newService(i int, config Config, epoch time.Time) *service {
	p := catalog[i%len(catalog)]
	s := &service{
		ID:          numberName(p.id, "-", i, len(catalog)),
		Name:        numberName(p.name, " ", i, len(catalog)),
		Description: p.description,
	}
	if i < config.Services {
		s.Connections = make([]Connection, config.ConnectionsPerService)
	} else {
		s.Description += " Connect " + s.Name + " so that your Reasons can use it."
	}
	if i == config.Services-1 {
		s.ID, s.Name, s.Description = personalService.id, personalService.name, personalService.description
	} else {
		s.Icon = new("https://icons.example.com/" + s.ID + ".svg")
	}
	if config.DistinctCatalogs {
		s.Description += " " + placeholder
	}
	s.Offerings = []offering{{ID: s.ID + "-mcp", Adapter: "mcp", ProviderID: s.ID, Name: s.Name, Connectable: true}}
	if i%4 == 2 {
		s.Offerings = append(s.Offerings, offering{
			ID: s.ID + "-app", Adapter: "native", ProviderID: s.ID, Name: s.Name + " app",
			Reason: new("The app is already installed."),
		})
	}
	for j := range s.Connections {
		s.Connections[j] = newConnection(s, i, j, epoch)
	}
	return s
}

// newConnection returns the j-th connection of the i-th service. By j%3, it is a team's, the caller's own, or a native
// app's.
func newConnection(s *service, i, j int, epoch time.Time) Connection {
	id := fmt.Sprint(s.ID, "-c", j)
	owner := teams[(i+j)%len(teams)]
	c := Connection{
		ID: id, RecordID: deriveUUID(id), Adapter: "mcp", ServiceID: s.ID,
		Name:      s.Name + " · " + owner.name,
		AccountID: new("acct_" + deriveUUID("account " + id)[:8]), AccountName: owner.mailbox + "@example.com",
		Scope: shared, Method: "oauth", Capabilities: []string{"tools", "resources"}, Auth: auth{Type: "oauth"},
	}
	switch j % 3 {
	case 1:
		c.Name, c.Scope = s.Name+" · Personal", personal
		c.AccountName, c.OwnerUserID = placeholder+"@example.com", new(placeholder)
	case 2:
		c.Adapter, c.Method, c.Auth.Type = "native", "api_key", "api_key"
		c.AccountID, c.Capabilities = nil, []string{"tools"}
	}

	checked := epoch.Add(-time.Duration(1+(i*7+j*3)%50) * time.Minute)
	switch {
	case i%8 == 7:
		c.setHealth(NotConnected, checked)
		c.Pending = j == 0
	case (i*3+j)%17 == 5:
		c.setHealth(Connected, checked.Add(-26*time.Hour))
		c.setHealth(NeedsAttention, checked)
	default:
		c.setHealth(Connected, checked)
	}
	return c
}

// SetStatus gives the connection a status, with the explanation and check times that go with it.
func (c *Connection) SetStatus(status string) {
	c.setHealth(status, time.Now().UTC().Truncate(time.Second))
}

func (c *Connection) setHealth(status string, checked time.Time) {
	c.Status, c.Reason = status, explanations[status]
	if c.Auth.Type == "oauth" {
		c.Auth.Authorized = new(status == Connected)
	}
	if status != NotConnected {
		c.CheckedAt = &checked
	}
	if status == Connected {
		c.LastSuccessfulCheckAt = &checked
	}
}

func (c Connection) withPermissions(r role) Connection {
	c.CanManage = r == admin || c.Scope == personal
	manage := newAction(c.CanManage, "Admins only.")
	c.Actions = actions{
		Check:      newAction(c.Status != NotConnected, "Not connected."),
		Reconnect:  manage,
		Disconnect: manage,
		Remove:     manage,
		Cancel:     newAction(c.Pending, "Nothing is pending."),
	}
	if c.Capabilities == nil {
		c.Capabilities = []string{}
	}
	return c
}

func newAction(supported bool, explanation string) action {
	if supported {
		return action{Supported: true}
	}
	return action{Reason: &explanation}
}

func (s *service) render(r role) []byte {
	if s.rendered[r] == nil {
		view := *s
		view.Status = s.computeStatus()
		view.Reason = explanations[view.Status]
		view.Connections = make([]Connection, len(s.Connections))
		for i, c := range s.Connections {
			view.Connections[i] = c.withPermissions(r)
		}
		s.rendered[r] = encodeJSON(view)
	}
	return s.rendered[r]
}

func (s *service) computeStatus() string {
	for _, status := range []string{NeedsAttention, Connected} {
		if slices.ContainsFunc(s.Connections, func(c Connection) bool { return c.Status == status }) {
			return status
		}
	}
	return NotConnected
}

func (w *workspace) listServices(c call) response {
	w.advanceHealth()
	r := c.caller.role
	if w.rendered[r] == nil || w.config.ShuffleServices {
		services := w.services
		if w.config.ShuffleServices {
			services = slices.Clone(services)
			w.shuffleRNG.Shuffle(len(services), func(i, j int) { services[i], services[j] = services[j], services[i] })
		}
		chunks, comma := [][]byte{[]byte(`{"services":[`)}, []byte(",")
		for i, s := range services {
			if i > 0 {
				chunks = append(chunks, comma)
			}
			chunks = append(chunks, s.render(r))
		}
		w.rendered[r] = append(chunks, []byte("]}"))
	}
	return response{status: http.StatusOK, chunks: w.rendered[r]}
}
