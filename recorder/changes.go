package recorder

import (
	"bytes"
	"cmp"
	"slices"
	"time"

	"switchboard/graph"
	"switchboard/history"
)

// expiryWarning is the remaining lifetime below which a sign-in is expiring.
const expiryWarning = 24 * time.Hour

// rules has the settings on which the events of a subject depend.
type rules struct {
	// minRemovalGap is the least time between the two fetches of a removal. With it, replicas whose clocks differ do not
	// count one shared response twice.
	minRemovalGap time.Duration
	// arePollsEnabled is false if the stored settings are not kept up to date.
	arePollsEnabled bool
}

// listEventKinds are the kinds of the events that a list of subjects has.
var listEventKinds = map[subjectKind]struct{ added, removed, changed graph.EventKind }{
	connectionKind: {graph.EventKindConnectionAdded, graph.EventKindConnectionRemoved, graph.EventKindConnectionChanged},
	reasonKind:     {graph.EventKindReasonAdded, graph.EventKindReasonRemoved, graph.EventKindReasonChanged},
}

// listUpdate applies one list of connections or Reasons to a draft.
type listUpdate struct {
	rules
	*draft
	fetchedAt, previousFetchedAt time.Time
	reasons                      []*subject // nil until listAffectedReasons needs them
}

// applyList compares o with the previous list of its kind, unless that may be as new.
func (r rules) applyList(d *draft, o *observation) {
	times := &d.Connections
	if o.kind == reasonKind {
		times = &d.Reasons
	}
	if !o.fetchedAt.After(times.FetchedAt) || o.fetchedAt.Before(times.ReceivedAt) {
		return
	}
	u := listUpdate{rules: r, draft: d, fetchedAt: o.fetchedAt, previousFetchedAt: times.FetchedAt}
	*times = listTimes{o.fetchedAt, o.receivedAt}

	isListed := make(map[string]bool, len(o.subjects))
	for _, s := range o.subjects {
		isListed[s.key] = true
		u.applyListed(*s)
	}
	for _, s := range sortByKey(slices.DeleteFunc(d.listSubjects(o.kind), func(s *subject) bool { return isListed[s.key] })) {
		u.applyMissing(*s)
	}
	if o.kind == reasonKind {
		d.removeUnusedSettings()
	}
}

func (u *listUpdate) applyListed(s subject) {
	old, isBaseline := u.getSubject(s.key), u.previousFetchedAt.IsZero()
	s.IsExpiring = !s.ExpiresAt.IsZero() && s.ExpiresAt.Sub(u.fetchedAt) < expiryWarning
	if s.ExpiresAt.IsZero() && old != nil { // An invalid timestamp is not a renewal.
		s.IsExpiring = old.IsExpiring
	}
	if old != nil && old.MissingAt.IsZero() && old.IsExpiring == s.IsExpiring && bytes.Equal(old.Fields, s.Fields) {
		return
	}
	u.changed[s.key] = &s
	if isBaseline || old != nil && old.Fields == nil {
		return
	}

	seenAt, kind := u.previousFetchedAt, listEventKinds[s.Kind].added
	var oldFields []byte
	if old != nil {
		seenAt, kind, oldFields = cmp.Or(old.SeenAt, seenAt), getChangeKind(old, &s), old.Fields
		s.statusSince = old.statusSince
	}
	if s.Kind == connectionKind && (old == nil || old.status != s.status) {
		s.statusSince = u.fetchedAt
	}
	changes := compareFields(oldFields, s.Fields)
	if old != nil && !old.ExpiresAt.IsZero() && s.ExpiresAt.After(old.ExpiresAt) { // It was renewed.
		changes = slices.DeleteFunc(changes, isExpiryChange)
	}
	if len(changes) > 0 {
		u.addEvent(kind, &s, seenAt, changes)
	}
	if s.IsExpiring && (old == nil || !old.IsExpiring) && s.ExpiresAt.After(u.fetchedAt) {
		expiry := history.FieldChange{Field: expiryField, Before: decodeFields(oldFields)[expiryField], After: decodeFields(s.Fields)[expiryField]}
		u.addEvent(graph.EventKindConnectionExpiring, &s, seenAt, []history.FieldChange{expiry})
	}
}

const expiryField = "expiresAt"

func isExpiryChange(change history.FieldChange) bool { return change.Field == expiryField }

func getChangeKind(old, s *subject) graph.EventKind {
	switch {
	case old.status == s.status:
	case old.status == graph.ConnectionStatusConnected:
		return graph.EventKindConnectionBroken
	case s.status == graph.ConnectionStatusConnected:
		return graph.EventKindConnectionRecovered
	}
	return listEventKinds[s.Kind].changed
}

// applyMissing marks s the first time that a list lacks it, and removes it the second time.
func (u *listUpdate) applyMissing(s subject) {
	switch {
	case s.MissingAt.IsZero():
		s.MissingAt, s.SeenAt = u.fetchedAt, u.previousFetchedAt
		u.changed[s.key] = &s
	case u.fetchedAt.Sub(s.MissingAt) >= u.minRemovalGap:
		u.addEvent(listEventKinds[s.Kind].removed, &s, s.SeenAt, compareFields(s.Fields, nil))
		u.changed[s.key] = nil
	}
}

