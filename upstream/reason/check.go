package reason

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/dustin/go-humanize/english"

	"switchboard/upstream"
	"switchboard/upstream/apierror"
	"switchboard/upstream/ratelimit"
)

// checkFlags select the plugin and the Reason whose settings Check reads. Those that are empty are taken from Reason's
// responses.
type checkFlags struct {
	flags
	Plugin   Slug `placeholder:"SLUG" help:"Plugin whose settings to try. Without it, the ids of a few of the workspace's services."`
	ReasonID ID   `name:"reason-id" placeholder:"UUID" help:"Reason whose settings to try. Without it, the first one."`
}

func (f *checkFlags) Connect(simulatorURL string, options upstream.Options) (upstream.API, error) {
	id, err := ParseID(string(f.ReasonID))
	if err != nil && f.ReasonID != "" {
		return nil, fmt.Errorf("--reason-id: the value %w", err)
	}
	slug, err := ParseSlug(string(f.Plugin))
	if err != nil && f.Plugin != "" {
		return nil, fmt.Errorf("--plugin: the value %w", err)
	}
	return f.connect(&Client{checkID: id, checkSlug: slug}, simulatorURL, options)
}

// Check implements upstream.API.
func (c *Client) Check(ctx context.Context, runCheck upstream.CheckRunner) {
	id := c.checkID
	var org, skipReason string
	hasWorkspace := runCheck("self", "", func(request *ratelimit.QueuedRequest) (string, error) {
		self, err := c.GetSelf(ctx, request)
		if err != nil {
			return "", err
		}
		if self.OrgID == nil {
			return "", &upstream.CheckError{Cause: "the key belongs to no workspace", Remedy: "Replace it with a key made in a workspace."}
		}
		org = *self.OrgID
		return fmt.Sprintf("workspace %q", org), nil
	})
	if !hasWorkspace {
		skipReason = "needs the workspace from self"
	}

	var sample []Slug
	runCheck("connections", skipReason, func(request *ratelimit.QueuedRequest) (string, error) {
		catalog, err := c.ListConnections(ctx, request, org)
		if err != nil {
			return "", err
		}
		sample = selectSampleSlugs(catalog)
		return describeCatalog(catalog)
	})

	runCheck("reasons", skipReason, func(request *ratelimit.QueuedRequest) (string, error) {
		reasons, err := c.ListReasons(ctx, request, org)
		if err != nil {
			return "", err
		}
		if id == "" && len(reasons.Items) > 0 {
			if id, err = ParseID(reasons.Items[0].ID); err != nil {
				return "", apierror.Invalidf("a Reason's id %v", err)
			}
		}
		return english.Plural(len(reasons.Items), "Reason", ""), nil
	})

	if id == "" {
		skipReason = cmp.Or(skipReason, "needs a Reason: name one with --reason-id")
	}
	runCheck("one reason", skipReason, func(request *ratelimit.QueuedRequest) (string, error) {
		_, err := c.GetReason(ctx, request, org, id)
		if apierror.KindOf(err) == apierror.NotFound {
			err = &upstream.CheckError{Cause: "returned 404 for " + string(id), Remedy: "Give --reason-id the id of a Reason in this key's workspace."}
		}
		return string(id), err
	})

	slugs := sample
	if c.checkSlug != "" {
		slugs = []Slug{c.checkSlug}
	}
	if len(slugs) == 0 {
		skipReason = cmp.Or(skipReason, "needs a plugin: name one with --plugin")
	}
	probe := pluginProbe{results: map[Slug]error{}, fetch: func(request *ratelimit.QueuedRequest, slug Slug) error {
		_, err := c.GetSettings(ctx, request, org, id, slug)
		return err
	}}
	if !runCheck("plugin settings", skipReason, func(request *ratelimit.QueuedRequest) (string, error) { return probe.checkSettings(request, slugs) }) {
		skipReason = cmp.Or(skipReason, "needs plugin settings to work")
	}

	if len(sample) == 0 {
		skipReason = cmp.Or(skipReason, "needs a service from connections")
	}
	runCheck("service ids", skipReason, func(request *ratelimit.QueuedRequest) (string, error) { return probe.checkServiceIDs(request, sample) })
}

