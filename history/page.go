package history

import (
	"context"
	"database/sql"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"switchboard/graph"
	"switchboard/internal/times"
)

// ErrCursorExpired means that events after a cursor were pruned, or that the cursor is from another log.
var ErrCursorExpired = errors.New("the events after the cursor are not in the log")

// Filter selects the events that meet all its conditions. A nil list or time is no condition, and an empty list matches nothing.
type Filter struct {
	Kinds                              []graph.EventKind
	Providers                          []graph.Provider
	Since, Until                       *time.Time // on ObservedAt; Since is inclusive, and Until exclusive
	SubjectKeys, ServiceIDs, ReasonIDs []string
}

// Matches reports whether f selects e. ReadPage selects the same events.
func (f *Filter) Matches(e *Event) bool {
	matchesID := func(allowed []string, id string) bool {
		return allowed == nil || id != "" && slices.Contains(allowed, id)
	}
	return isAllowed(f.Kinds, e.Kind) && isAllowed(f.Providers, e.Provider) &&
		(f.Since == nil || !e.ObservedAt.Before(*f.Since)) && (f.Until == nil || e.ObservedAt.Before(*f.Until)) &&
		matchesID(f.SubjectKeys, e.SubjectKey) && matchesID(f.ServiceIDs, e.ServiceID) &&
		(matchesID(f.ReasonIDs, e.ReasonID) || slices.ContainsFunc(e.AffectedReasons, func(r AffectedReason) bool { return matchesID(f.ReasonIDs, r.ReasonID) }))
}

func isAllowed[T comparable](allowed []T, value T) bool {
	return allowed == nil || slices.Contains(allowed, value)
}

// getRange returns the first and last sequence that f's times allow.
func (f *Filter) getRange() (first, last int64) {
	const roundUp = time.Millisecond - 1
	last = math.MaxInt64
	if f.Since != nil {
		first = getFirstSequence(f.Since.Add(roundUp))
	}
	if f.Until != nil {
		last = getFirstSequence(f.Until.Add(roundUp)) - 1
	}
	return first, last
}

// maxPairTerms bounds the ranges that a query merges.
const maxPairTerms = 1000

// listTermSets returns the distinct terms of each condition on ids. The set that usually has the fewest events is first.
func (f *Filter) listTermSets() (sets [][]int64) {
	addSet := func(field string, values []string) {
		if values != nil {
			terms := make([]int64, len(values))
			for i, value := range values {
				terms[i] = hashTerm(field, value)
			}
			slices.Sort(terms)
			sets = append(sets, slices.Compact(terms))
		}
	}
	addSet(subjectField, f.SubjectKeys)
	if pairCount := len(f.ServiceIDs) * len(f.ReasonIDs); pairCount > 0 && pairCount <= maxPairTerms {
		var pairs []string
		for _, serviceID := range f.ServiceIDs {
			for _, reasonID := range f.ReasonIDs {
				pairs = append(pairs, graph.JoinKey(serviceID, reasonID))
			}
		}
		addSet(pairField, pairs)
	} else {
		addSet(serviceField, f.ServiceIDs)
		addSet(reasonField, f.ReasonIDs)
	}
	if sets == nil {
		return [][]int64{{universalTerm}}
	}
	return sets
}

// Query selects a page of an account's events.
type Query struct {
	Filter
	After       Cursor // the zero Cursor for the first page
	Limit       int
	OldestFirst bool
}

// Page is the result of a Query.
type Page struct {
	Events  []Event
	HasNext bool
	// End is the position of the log's newest event, whether or not it matches.
	End Cursor
	// The log is complete from RecordedSince to LastObservedAt. Both are zero until each provider that the filter lists has
	// a snapshot or, if it has no list, until any has.
	RecordedSince, LastObservedAt time.Time
}

// logView is what one transaction may serve of an account's log.
type logView struct {
	accountRow
	providers                     map[int64]graph.Provider // of the current sources, by id
	sourceIDs                     []int64
	recordedSince, lastObservedAt time.Time
}

