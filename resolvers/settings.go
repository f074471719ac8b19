package resolvers

import (
	"context"
	"encoding/json/jsontext"
	"errors"
	"slices"
	"strings"
	"time"

	"switchboard/cache"
	"switchboard/graph"
	"switchboard/upstream/apierror"
	"switchboard/upstream/reason"
)

type settingsResult = cache.Result[*graph.PluginSettings]

func newPluginSettings(payload *reason.Settings, fetchedAt time.Time) *graph.PluginSettings {
	reasonID := strings.ToLower(payload.ReasonID)
	key := graph.JoinKey(graph.SettingsKind, reasonID, payload.Slug)
	settings := &graph.PluginSettings{
		ID:                 strings.TrimPrefix(key, graph.SettingsKind+":"),
		Key:                key,
		Slug:               payload.Slug,
		ReasonID:           reasonID,
		TeamReason:         payload.TeamReason,
		ReasonConnectionID: payload.ReasonConnectionID,
		Excluded:           payload.Excluded,
		CanManageMode:      payload.CanManageMode,
		CanManageExclusion: payload.CanManageExclusion,
		Freshness:          graph.Freshness{FetchedAt: graph.NewFetchTime(fetchedAt)},
	}
	if payload.ReasonMode != nil {
		// All settings point into graph.AllPluginMode, so a filter on the mode does not load a separate allocation for each.
		settings.Mode = &graph.AllPluginMode[slices.Index(graph.AllPluginMode, graph.ParseEnum(*payload.ReasonMode, graph.AllPluginMode))]
	}
	// AppendFormat compacts the JSON and replaces invalid UTF-8. It preserves the text of numbers.
	if allowance, err := jsontext.AppendFormat(nil, payload.Allowance, jsontext.AllowInvalidUTF8(true), jsontext.AllowDuplicateNames(true)); err == nil {
		settings.Allowance = new(graph.JSON(allowance))
	}
	return settings
}

// buildSettingsModel returns the shared settings, or a copy if the response may have to show them as stale.
func (s *Session) buildSettingsModel(settings *graph.PluginSettings, expiry cache.Expiry) *graph.PluginSettings {
	if expiry == 0 || !s.selectsFreshness {
		return settings
	}
	model := *settings
	s.setFreshness(&model.Freshness, expiry, model.Freshness.FetchedAt)
	return &model
}

// parseMaxAge validates the `maxAge` argument. If that is absent it returns 0, which cache.Key.SetMaxAge raises to the TTL.
func (s *Session) parseMaxAge(seconds *int) (time.Duration, error) {
	if seconds == nil {
		return 0, nil
	}
	if maxSeconds := int(s.root.cache.MaxAge() / time.Second); *seconds < 0 || *seconds > maxSeconds {
		return 0, graph.Errorf(graph.CodeBadUserInput,
			"`maxAge` must be from 0 to %d seconds, not %d. The gateway's --settings-max-age sets that limit.", maxSeconds, *seconds)
	}
	return time.Duration(*seconds) * time.Second, nil
}

// reasonKey is the cache key for one Reason's settings, without the slug.
type reasonKey struct {
	reason *graph.Reason
	maxAge time.Duration
	key    cache.Key
}

func (s *Session) newSettingsKey(reasonID string, maxAge time.Duration) (cache.Key, error) {
	organization, err := s.readOrganization()
	if err != nil {
		return cache.Key{}, err
	}
	id, err := parseReasonID(reasonID)
	key := s.root.settings.Key(s.caller.getAccess(graph.ProviderReason).Partition, cache.Args{organization.ID, string(id)})
	key.SetMaxAge(maxAge)
	return key, err
}

func parseSlug(text string) (reason.Slug, error) {
	slug, err := reason.ParseSlug(text)
	if err != nil {
		return "", graph.NewInputError("plugin slug", text, err.Error(), "Spell it as Reason's catalog does, such as `linear`")
	}
	return slug, nil
}

