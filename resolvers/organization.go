package resolvers

import (
	"context"
	"errors"
	"reflect"
	"strings"
	"time"

	"switchboard/cache"
	"switchboard/graph"
	"switchboard/upstream/reason"
)

// workspace is the cached value of the `self` resource: the workspace that a Reason key belongs to.
// model has only the immutable fields, so that a query which does not select name or slug can use an entry older than the TTL.
type workspace struct {
	model      *graph.Organization
	name, slug *string
	fetchedAt  time.Time
}

func newWorkspace(self *reason.Self, fetchedAt time.Time) *workspace {
	organization := &graph.Organization{}
	if self.OrgID != nil {
		organization.ID, organization.Key = *self.OrgID, graph.JoinKey(graph.OrganizationKind, *self.OrgID)
	}
	return &workspace{organization, self.OrganizationName, self.OrganizationSlug, fetchedAt}
}

// equalWorkspaces compares all fields except fetchedAt.
func equalWorkspaces(a, b *workspace) bool {
	other := *b
	other.fetchedAt = a.fetchedAt
	return reflect.DeepEqual(a, &other)
}

// readWorkspace reads the `self` resource. If relaxFreshness is nil, the entry must be within the TTL.
// Otherwise an older entry is accepted, unless it names no workspace.
func (s *Session) readWorkspace(relaxFreshness func(cache.Key) cache.Key) (*workspace, error) {
	partition, err := s.caller.getPartition(graph.ProviderReason)
	if err != nil {
		return nil, err
	}
	key := s.root.self.Key(partition, cache.Args{})
	if relaxFreshness != nil {
		key = relaxFreshness(key)
	}
	self, err := s.readKey(graph.ProviderReason, s.root.self, &key)
	switch {
	case err != nil || self.Value.model.ID != "":
		return self.Value, err
	case relaxFreshness != nil:
		return s.readWorkspace(nil)
	}
	return nil, graph.ProviderErrorf(graph.ProviderReason, graph.CodeForbidden, "The Reason key belongs to no workspace. Use a key that was created in a workspace.")
}

// readOrganization returns the model of the caller's workspace. It requires that Reason has accepted the key within the TTL.
func (s *Session) readOrganization() (*graph.Organization, error) {
	if s.organization == nil {
		self, err := s.readWorkspace(func(key cache.Key) cache.Key {
			key.SetMaxAge(s.root.cache.MaxAge())
			return key
		})
		if err != nil {
			return nil, err
		}
		s.organization, s.workspaceFetchedAt = self.model, self.fetchedAt
	}
	return s.organization, nil
}

// readUncheckedOrganization is readOrganization without the credential check. It is for a caller whose other reads verify the key.
func (s *Session) readUncheckedOrganization() (*graph.Organization, error) {
	if s.organization != nil {
		return s.organization, nil
	}
	self, err := s.readWorkspace(func(key cache.Key) cache.Key {
		key.SkipCredentialCheck()
		return key
	})
	if err != nil {
		return nil, err
	}
	return self.model, nil
}

// readInOrganization reads a resource whose only argument is the workspace id. The resource's own TTL verifies the key.
func (s *Session) readInOrganization[A, V any](resource *cache.Resource[A, V]) (cache.Result[V], error) {
	organization, err := s.readUncheckedOrganization()
	if err != nil {
		return cache.Result[V]{}, err
	}
	return s.readResource(graph.ProviderReason, resource, cache.Args{organization.ID})
}

func (queryResolver) Organization(ctx context.Context, id *string) (*graph.Organization, error) {
	s := getSession(ctx)
	organization, err := s.readOrganization()
	if err != nil || id == nil {
		return organization, err
	}
	requestedID := strings.TrimSpace(*id)
	if requestedID == "" || strings.EqualFold(requestedID, organization.ID) {
		return organization, nil
	}
	switch self, err := s.readWorkspace(nil); {
	case err != nil:
		return nil, err
	case self.slug != nil && strings.EqualFold(requestedID, *self.slug):
		return organization, nil
	}
	return nil, graph.ProviderErrorf(graph.ProviderReason, graph.CodeForbidden,
		"The Reason key does not belong to the workspace %.60q. Omit `id`, or use that workspace's key.", requestedID)
}

func (organizationResolver) Name(ctx context.Context, _ *graph.Organization) (*string, error) {
	self, err := getSession(ctx).readWorkspace(nil)
	if err != nil {
		return nil, err
	}
	return self.name, nil
}

func (organizationResolver) Slug(ctx context.Context, _ *graph.Organization) (*string, error) {
	self, err := getSession(ctx).readWorkspace(nil)
	if err != nil {
		return nil, err
	}
	return self.slug, nil
}

// Freshness is non-null, so an error here would remove the whole workspace from the response.
// If `self` cannot be renewed, it therefore describes the older entry from which the workspace was read.
func (organizationResolver) Freshness(ctx context.Context, _ *graph.Organization) (*graph.Freshness, error) {
	s := getSession(ctx)
	self, err := s.readWorkspace(nil)
	switch {
	case errors.Is(err, graph.ErrPending):
		return nil, err
	case err != nil:
		return s.newFreshness(s.workspaceFetchedAt), nil //nolint:nilerr // See the function's comment.
	}
	return s.newFreshness(self.fetchedAt), nil
}