// readLogView returns the account's current sources among providers, which is nil for all.
func readLogView(ctx context.Context, tx *sql.Tx, account string, providers []graph.Provider) (logView, error) {
	v := logView{providers: map[int64]graph.Provider{}, sourceIDs: []int64{}}
	var sourceID int64
	var provider graph.Provider
	var baselineAt, fetchedAt sql.NullInt64
	hasSnapshot := map[graph.Provider]bool{}
	err := scanRows(ctx, tx, `
		SELECT a.id, log_id, last_sequence, pruned_sequence, s.id, provider, baseline_at, fetched_at
		FROM history_accounts a JOIN history_sources s ON a.id = account_id WHERE name = $1 AND is_current`, []any{account},
		[]any{&v.id, &v.logID, &v.lastSequence, &v.prunedSequence, &sourceID, &provider, &baselineAt, &fetchedAt}, func() error {
			if !isAllowed(providers, provider) {
				return nil
			}
			v.providers[sourceID], v.sourceIDs = provider, append(v.sourceIDs, sourceID)
			if fetchedAt.Valid {
				hasSnapshot[provider] = true
				v.recordedSince = times.Latest(v.recordedSince, decodeTime(baselineAt))
				if v.lastObservedAt.IsZero() || decodeTime(fetchedAt).Before(v.lastObservedAt) {
					v.lastObservedAt = decodeTime(fetchedAt)
				}
			}
			return nil
		})
	if slices.ContainsFunc(providers, func(p graph.Provider) bool { return !hasSnapshot[p] }) {
		v.recordedSince, v.lastObservedAt = time.Time{}, time.Time{}
	}
	if v.prunedSequence > 0 && !v.recordedSince.IsZero() {
		v.recordedSince = times.Latest(v.recordedSince, getObservedAt(v.prunedSequence).Add(time.Millisecond))
	}
	return v, err
}

// buildSelection returns the arguments $1 to $5 of the queries on history_event_terms, which are the lists of sources, terms
// and kinds, and a range of sequences. Each further set of terms adds an argument, and a condition on the table's alias t.
func (s *Store) buildSelection(view *logView, filter *Filter, first, last int64) (args []any, conditions string) {
	kinds := []string{}
	for _, kind := range graph.AllEventKind {
		if isAllowed(filter.Kinds, kind) {
			kinds = append(kinds, string(kind))
		}
	}
	termSets := filter.listTermSets()
	args = []any{s.encodeList(view.sourceIDs), s.encodeList(termSets[0]), s.encodeList(kinds), first, last}
	for _, terms := range termSets[1:] {
		args = append(args, s.encodeList(terms))
		// Unlike EXISTS, a scalar subquery is never planned as a join, which would lose the index's order.
		conditions += fmt.Sprintf(` AND (SELECT 1 FROM history_event_terms u
			WHERE u.source_id = t.source_id AND u.term `+s.inList+` AND u.kind = t.kind AND u.sequence = t.sequence LIMIT 1) = 1`, len(args))
	}
	return args, conditions
}

