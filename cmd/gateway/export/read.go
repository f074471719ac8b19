package export

import (
	"context"
	"encoding/json/jsontext"
	"errors"
	"fmt"
	"slices"
	"time"

	"switchboard/internal/wait"
)

const (
	pageSize = 1000
	// maxPairsPerQuery is below the default --max-survey-pairs, so that a workspace of any size can be exported.
	maxPairsPerQuery = 20_000
	// minObservationAge allows for the interval at which the gateway polls the providers.
	minObservationAge = time.Minute

	pageFields = `pageInfo { hasNextPage endCursor }`
)

// node is one object of a response, by field name.
type node map[string]jsontext.Value

type page struct {
	Nodes    []node `json:"nodes"`
	PageInfo struct {
		HasNextPage bool   `json:"hasNextPage"`
		EndCursor   string `json:"endCursor"`
	} `json:"pageInfo"`
	TotalCount int `json:"totalCount"`

	RecordedSince  time.Time `json:"recordedSince"`
	LastObservedAt time.Time `json:"lastObservedAt"`
}

// readPages calls visit with each page of document, which has $first and $after, and the alias `page` at the root or in `organization`.
// After TOO_COSTLY it halves $first, down to 1, for that page and all later ones.
func (e *exporter) readPages(ctx context.Context, document string, variables map[string]any, visit func(*page) error) error {
	variables["first"], variables["after"] = pageSize, nil
	for first := pageSize; ; {
		var data struct {
			Page         *page `json:"page"`
			Organization struct {
				Page page `json:"page"`
			} `json:"organization"`
		}
		if err := e.Fetch(ctx, document, variables, &data); err != nil {
			if cause, ok := errors.AsType[costError](err); ok && cause.IsTooCostly() && first > 1 {
				first /= 2
				variables["first"] = first
				continue
			}
			return err
		}
		if data.Page == nil {
			data.Page = &data.Organization.Page
		}
		if err := visit(data.Page); err != nil || !data.Page.PageInfo.HasNextPage {
			return err
		}
		variables["after"] = data.Page.PageInfo.EndCursor
	}
}

// readList is readPages for a list that may change between pages. Its nodes must have `key`, and its pages `totalCount`.
func (e *exporter) readList(ctx context.Context, document string, variables map[string]any, emit func([]node) error) error {
	keys, nodeCount := map[string]bool{}, 0
	return e.readPages(ctx, document, variables, func(p *page) error {
		for _, n := range p.Nodes {
			keys[string(n["key"])] = true
		}
		if nodeCount += len(p.Nodes); len(keys) != nodeCount || !p.PageInfo.HasNextPage && nodeCount != p.TotalCount {
			return e.newChangedError()
		}
		return emit(p.Nodes)
	})
}

func (e *exporter) newChangedError() error {
	return fmt.Errorf("%w: the workspace changed while its %s were read; run the export again", ErrIncomplete, e.Table)
}

func (e *exporter) readConnections(ctx context.Context, emit func([]node) error) error {
	const document = `query ExportConnections($first: Int!, $after: String) {
		page: connections(first: $first, after: $after) { totalCount ` + pageFields + ` nodes { ` + connectionFields + ` } } }`
	return e.readList(ctx, document, map[string]any{}, emit)
}

// forEachReasonBatch calls visit with the ids of all Reasons, in batches whose surveys have about maxPairsPerQuery pairs.
func (e *exporter) forEachReasonBatch(ctx context.Context, visit func(reasonIDs []string) error) error {
	const document = `query ExportReasons { organization { reasons { id } services(filter: {hasConnections: true}, first: 0) { totalCount } } }`
	var data struct {
		Organization struct {
			Reasons []struct {
				ID string `json:"id"`
			} `json:"reasons"`
			Services page `json:"services"`
		} `json:"organization"`
	}
	if err := e.Fetch(ctx, document, nil, &data); err != nil {
		return err
	}
	var ids []string
	for _, reason := range data.Organization.Reasons {
		ids = append(ids, reason.ID)
	}
	batchSize := maxPairsPerQuery / max(data.Organization.Services.TotalCount, 1)
	for batch := range slices.Chunk(ids, min(max(batchSize, 1), pageSize)) {
		if err := visit(batch); err != nil {
			return err
		}
	}
	return nil
}

