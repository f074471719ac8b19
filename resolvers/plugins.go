package resolvers

import (
	"slices"
	"strings"
	"time"
	"weak"

	"switchboard/cache"
	"switchboard/graph"
	"switchboard/internal/memcache"
	"switchboard/upstream/apierror"
)

const (
	maxRetainedSlugBytes = 8 << 20 // for all credentials
	retainedSlugsBytes   = 256     // the overhead of one credential's entry
	stringHeaderBytes    = 16
)

// pluginsInUse has the plugins that a survey covers by default: those whose service has a connection, and those whose
// service had one at an earlier survey, until no Reason's settings name a connection. Without the latter, deleting a
// service's last connection would hide the Reasons that still name it. It belongs to one Session.
type pluginsInUse struct {
	catalog     *serviceCatalog
	slugs       *sortedNames
	connections [][]*graph.ServiceConnection // by index in slugs; built on first use
}

// retainedSlugs has the slugs of each Reason credential's latest pluginsInUse. It is not in the cache, so it survives a refresh.
type retainedSlugs = memcache.Cache[weak.Pointer[cache.Partition], *sortedNames]

func newRetainedSlugs() *retainedSlugs {
	return memcache.New(memcache.Options[weak.Pointer[cache.Partition], *sortedNames]{
		MaxBytes: maxRetainedSlugBytes,
		Weigh: func(_ weak.Pointer[cache.Partition], slugs *sortedNames) int {
			byteCount := retainedSlugsBytes
			for _, slug := range slugs.names {
				byteCount += stringHeaderBytes + len(slug)
			}
			return byteCount
		},
	})
}

// getPluginsInUse takes the caller's catalog. It starts no fetch.
func (s *Session) getPluginsInUse(catalog *serviceCatalog) *pluginsInUse {
	if s.plugins.catalog == catalog {
		return &s.plugins
	}
	slugs, key := s.addStoredPlugins(catalog.slugs()), weak.Make(s.caller.getAccess(graph.ProviderReason).Partition)
	retained, found := s.root.retainedSlugs.GetIfPresent(key)
	if found && retained.digest != slugs.digest {
		names := slices.Clone(slugs.names)
		for _, slug := range retained.names {
			if service := catalog.FindService(slug); (service == nil || len(service.Connections) == 0) && s.mayNameConnection(slug) {
				names = append(names, slug)
			}
		}
		slugs = newSortedNames(names)
	}
	if !found || retained.digest != slugs.digest {
		retained = &sortedNames{names: make([]string, len(slugs.names)), digest: slugs.digest}
		for i, slug := range slugs.names {
			retained.names[i] = strings.Clone(slug) // A service's id would retain its catalog's arena.
		}
		s.root.retainedSlugs.Set(key, retained)
	}
	s.plugins = pluginsInUse{catalog: catalog, slugs: slugs}
	return &s.plugins
}

// mayNameConnection returns false only if memory has every Reason's settings for slug, or a 404, and none names a connection.
func (s *Session) mayNameConnection(slug string) bool {
	if _, err := parseSlug(slug); err != nil {
		return false
	}
	if s.organization == nil {
		return true
	}
	reasons := s.getCachedReasonList(s.organization)
	return reasons == nil || slices.ContainsFunc(reasons.all, func(listed *graph.Reason) bool {
		key, err := s.newSettingsKey(listed.ID, defaultSurveyMaxAge*time.Second)
		if err != nil {
			return false // A Reason whose id is not a UUID has no settings.
		}
		key.SetLastArg(slug)
		result, _ := s.root.settings.Get(s.reader, &key)
		if result.Value != nil {
			return result.Value.ReasonConnectionID != nil
		}
		return result.Err == nil || result.Err.Kind != apierror.NotFound
	})
}