// ReadPage returns a page of the account's events, or ErrCursorExpired.
//
// The index has a sorted range for each combination of source, term and kind. The query merges the start of each, so its
// cost does not depend on the length of the log.
func (s *Store) ReadPage(ctx context.Context, account string, query Query) (page Page, err error) {
	err = s.readForCaller(ctx, func(ctx context.Context, tx *sql.Tx) error {
		view, err := readLogView(ctx, tx, account, query.Providers)
		if err != nil {
			return err
		}
		page = Page{End: Cursor{view.logID, view.lastSequence}, RecordedSince: view.recordedSince, LastObservedAt: view.lastObservedAt}
		first, last := query.getRange()
		direction := "DESC"
		if query.OldestFirst {
			direction = "ASC"
		}
		if after := query.After; after != (Cursor{}) {
			if query.OldestFirst {
				first = max(first, after.sequence+1)
			} else {
				last = min(last, after.sequence-1)
			}
			// Paging backward always ends at the pruned events, so that is an error only if the cursor's own event is one.
			hasGap := first <= view.prunedSequence && view.prunedSequence > 0 && (query.OldestFirst || last < view.prunedSequence)
			if after.logID != view.logID || hasGap {
				return ErrCursorExpired
			}
		}

		args, conditions := s.buildSelection(&view, &query.Filter, first, last)
		order := fmt.Sprintf(`ORDER BY 1 %s LIMIT $%d`, direction, len(args)+1)
		rangeQuery := `SELECT sequence FROM history_event_terms t
			WHERE source_id = sources.value AND term = terms.value AND kind = kinds.value AND sequence BETWEEN $4 AND $5` + conditions + " " + order
		statement := fmt.Sprintf(`SELECT sequence, source_id, kind, details FROM history_events WHERE account_id = $%d AND sequence %s ORDER BY 1 %s`,
			len(args)+2, fmt.Sprintf(s.inMergedRanges, rangeQuery, order), direction)

		var sequence, sourceID int64
		var kind graph.EventKind
		var details sql.RawBytes
		return scanRows(ctx, tx, statement, append(args, query.Limit+1, view.id), []any{&sequence, &sourceID, &kind, &details}, func() error {
			if page.HasNext = len(page.Events) == query.Limit; page.HasNext {
				return nil
			}
			page.Events = append(page.Events, Event{Cursor: Cursor{view.logID, sequence}, Provider: view.providers[sourceID], Kind: kind, ObservedAt: getObservedAt(sequence)})
			return decodeDetails(details, &page.Events[len(page.Events)-1])
		})
	})
	return page, err
}

func decodeDetails(details []byte, event *Event) error {
	return json.Unmarshal(details, event, jsontext.AllowDuplicateNames(true))
}

// CountEvents returns the number of the account's events that match filter, up to end. Its cost is proportional to that number.
func (s *Store) CountEvents(ctx context.Context, account string, filter Filter, end Cursor) (count int, err error) {
	err = s.readForCaller(ctx, func(ctx context.Context, tx *sql.Tx) error {
		view, err := readLogView(ctx, tx, account, filter.Providers)
		if err != nil {
			return err
		}
		first, last := filter.getRange()
		args, conditions := s.buildSelection(&view, &filter, first, min(last, end.sequence))
		counted := "*"
		if len(filter.ReasonIDs) > 1 { // Only Reasons give an event several terms of one field.
			counted = "DISTINCT sequence"
		}
		return tx.QueryRowContext(ctx, fmt.Sprintf(`SELECT count(`+counted+`) FROM history_event_terms t
			WHERE source_id `+s.inList+` AND term `+s.inList+` AND kind `+s.inList+` AND sequence BETWEEN $4 AND $5`, 1, 2, 3)+conditions, args...).Scan(&count)
	})
	return count, err
}

// ReadStatuses returns the account's subjects that have a StatusSince, by key, without their State.
func (s *Store) ReadStatuses(ctx context.Context, account string) (map[string]Subject, error) {
	subjects := map[string]Subject{}
	err := s.readForCaller(ctx, func(ctx context.Context, tx *sql.Tx) error {
		var key []byte
		var status graph.ConnectionStatus
		var statusSince sql.NullInt64
		return scanRows(ctx, tx, `
			SELECT key, status, status_since FROM history_subjects WHERE status_since IS NOT NULL AND source_id IN (
				SELECT s.id FROM history_sources s JOIN history_accounts a ON a.id = account_id WHERE name = $1 AND is_current)`,
			[]any{account}, []any{&key, &status, &statusSince}, func() error {
				subjects[string(key)] = Subject{Status: status, StatusSince: decodeTime(statusSince)}
				return nil
			})
	})
	return subjects, err
}
