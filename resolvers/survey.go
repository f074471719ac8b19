package resolvers

import (
	"hash/maphash"
	"slices"
	"time"

	"switchboard/cache"
	"switchboard/graph"
	"switchboard/resolvers/internal/catalog"
	"switchboard/upstream/apierror"
	"switchboard/upstream/reason"
)

// defaultSurveyMaxAge is the schema's default, in seconds.
const defaultSurveyMaxAge = 900

var (
	errInvalidSlug        = &apierror.Error{Kind: apierror.NotFound}
	errInvalidReasonID    = &apierror.Error{Kind: apierror.Invalid, Cause: "listed a Reason whose id is not a UUID"}
	errUnexpectedNotFound = &apierror.Error{Kind: apierror.Unavailable, Cause: "returned 404 for the settings of a Reason and a plugin that both exist"}

	errSurveyExceedsCache = graph.Errorf(graph.CodeTooCostly,
		"The gateway's cache has no room for the survey's plugin settings beside those that are in use. "+
			"Narrow the survey, try again in a few minutes, or have the operator raise --cache-size.")
)

// survey is one response's bulk scan of the settings of some Reasons (rows) for some plugins (columns).
// A pair's index is column*len(reasons.names) + row.
type survey struct {
	slugs, reasons *sortedNames
	maxAge         time.Duration
	wait           *surveyWait // nil once scanResult is final
	scanResult
}

// surveySet has one response's surveys. Fields with the same pairs and maxAge share a survey, so they agree and are charged once.
type surveySet struct {
	byKey         map[surveyKey]*survey
	keys          map[surveyKey]*reasonKeys // surveyKey.slugs is 0
	unawaitedKeys [][]cache.Key             // of live surveys; Session.End fetches them

	// The surveys of `health` reuse these, since they differ only in their Reason.
	parsedNames *sortedNames
	parsedSlugs []reason.Slug
	batchKeys   []cache.Key
}

type surveyKey struct {
	slugs, reasons     uint64
	maxAge             time.Duration
	hasExplicitReasons bool
}

// parseSurveyMaxAge accepts the default even under a lower --settings-max-age, to which cache.Key.SetMaxAge then clamps it.
func (s *Session) parseSurveyMaxAge(seconds int) (time.Duration, error) {
	if seconds == defaultSurveyMaxAge {
		return defaultSurveyMaxAge * time.Second, nil
	}
	return s.parseMaxAge(&seconds)
}

// runSurvey returns the survey of these pairs, and starts fetches for those that are not fresh.
// It returns graph.ErrPending while it waits for them. A live subscription never waits.
func (s *Session) runSurvey(slugs, reasons *sortedNames, maxAge time.Duration) (*survey, error) {
	if _, err := s.readOrganization(); err != nil {
		return nil, err
	}
	key := surveyKey{slugs.digest, reasons.digest, maxAge, reasons.isExplicit}
	v := s.surveys.byKey[key]
	var err error
	if v == nil {
		if err := s.budget.chargePairs(slugs, reasons); err != nil {
			return nil, err
		}
		if s.surveys.byKey == nil {
			s.surveys.byKey, s.surveys.keys = map[surveyKey]*survey{}, map[surveyKey]*reasonKeys{}
		}
		v = &survey{slugs: slugs, reasons: reasons, maxAge: maxAge}
		s.surveys.byKey[key] = v
		err = v.advance(s, !s.subscription.Live)
	} else if v.wait != nil && v.wait.isDone() {
		err = v.advance(s, v.wait.read != nil)
	}

	switch {
	case err != nil:
		return nil, err
	case v.wait != nil:
		return nil, s.enqueueSurveyWait(v.wait)
	case v.failure != nil && (v.failure.Kind == apierror.Unauthorized || v.forbiddenCount == v.coverage.Total-v.coverage.NotFound):
		return nil, s.caller.translateError(graph.ProviderReason, v.failure) // A retry would return no more data.
	}
	s.reader.TrackExpiry(v.expiry, nil)            // Each field tracks it, because they may be in different parts of the response.
	return v, s.budget.chargeScan(len(v.settings)) // Each field scans all pairs.
}