func describeCatalog(catalog *Catalog) (string, error) {
	count := 0
	for _, service := range catalog.Services {
		for _, connection := range service.Connections {
			if err := upstream.CheckTimestamps(connection.CheckedAt, connection.LastSuccessfulCheckAt); err != nil {
				return "", err
			}
			count++
		}
	}
	return english.Plural(len(catalog.Services), "service", "") + ", " + english.Plural(count, "connection", ""), nil
}

// sampleSize is the number of service ids that `gateway check` tests as slugs. Each costs a call.
const sampleSize = 5

// selectSampleSlugs returns up to sampleSize service ids, evenly spaced over the catalog. It prefers services with a
// connection, since those are the ones that a survey reads.
func selectSampleSlugs(catalog *Catalog) (sample []Slug) {
	var inUse, others []Slug
	for _, service := range catalog.Services {
		switch slug, err := ParseSlug(service.ID); {
		case err != nil:
		case len(service.Connections) > 0:
			inUse = append(inUse, slug)
		default:
			others = append(others, slug)
		}
	}
	if len(inUse) == 0 {
		inUse = others
	}
	count := min(sampleSize, len(inUse))
	for i := range count {
		sample = append(sample, inUse[i*(len(inUse)-1)/max(1, count-1)])
	}
	return sample
}

// pluginProbe fetches one Reason's settings, at most once for each slug.
type pluginProbe struct {
	fetch   func(*ratelimit.QueuedRequest, Slug) error
	results map[Slug]error
}

func (p *pluginProbe) fetchOnce(request *ratelimit.QueuedRequest, slug Slug) error {
	if _, isCached := p.results[slug]; !isCached {
		p.results[slug] = p.fetch(request, slug)
	}
	return p.results[slug]
}

// checkSettings succeeds if any of slugs has settings, so that a service which is not a plugin is not reported as a wrong
// path. Its suggested fixes name the path, which is the only part of this call that Reason does not document.
func (p *pluginProbe) checkSettings(request *ratelimit.QueuedRequest, slugs []Slug) (string, error) {
	const pathRemedy = "Reason does not publish this call's path: set --reason-settings-path to the right one."
	for _, slug := range slugs {
		switch err := p.fetchOnce(request, slug); apierror.KindOf(err) {
		case apierror.NotFound:
		case apierror.Invalid:
			return "", &upstream.CheckError{Cause: err.Error(), Remedy: "The path may lead to another call. " + pathRemedy}
		default:
			return fmt.Sprintf("plugin %q", slug), err
		}
	}
	return "", &upstream.CheckError{Cause: "returned 404 for plugin " + quoteSlugs(slugs), Remedy: "Name a plugin that exists with --plugin. If that fails too, the path is wrong. " + pathRemedy}
}

// checkServiceIDs tests the assumption that a service's id is its plugin's slug.
func (p *pluginProbe) checkServiceIDs(request *ratelimit.QueuedRequest, sample []Slug) (string, error) {
	var unknown []Slug
	for _, slug := range sample {
		if err := p.fetchOnce(request, slug); apierror.KindOf(err) == apierror.NotFound {
			unknown = append(unknown, slug)
		} else if err != nil {
			return "", err
		}
	}
	detail := fmt.Sprintf("%d of %d tried are plugins", len(sample)-len(unknown), len(sample))
	if len(unknown) > 0 {
		detail += "; not " + quoteSlugs(unknown)
	}
	if slices.Equal(unknown, sample) {
		return "", &upstream.CheckError{Cause: detail, Remedy: "The gateway assumes that a service's id is its plugin's slug, and here none was. " +
			"`dependents` will be NOT_FOUND for such services. Give `pluginSurvey` its slugs in `filter.slugs`."}
	}
	return detail, nil
}

func quoteSlugs(slugs []Slug) string {
	texts := make([]string, len(slugs))
	for i, slug := range slugs {
		texts[i] = fmt.Sprintf("%q", slug)
	}
	return strings.Join(texts, ", ")
}
