package resolvers

import (
	"time"

	"switchboard/cache"
	"switchboard/graph"
	"switchboard/resolvers/internal/catalog"
)

// Limits bound the work of one response's resolvers.
type Limits struct {
	Timeout        time.Duration // for all its reads
	PluginSettings int
	SurveyPairs    int
	Fields         int
}

const (
	minScanLimit = 2_000_000
	// repeatsPerSetting allows for aliases that list the same settings repeatedly.
	repeatsPerSetting = 20
	// scansPerPair allows for overlapping surveys, each of which scans the pairs that they share.
	scansPerPair = 10
)

// budget is the part of its Limits that a response has used. No charge depends on the cache's contents,
// so an operation that is within the limits warm is also within them cold.
type budget struct {
	limits Limits

	scannedItems int
	pager        catalog.Pager

	listedSettings int
	// Appending to settings is cheaper than a map, so distinctSettings is built only once its length reaches the limit.
	settings         []cache.Digest
	distinctSettings map[cache.Digest]struct{}

	pairCount, scannedPairs int
	chargedSlugs            map[uint64]*chargedSlugs // by the digest of a survey's Reasons
}

// chargedSlugs are the plugins that have been charged for one set of Reasons.
type chargedSlugs struct {
	first *sortedNames
	all   map[string]bool // nil until a second survey, which the `health` of each Reason does not need
}

// add returns the number of slugs that were not yet in c.
func (c *chargedSlugs) add(slugs *sortedNames) (newCount int) {
	if c.first == nil {
		c.first = slugs
		return len(slugs.names)
	}
	if c.all == nil {
		c.all = map[string]bool{}
		for _, slug := range c.first.names {
			c.all[slug] = true
		}
	}
	previousCount := len(c.all)
	for _, slug := range slugs.names {
		c.all[slug] = true
	}
	return len(c.all) - previousCount
}

// chargeScan charges for list items that were filtered or merged, and may not appear in the response.
func (b *budget) chargeScan(items int) error {
	b.scannedItems += items
	return checkLimit(b.scannedItems, max(b.limits.Fields, minScanLimit), "list items examined for one response", "max-response-fields")
}

// chargeSettingsList charges for a list of plugin settings, before it is allocated.
func (b *budget) chargeSettingsList(length int) error {
	b.listedSettings += length
	return b.checkSettings(max(length, b.listedSettings/repeatsPerSetting))
}

// chargeSetting charges for a plugin setting, unless the response has already read it.
func (b *budget) chargeSetting(key *cache.Key) error {
	if len(b.settings) < b.limits.PluginSettings {
		b.settings = append(b.settings, key.Digest())
		return nil
	}
	return b.chargeDistinctSetting(key.Digest())
}

func (b *budget) chargeDistinctSetting(setting cache.Digest) error {
	if b.distinctSettings == nil {
		b.distinctSettings = map[cache.Digest]struct{}{}
		for _, digest := range b.settings {
			b.distinctSettings[digest] = struct{}{}
		}
	}
	b.distinctSettings[setting] = struct{}{}
	return b.checkSettings(len(b.distinctSettings))
}

func (b *budget) checkSettings(count int) error {
	return checkLimit(count, b.limits.PluginSettings, "plugin settings in one operation", "max-plugin-settings")
}

// chargePairs charges for a survey, but not for a plugin that the response has already surveyed for the same Reasons.
func (b *budget) chargePairs(slugs, reasons *sortedNames) error {
	if b.chargedSlugs == nil {
		b.chargedSlugs = map[uint64]*chargedSlugs{}
	}
	if b.chargedSlugs[reasons.digest] == nil {
		b.chargedSlugs[reasons.digest] = new(chargedSlugs)
	}
	if b.scannedPairs += len(slugs.names) * len(reasons.names); b.isWithinPairLimit() {
		b.pairCount += b.chargedSlugs[reasons.digest].add(slugs) * len(reasons.names)
	}
	if b.isWithinPairLimit() {
		return nil
	}
	err := graph.Errorf(graph.CodeTooCostly,
		"The request exceeds the limit of %d pairs of a Reason and a plugin in one operation's surveys, with %d Reasons for each plugin. "+
			"Narrow `pluginSurvey` with `slugs`, `reasonIds` or `connectionStatuses` in its filter, select `dependents` on fewer connections or `health` on fewer Reasons, "+
			"or have the operator raise --max-survey-pairs.", b.limits.SurveyPairs, len(reasons.names))
	err.Limit = b.limits.SurveyPairs
	return err
}

func (b *budget) isWithinPairLimit() bool {
	return max(b.pairCount, b.scannedPairs/scansPerPair) <= b.limits.SurveyPairs
}

func checkLimit(total, limit int, unit, flag string) error {
	if total > limit {
		return graph.NewTooCostlyError(limit, unit, flag)
	}
	return nil
}