func (e *exporter) readSettings(ctx context.Context, emit func([]node) error) error {
	const document = `query ExportSettings($reasonIds: [ID!]!, $maxAge: Int!, $first: Int!, $after: String) { organization {
		page: pluginSurvey(filter: {reasonIds: $reasonIds}, maxAge: $maxAge, first: $first, after: $after) {
			totalCount ` + pageFields + ` nodes { ` + settingsFields + ` } } } }`
	return e.forEachReasonBatch(ctx, func(reasonIDs []string) error {
		return e.readList(ctx, document, map[string]any{"reasonIds": reasonIDs, "maxAge": int(e.maxAge.Seconds())}, emit)
	})
}

func (e *exporter) readHealth(ctx context.Context, emit func([]node) error) error {
	const document = `query ExportHealth($reasons: [_Any!]!, $maxAge: Int!) { _entities(representations: $reasons) { ... on Reason { ` + healthFields + ` } } }`
	return e.forEachReasonBatch(ctx, func(reasonIDs []string) error {
		var reasons []map[string]string
		for _, id := range reasonIDs {
			reasons = append(reasons, map[string]string{"__typename": "Reason", "id": id})
		}
		var data struct {
			Reasons []node `json:"_entities"`
		}
		if err := e.Fetch(ctx, document, map[string]any{"reasons": reasons, "maxAge": int(e.maxAge.Seconds())}, &data); err != nil {
			return err
		}
		if slices.ContainsFunc(data.Reasons, func(n node) bool { return n == nil }) {
			return e.newChangedError()
		}
		return emit(data.Reasons)
	})
}

func (e *exporter) readEvents(ctx context.Context, emit func([]node) error) error {
	const document = `query ExportEvents($since: DateTime, $until: DateTime, $first: Int!, $after: String) {
		page: events(filter: {since: $since, until: $until}, orderBy: OLDEST_FIRST, first: $first, after: $after) {
			recordedSince lastObservedAt ` + pageFields + ` nodes { ` + eventFields + ` } } }`
	if err := e.waitForBaseline(ctx); err != nil {
		return err
	}
	isFirstPage := true
	return e.readPages(ctx, document, map[string]any{"since": e.Since, "until": e.Until}, func(p *page) error {
		if isFirstPage { // If a later page is pruned meanwhile, the gateway returns CURSOR_EXPIRED.
			if err := e.checkEventRange(p); err != nil {
				return err
			}
		}
		isFirstPage = false
		return emit(p.Nodes)
	})
}

// waitForBaseline returns once each of the account's providers has a snapshot, which a gateway that has just started may lack.
func (e *exporter) waitForBaseline(ctx context.Context) error {
	for deadline := time.Now().Add(e.BaselineTimeout); ; {
		var data struct {
			Events page `json:"events"`
		}
		if err := e.Fetch(ctx, `query ExportBaseline { events(first: 0) { recordedSince } }`, nil, &data); err != nil || !data.Events.RecordedSince.IsZero() {
			return err
		}
		if time.Now().After(deadline) || !wait.Sleep(ctx, time.Second) {
			return fmt.Errorf("%w: the gateway has not yet recorded a snapshot of each of this account's providers; `gateway export connections` shows whether one is failing", ErrIncomplete)
		}
	}
}

// checkEventRange returns an error if the log does not cover the requested times.
func (e *exporter) checkEventRange(p *page) error {
	recordedSince, lastObservedAt := p.RecordedSince.Format(time.RFC3339Nano), p.LastObservedAt.Format(time.RFC3339Nano)
	switch maxAge := max(e.maxAge, minObservationAge); {
	case e.Since != nil && e.Since.Before(p.RecordedSince), e.Until != nil && !e.Until.After(p.RecordedSince):
		return fmt.Errorf("%w: the history starts at %s; give a later range, or omit --since", ErrIncomplete, recordedSince)
	case e.Since != nil && e.Since.After(time.Now()) && e.Since.After(p.LastObservedAt):
		return fmt.Errorf("%w: --since is in the future; the providers were last observed at %s", ErrIncomplete, lastObservedAt)
	case e.Until != nil && e.Until.After(p.LastObservedAt):
		return fmt.Errorf("%w: the providers were last observed at %s; give an earlier --until, or omit it", ErrIncomplete, lastObservedAt)
	case e.Until == nil && time.Since(p.LastObservedAt) > maxAge:
		return fmt.Errorf("%w: a provider was last observed at %s, longer ago than --max-age (%s); give that time as --until to export the earlier events", ErrIncomplete, lastObservedAt, maxAge)
	}
	return nil
}
