package simulator

import (
	"cmp"
	"fmt"
	"net/http"
	"strconv"
	"strings"
)

// Instructions begins every Reason's instructions, so that a test can look for them where they must not be.
const Instructions = "Confidential standing instructions"

const (
	defaultPageSize = 50
	maxPageSize     = 200
)

type reasonBody struct {
	ID           string `json:"id"`
	Name         string `json:"name"`
	Main         bool   `json:"main"`
	Mine         bool   `json:"mine"`
	Instructions string `json:"instructions"`

	isRemoved bool
}

type reasonPage struct {
	Items       []reasonBody `json:"items"`
	HasNextPage bool         `json:"has_next_page"`
	EndCursor   *string      `json:"end_cursor"`
}

// ReasonID returns the id of the i-th Reason, counted from 0.
func ReasonID(i int) string { return deriveUUID(fmt.Sprint("reason ", i)) }

func isPersonalReason(i int) bool { return i%len(reasonNames) == 0 }

func newReason(i int) reasonBody {
	r := reasonBody{
		ID:           ReasonID(i),
		Name:         numberName(reasonNames[i%len(reasonNames)], " ", i, len(reasonNames)),
		Main:         i == 1,
		Mine:         isPersonalReason(i),
		Instructions: Instructions + ": answer " + placeholder + " briefly, and ask before changing anything.",
	}
	if r.Mine {
		r.Name += " (" + placeholder + ")"
	}
	return r
}

func (w *workspace) addReason() (id, name string) {
	reason := newReason(len(w.reasons))
	w.reasonIndex[reason.ID], w.reasons = len(w.reasons), append(w.reasons, reason)
	return reason.ID, strings.ReplaceAll(reason.Name, placeholder, "")
}

// AddReason adds a Reason for all callers. It returns its id, which is the next ReasonID, and its name without any Marker.
func (s *Simulator) AddReason() (id, name string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.workspace.addReason()
}

// RenameReason renames the Reason with this id.
func (s *Simulator) RenameReason(id, name string) {
	s.editReason(id, func(r *reasonBody) { r.Name = name })
}

// RemoveReason removes the Reason with this id, and its settings.
func (s *Simulator) RemoveReason(id string) {
	s.editReason(id, func(r *reasonBody) { r.isRemoved = true })
}

func (s *Simulator) editReason(id string, edit func(*reasonBody)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if i, exists := s.workspace.reasonIndex[id]; exists {
		edit(&s.workspace.reasons[i])
	}
}

// PluginSettings are the fields of a pair's settings that SetSettings replaces. An empty string is null.
type PluginSettings struct {
	Mode, ConnectionRecordID string
	Excluded                 bool
}

// SetSettings replaces the derived settings of a Reason and a plugin, for all callers.
func (s *Simulator) SetSettings(reasonID, slug string, settings PluginSettings) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.workspace.settingsEdits[[2]string{reasonID, slug}] = settings
}

func nullIfEmpty(text string) *string {
	if text == "" {
		return nil
	}
	return &text
}

// cursorPrefix holds characters that a client must escape in a query string.
const cursorPrefix = "after+/="

func (w *workspace) listReasons(c call) response {
	query := c.request.URL.Query()
	size, err := strconv.Atoi(cmp.Or(query.Get("first"), strconv.Itoa(defaultPageSize)))
	if err != nil || size < 1 || size > maxPageSize {
		return newFailure(http.StatusBadRequest, "invalid_request", fmt.Sprint("first must be from 1 to ", maxPageSize, "."))
	}
	start := 0
	if after := query.Get("after"); after != "" {
		last, ok := w.reasonIndex[strings.TrimPrefix(after, cursorPrefix)]
		if !ok {
			return newFailure(http.StatusBadRequest, "invalid_request", "after is not a cursor of this list.")
		}
		start = last + 1
	}
	page := reasonPage{Items: []reasonBody{}}
	for _, reason := range w.reasons[start:] {
		if reason.isRemoved {
			continue
		}
		if page.HasNextPage = len(page.Items) == size; page.HasNextPage {
			break
		}
		page.Items, page.EndCursor = append(page.Items, reason), new(cursorPrefix+reason.ID)
	}
	return newJSONResponse(http.StatusOK, page)
}

func (w *workspace) getReason(c call) response {
	i, ok := w.findReasonIndex(c)
	if !ok {
		return newFailure(http.StatusNotFound, "not_found", "No such Reason.")
	}
	return newJSONResponse(http.StatusOK, w.reasons[i])
}

func (w *workspace) findReasonIndex(c call) (int, bool) {
	i, ok := w.reasonIndex[strings.ToLower(c.request.PathValue("reason"))]
	return i, ok && !w.reasons[i].isRemoved
}

type settingsBody struct {
	Slug               string    `json:"slug"`
	ReasonID           string    `json:"reason_id"`
	TeamReason         bool      `json:"team_reason"`
	ReasonMode         *string   `json:"reason_mode"`
	ReasonConnectionID *string   `json:"reason_connection_id"`
	Allowance          allowance `json:"allowance"`
	Excluded           bool      `json:"excluded"`
	CanManageMode      bool      `json:"can_manage_mode"`
	CanManageExclusion bool      `json:"can_manage_exclusion"`
}

// allowance has arbitrary fields, since Reason does not publish those of this object.
type allowance struct {
	Holder    string `json:"holder"`
	Remaining int    `json:"remaining"`
}

func (w *workspace) getSettings(c call) response {
	slug := c.request.PathValue("slug")
	reason, reasonKnown := w.findReasonIndex(c)
	plugin, pluginKnown := w.findPluginIndex(slug)
	if !reasonKnown || !pluginKnown {
		return newFailure(http.StatusNotFound, "not_found", "No such plugin or Reason.")
	}
	team := !isPersonalReason(reason)
	canManage := c.caller.role == admin || !team
	body := settingsBody{
		Slug:               slug,
		ReasonID:           ReasonID(reason),
		TeamReason:         team,
		Allowance:          allowance{Holder: placeholder, Remaining: 25 * (1 + (reason+plugin)%8)},
		Excluded:           (reason*3+plugin)%7 == 6,
		CanManageMode:      canManage && team,
		CanManageExclusion: canManage,
	}
	switch (reason + plugin) % 3 {
	case 0:
		body.ReasonMode, body.ReasonConnectionID = new("shared"), w.findSharedRecordID(plugin)
	case 1:
		body.ReasonMode = new("member")
	}
	if edit, isEdited := w.settingsEdits[[2]string{body.ReasonID, slug}]; isEdited {
		body.ReasonMode, body.ReasonConnectionID, body.Excluded = nullIfEmpty(edit.Mode), nullIfEmpty(edit.ConnectionRecordID), edit.Excluded
	}
	return newJSONResponse(http.StatusOK, body)
}

// findPluginIndex accepts the id of a service that is a plugin, and plugin-0, plugin-1 and so on.
func (w *workspace) findPluginIndex(slug string) (int, bool) {
	if i, ok := w.serviceIndex[slug]; ok {
		return i, i < w.config.Services-w.config.NonPlugins || i >= w.config.Services
	}
	digits, ok := strings.CutPrefix(slug, "plugin-")
	n, err := strconv.ParseUint(digits, 10, 24)
	return int(n), ok && err == nil
}

// findSharedRecordID is the record of the first connection of the plugin's service, if it has one.
func (w *workspace) findSharedRecordID(plugin int) *string {
	if len(w.services) == 0 {
		return nil
	}
	if connections := w.services[plugin%len(w.services)].Connections; len(connections) > 0 {
		return &connections[0].RecordID
	}
	return nil
}