// readPluginSettings sets key's slug, and reads that entry.
func (s *Session) readPluginSettings(key *cache.Key, slugText string) (*graph.PluginSettings, error) {
	// Only a valid slug can have a value, so the slug is parsed only if there is none.
	key.SetLastArg(slugText)
	result, ok := s.root.settings.Get(s.reader, key)
	if result.Value == nil {
		slug, err := parseSlug(slugText)
		if err != nil {
			return nil, err
		}
		if string(slug) != slugText {
			return s.readPluginSettings(key, string(slug))
		}
	}
	switch err := s.budget.chargeSetting(key); {
	case err != nil:
		return nil, err
	case result.Value != nil:
		return s.buildSettingsModel(result.Value, result.Expiry), nil
	case !ok:
		return nil, s.enqueueKey(key)
	case result.Err.Kind == apierror.NotFound:
		return nil, graph.ProviderErrorf(graph.ProviderReason, graph.CodeNotFound,
			"Reason has no settings for the plugin %q and the Reason %s. Either the Reason or the plugin is unknown (spell the slug as the catalog does, letter case included), or the gateway's --reason-settings-path is wrong.",
			slugText, key.Args()[1])
	default:
		return nil, s.caller.translateError(graph.ProviderReason, result.Err)
	}
}

func (reasonResolver) PluginSettings(ctx context.Context, parent *graph.Reason, slug string, maxAgeSeconds *int) (*graph.PluginSettings, error) {
	s := getSession(ctx)
	maxAge, err := s.parseMaxAge(maxAgeSeconds)
	if err != nil {
		return nil, err
	}
	if s.lastReasonKey.reason != parent || s.lastReasonKey.maxAge != maxAge {
		key, err := s.newSettingsKey(parent.ID, maxAge)
		if err != nil {
			return nil, err
		}
		s.lastReasonKey = reasonKey{parent, maxAge, key}
	}
	return s.readPluginSettings(&s.lastReasonKey.key, slug)
}

func (r organizationResolver) PluginSettings(ctx context.Context, organization *graph.Organization, reasonIDs, slugs []string, maxAgeSeconds *int) ([]*graph.PluginSettings, error) {
	s := getSession(ctx)
	maxAge, err := s.parseMaxAge(maxAgeSeconds)
	if err != nil {
		return nil, err
	}
	if len(slugs) == 0 {
		return []*graph.PluginSettings{}, nil
	}
	if reasonIDs == nil {
		reasons, err := r.Reasons(ctx, organization, nil)
		if err != nil {
			return nil, err
		}
		for _, listed := range reasons {
			reasonIDs = append(reasonIDs, listed.ID)
		}
	}
	length := len(reasonIDs) * len(slugs)
	if err := s.budget.chargeSettingsList(length); err != nil {
		return nil, err
	}

	list := make([]*graph.PluginSettings, 0, length)
	var failures graph.Partial
	for _, id := range reasonIDs {
		key, keyErr := s.newSettingsKey(id, maxAge)
		for _, slug := range slugs {
			settings, err := (*graph.PluginSettings)(nil), keyErr
			if err == nil {
				settings, err = s.readPluginSettings(&key, slug)
			}
			if failure, ok := errors.AsType[*graph.Error](err); ok {
				if failure.Code == graph.CodeTooCostly {
					return nil, failure
				}
				failures = append(failures, graph.PartialError{Err: failure, Index: new(len(list))})
			}
			list = append(list, settings)
		}
	}
	if len(s.currentField.keys) > 0 { // The loop continued after each miss, so that all are in one batch.
		s.currentField.refund = func() { s.budget.listedSettings -= length }
		return nil, graph.ErrPending
	}
	return list, failures.OrNil()
}

func (pluginSettingsResolver) Reason(ctx context.Context, settings *graph.PluginSettings) (*graph.Reason, error) {
	s := getSession(ctx)
	list, err := s.readInOrganization(s.root.reasons)
	if err != nil {
		return nil, err
	}
	if listed := list.Value.byID[settings.ReasonID]; listed != nil {
		return listed, nil
	}
	if _, err := reason.ParseID(settings.ReasonID); err != nil {
		return nil, nil //nolint:nilerr // No Reason has an id that is not a UUID.
	}
	return s.findReason(settings.ReasonID) // It may be newer than the cached list.
}

func (pluginSettingsResolver) Connection(ctx context.Context, settings *graph.PluginSettings) (*graph.ServiceConnection, error) {
	if settings.ReasonConnectionID == nil {
		return nil, nil
	}
	s := getSession(ctx)
	catalog, err := s.readInOrganization(s.root.catalog)
	if err != nil {
		return nil, err
	}
	return catalog.Value.FindOwnConnection(settings), nil
}

func (pluginSettingsResolver) Service(ctx context.Context, settings *graph.PluginSettings) (*graph.Service, error) {
	return getSession(ctx).findService(settings.Slug)
}