func (u *listUpdate) addEvent(kind graph.EventKind, s *subject, previousObservedAt time.Time, changes []history.FieldChange) {
	event := history.Event{
		Kind: kind, ObservedAt: u.fetchedAt, PreviousObservedAt: previousObservedAt,
		SubjectKey: s.key, SubjectName: s.Name, ServiceID: s.ServiceID, ReasonID: s.ReasonID, Changes: changes,
	}
	if s.ServiceID != "" && u.arePollsEnabled && !u.Reasons.FetchedAt.IsZero() {
		event.AffectedReasons = u.listAffectedReasons(s)
	}
	u.events = append(u.events, event)
}

// listAffectedReasons applies the rule of ServiceConnection.dependents to the stored settings. It returns nil unless every
// Reason has some.
func (u *listUpdate) listAffectedReasons(connection *subject) []history.AffectedReason {
	if u.reasons == nil {
		u.reasons = sortByKey(u.listSubjects(reasonKind))
	}
	affected := []history.AffectedReason{}
	for _, reason := range u.reasons {
		settings := u.getSubject(formatSettingsKey(reason.ReasonID, connection.ServiceID))
		if settings == nil || settings.IsNotFound {
			return nil
		}
		namesConnection := connection.MCPRecordID != "" && settings.ConnectionID != nil
		isOwn := namesConnection && *settings.ConnectionID == connection.MCPRecordID
		if !settings.IsExcluded && (isOwn || !namesConnection || !settings.IsShared) {
			affected = append(affected, history.AffectedReason{ReasonID: reason.ReasonID, Name: reason.Name, Own: isOwn})
		}
	}
	return affected
}

// applySettings compares one pair's settings with the stored ones. The first that are found are the pair's baseline.
func (r rules) applySettings(d *draft, o *observation) {
	s := *o.subjects[0]
	old, reason := d.getSubject(s.key), d.getSubject(graph.JoinKey(graph.ReasonKind, s.ReasonID))
	switch {
	case reason == nil, old != nil && !o.fetchedAt.After(old.PolledAt):
		return
	case old == nil || old.Fields == nil:
		s.SeenAt = o.fetchedAt
	case s.IsNotFound: // Like a removal, it needs two fetches that agree.
		s = *old
		s.MissingAt = cmp.Or(s.MissingAt, o.fetchedAt)
		s.IsNotFound = o.fetchedAt.Sub(s.MissingAt) >= r.minRemovalGap
	default:
		s.SeenAt = o.fetchedAt
		if changes := compareFields(old.Fields, s.Fields); len(changes) > 0 {
			d.events = append(d.events, history.Event{
				Kind: graph.EventKindSettingsChanged, ObservedAt: o.fetchedAt, PreviousObservedAt: old.SeenAt,
				SubjectKey: s.key, SubjectName: reason.Name, ServiceID: s.ServiceID, ReasonID: s.ReasonID, Changes: changes,
			})
		}
	}
	s.PolledAt = o.fetchedAt
	d.changed[s.key] = &s
}

// listRetainedPlugins returns, sorted, the slugs for which stored settings name a connection. Settings that now get a 404
// count too: the 404 may be temporary, and nothing else would put the plugin back in use.
func (d *draft) listRetainedPlugins() (slugs []string) {
	for _, s := range d.listSubjects(settingsKind) {
		if s.ConnectionID != nil {
			slugs = append(slugs, s.ServiceID)
		}
	}
	slices.Sort(slugs)
	return slices.Clone(slices.Compact(slugs))
}

// findPluginsInUse returns the retained plugins, and those whose service has a connection. Each has the last time at which
// one of its connections broke or went missing, or zero.
func (d *draft) findPluginsInUse() (brokenAtBySlug map[string]time.Time) {
	brokenAtBySlug = map[string]time.Time{}
	for _, slug := range d.listRetainedPlugins() {
		brokenAtBySlug[slug] = time.Time{}
	}
	for _, c := range d.listSubjects(connectionKind) {
		brokenAt := c.MissingAt
		if brokenAt.IsZero() && c.status != graph.ConnectionStatusConnected {
			brokenAt = c.statusSince
		}
		if !brokenAt.Before(brokenAtBySlug[c.ServiceID]) {
			brokenAtBySlug[c.ServiceID] = brokenAt
		}
	}
	return brokenAtBySlug
}

// removeUnusedSettings removes, without an event, the settings that are no longer polled.
func (d *draft) removeUnusedSettings() {
	plugins := d.findPluginsInUse()
	for _, s := range d.listSubjects(settingsKind) {
		if _, isInUse := plugins[s.ServiceID]; !isInUse || d.getSubject(graph.JoinKey(graph.ReasonKind, s.ReasonID)) == nil {
			d.changed[s.key] = nil
		}
	}
}
