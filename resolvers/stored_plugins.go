package resolvers

import (
	"slices"
	"sync/atomic"
)

// storedPlugins are the plugins for which an account's stored settings name a connection. They stay in the account's
// pluginsInUse on every replica, and after a restart.
type storedPlugins struct {
	workspaceID string
	slugs       []string
	lastUnion   atomic.Pointer[slugUnion]
}

// slugUnion is the union of storedPlugins.slugs and a catalog's slugs.
type slugUnion struct{ catalogSlugs, all *sortedNames }

// SetStoredPlugins replaces the slugs that the surveys of an account with history include even if they have no connection.
func (r *Root) SetStoredPlugins(account, workspaceID string, slugs []string) {
	previous, found := r.storedPlugins.Load(account)
	switch {
	case len(slugs) == 0:
		r.storedPlugins.Delete(account)
	case !found || previous.(*storedPlugins).workspaceID != workspaceID || !slices.Equal(previous.(*storedPlugins).slugs, slugs):
		r.storedPlugins.Store(account, &storedPlugins{workspaceID: workspaceID, slugs: slugs})
	}
}

// addStoredPlugins returns the union of the slugs of a catalog that the Session has read, and the caller's storedPlugins.
func (s *Session) addStoredPlugins(catalogSlugs *sortedNames) *sortedNames {
	value, found := s.root.storedPlugins.Load(s.caller.HistoryAccount)
	if !found {
		return catalogSlugs
	}
	stored := value.(*storedPlugins)
	if organization, err := s.readUncheckedOrganization(); err != nil || organization.ID != stored.workspaceID {
		return catalogSlugs
	}
	union := stored.lastUnion.Load()
	if union == nil || union.catalogSlugs != catalogSlugs {
		union = &slugUnion{catalogSlugs, newSortedNames(slices.Concat(catalogSlugs.names, stored.slugs))}
		stored.lastUnion.Store(union)
	}
	return union.all
}