// advance scans every pair, and then either starts a wait or makes the scanResult final.
func (v *survey) advance(s *Session, canWait bool) error {
	missingKeys := v.scanPairs(s)
	if len(missingKeys) > 0 && !s.reader.ReserveItems(missingKeys) {
		s.surveys.unawaitedKeys = nil // The error aborts the operation, so its other surveys must cost no call.
		return errSurveyExceedsCache
	}
	if len(missingKeys) > 0 && canWait {
		if v.wait == nil {
			s.waitingPairCount += len(v.settings)
		}
		v.wait = &surveyWait{keys: missingKeys}
		return nil
	}
	if len(missingKeys) > 0 && v.wait == nil {
		s.surveys.unawaitedKeys = append(s.surveys.unawaitedKeys, missingKeys)
	}
	v.wait = nil
	for _, expiring := range v.expiring {
		v.settings[expiring.pair] = s.buildSettingsModel(expiring.result.Value, expiring.result.Expiry)
		v.expiry = v.expiry.Min(expiring.result.Expiry)
	}
	v.completeCoverage(&s.caller)
	return nil
}

// scanResult is the outcome of one lookup of each pair.
type scanResult struct {
	settings        []*graph.PluginSettings // by pair index; nil unless the pair has a value
	pending         []int                   // pair indexes, ascending
	failed          []int                   // pair indexes, ascending
	notFound        []int                   // the number of 404s in each row
	oldestFetchedAt time.Time
	coverage        graph.Coverage

	failure        *apierror.Error // the first failure, or a 401
	forbiddenCount int             // the number of failed pairs with a 403
	expiring       []expiringPair
	expiry         cache.Expiry // the earliest in expiring

	incompleteError, settingsPathError *graph.Error
}

// expiringPair has settings that are stale, or may become stale before the response is written.
type expiringPair struct {
	pair   int
	result settingsResult
}

// reasonKeys has the cache keys of a survey's Reasons, without the slug.
type reasonKeys struct {
	keys        []cache.Key
	rows        []int // the row of each key
	invalidRows []int // the rows whose Reason id is not a UUID
}

func (v *survey) getReasonKeys(s *Session) *reasonKeys {
	memoKey := surveyKey{reasons: v.reasons.digest, maxAge: v.maxAge}
	if s.surveys.keys[memoKey] == nil {
		rowKeys := &reasonKeys{keys: make([]cache.Key, 0, len(v.reasons.names))}
		for row, id := range v.reasons.names {
			if key, err := s.newSettingsKey(id, v.maxAge); err == nil {
				rowKeys.keys, rowKeys.rows = append(rowKeys.keys, key), append(rowKeys.rows, row)
			} else {
				rowKeys.invalidRows = append(rowKeys.invalidRows, row)
			}
		}
		s.surveys.keys[memoKey] = rowKeys
	}
	return s.surveys.keys[memoKey]
}

// isPlugin reports whether memory has any Reason's settings for slug. k must have a key.
func (k *reasonKeys) isPlugin(slug reason.Slug) bool {
	key := k.keys[0]
	key.SetLastArg(string(slug))
	return key.HasSiblingValue()
}

// parseSlugs returns "" for each name that is not a slug, since a service's id may be any text.
func (set *surveySet) parseSlugs(names *sortedNames) []reason.Slug {
	if set.parsedNames != names {
		set.parsedNames, set.parsedSlugs = names, make([]reason.Slug, len(names.names))
		for i, name := range names.names {
			if slug, err := reason.ParseSlug(name); err == nil {
				set.parsedSlugs[i] = slug
			}
		}
	}
	return set.parsedSlugs
}

// lookupBatchSize is the number of lookups whose CPU cache misses cache.Resource.GetMany overlaps.
const lookupBatchSize = 64

// getSettingsInBatches visits each pair of a slug other than "" and a key, in order. With few keys, a batch spans several columns.
func (s *Session) getSettingsInBatches(slugs []reason.Slug, rowKeys *reasonKeys, visit func(column, row int, key *cache.Key, result settingsResult, shouldFetch bool)) {
	keyCount := len(rowKeys.keys)
	if keyCount == 0 {
		return
	}
	keys, columnsPerBatch := rowKeys.keys, min(lookupBatchSize/keyCount, len(slugs))
	if columnsPerBatch > 1 {
		keys = s.surveys.batchKeys[:0]
		for range columnsPerBatch {
			keys = append(keys, rowKeys.keys...)
		}
		s.surveys.batchKeys = keys
	}
	columns := make([]int, 0, lookupBatchSize)
	for column, slug := range slugs {
		if slug != "" {
			for i := range keyCount {
				keys[len(columns)*keyCount+i].SetLastArg(string(slug))
			}
			columns = append(columns, column)
		}
		if len(columns)*keyCount == len(keys) || column == len(slugs)-1 {
			s.root.settings.GetMany(s.reader, keys[:len(columns)*keyCount], func(i int, result settingsResult, shouldFetch bool) {
				visit(columns[i/keyCount], rowKeys.rows[i%keyCount], &keys[i], result, shouldFetch)
			})
			columns = columns[:0]
		}
	}
}

// scanPairs replaces v.scanResult with what is in memory, and returns the keys to fetch.
func (v *survey) scanPairs(s *Session) (missingKeys []cache.Key) {
	rowKeys, rowCount := v.getReasonKeys(s), len(v.reasons.names)
	total := len(v.slugs.names) * rowCount
	v.scanResult = scanResult{
		settings: make([]*graph.PluginSettings, total),
		notFound: make([]int, rowCount),
		coverage: graph.Coverage{Total: total, Slugs: v.slugs.names},
	}
	// A 403 is cached only briefly, and a live survey repeats indefinitely. So that forbidden pairs do not use up the quota,
	// it retries one in each scan, plus one for each pair that was fetched successfully after recentCutoff.
	var forbiddenKeys []cache.Key
	var notFoundPairs []int // ascending
	maxRetryCount, recentCutoff := 1, time.Now().Add(-2*time.Second)
	slugs := s.surveys.parseSlugs(v.slugs)
	s.getSettingsInBatches(slugs, rowKeys, func(column, row int, key *cache.Key, result settingsResult, shouldFetch bool) {
		if result.Value == nil && result.Err != nil && result.Err.Kind == apierror.NotFound {
			notFoundPairs = append(notFoundPairs, column*rowCount+row)
		}
		switch v.recordPair(column, row, result); {
		case !shouldFetch:
			if result.FetchedAt().After(recentCutoff) {
				maxRetryCount++
			}
		case s.subscription.Live && result.Failed() && result.Err != nil && result.Err.Kind == apierror.Forbidden:
			forbiddenKeys = append(growByDoubling(forbiddenKeys), *key)
		default:
			missingKeys = append(growByDoubling(missingKeys), *key)
		}
	})

	var unexpectedPairs []int // pairs with a 404 although their plugin exists
	for column, slug := range slugs {
		notFoundCount, _ := slices.BinarySearch(notFoundPairs, (column+1)*rowCount)
		if slug == "" {
			for row := range rowCount {
				v.recordPair(column, row, settingsResult{Err: errInvalidSlug})
			}
		} else {
			for _, row := range rowKeys.invalidRows {
				v.recordPair(column, row, settingsResult{Err: errInvalidReasonID})
			}
		}
		if notFoundCount > 0 && rowKeys.isPlugin(slug) {
			unexpectedPairs = append(unexpectedPairs, notFoundPairs[:notFoundCount]...)
		} else if rowCount > 0 && (slug == "" || notFoundCount == rowCount) {
			v.coverage.UnknownSlugs = append(v.coverage.UnknownSlugs, v.slugs.names[column])
		}
		notFoundPairs = notFoundPairs[notFoundCount:]
	}
	v.failUnexpectedNotFound(unexpectedPairs)
	slices.Sort(v.failed)
	return append(missingKeys, forbiddenKeys[:min(len(forbiddenKeys), maxRetryCount)]...)
}

// failUnexpectedNotFound takes pairs with a 404 whose plugin exists, and counts them as failed if their Reason exists too.
// A Reason that the caller named is known to exist only if it has some settings.
func (v *survey) failUnexpectedNotFound(pairs []int) {
	if len(pairs) == 0 {
		return
	}
	rowCount := len(v.reasons.names)
	hasSettings := make([]bool, rowCount)
	for pair, settings := range v.settings {
		hasSettings[pair%rowCount] = hasSettings[pair%rowCount] || settings != nil
	}
	for _, pair := range pairs {
		if row := pair % rowCount; hasSettings[row] || !v.reasons.isExplicit {
			v.coverage.NotFound--
			v.notFound[row]--
			v.recordPair(pair/rowCount, row, settingsResult{Err: errUnexpectedNotFound})
		}
	}
}

// growByDoubling ensures capacity for one more element. append grows a long slice by a quarter, and so allocates five times its final size.
func growByDoubling[T any](list []T) []T {
	if len(list) < cap(list) {
		return list
	}
	return slices.Grow(list, len(list))
}

func (r *scanResult) recordPair(column, row int, result settingsResult) {
	pair := column*len(r.notFound) + row
	switch err := result.Err; {
	case result.Value != nil:
		r.settings[pair] = result.Value
		if r.coverage.Checked == 0 || result.FetchedAt().Before(r.oldestFetchedAt) {
			r.oldestFetchedAt = result.FetchedAt()
		}
		if r.coverage.Checked++; result.Expiry != 0 {
			r.expiring = append(r.expiring, expiringPair{pair, result})
		}
	case err == nil:
		r.coverage.Pending++
		r.pending = append(r.pending, pair)
	case err.Kind == apierror.NotFound:
		r.coverage.NotFound++
		r.notFound[row]++
	default:
		r.failed = append(r.failed, pair)
		if r.coverage.Failed++; r.failure == nil || err.Kind == apierror.Unauthorized {
			r.failure = err
		}
		if err.Kind == apierror.Forbidden {
			r.forbiddenCount++
		}
	}
}

// completeCoverage sets the fields of r.coverage that are derived from its counts, and the errors.
func (r *scanResult) completeCoverage(caller *Caller) {
	coverage := &r.coverage
	if coverage.Checked > 0 {
		coverage.OldestFetchedAt = new(graph.NewFetchTime(r.oldestFetchedAt))
	}
	if coverage.Done = coverage.Pending+coverage.Failed == 0; coverage.Done {
		return
	}
	progress := graph.Progress{Total: coverage.Total, Pending: coverage.Pending, Failed: coverage.Failed}
	if remaining, ok := caller.getAccess(graph.ProviderReason).Partition.EstimateFetchTime(coverage.Pending); ok && coverage.Pending > 0 {
		progress.SecondsLeft = ceilSeconds(remaining)
		coverage.SecondsLeft = new(progress.SecondsLeft)
	}
	if r.failure != nil {
		err := caller.translateError(graph.ProviderReason, r.failure)
		if coverage.Error = newSourceError(err); r.failure == reason.ErrSettingsUnrouted && coverage.Checked == 0 {
			r.settingsPathError = err
		}
	}
	r.incompleteError = graph.NewIncompleteError(progress)
}

// collectErrors returns INCOMPLETE if the survey is not done, and an error that names --reason-settings-path if that is the likely cause.
func (r *scanResult) collectErrors() (failures graph.Partial) {
	for _, err := range [...]*graph.Error{r.incompleteError, r.settingsPathError} {
		if err != nil {
			failures = append(failures, graph.PartialError{Err: err})
		}
	}
	return failures
}

// sortedNames is a survey's slugs or Reason ids, deduplicated and in cursor order.
type sortedNames struct {
	names  []string
	digest uint64 // equal for equal names

	isExplicit bool // The caller gave the names, so they may not exist.
}

// namesSeed is random, so a caller cannot choose names that collide.
var namesSeed = maphash.MakeSeed()

// digestLink chains a name to the digest of the names before it.
type digestLink struct {
	name           string
	previousDigest uint64
}

func newSortedNames(names []string) *sortedNames {
	sorted := make([]catalog.NameKey, len(names))
	for i, name := range names {
		sorted[i] = catalog.NewNameKey(name, "")
	}
	slices.SortFunc(sorted, func(a, b catalog.NameKey) int { return a.Compare(&b) })
	result := &sortedNames{names: make([]string, 0, len(names))}
	for _, key := range slices.Compact(sorted) {
		result.names, result.digest = append(result.names, key.Name), maphash.Comparable(namesSeed, digestLink{key.Name, result.digest})
	}
	return result
}

// parseSortedNames returns nil if texts is nil, which means that the argument was omitted.
func parseSortedNames[Name ~string](texts []string, parse func(string) (Name, error)) (*sortedNames, error) {
	if texts == nil {
		return nil, nil
	}
	names := make([]string, len(texts))
	for i, text := range texts {
		name, err := parse(text)
		if err != nil {
			return nil, err
		}
		names[i] = string(name)
	}
	result := newSortedNames(names)
	result.isExplicit = true
	return result, nil
}
