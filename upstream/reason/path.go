package reason

import (
	"errors"
	"fmt"
	"net/url"
	"strings"
	"unicode"
	"unicode/utf8"
	"uuid"
)

// ID is a Reason's UUID in lower case. Like Slug, it is safe in a path once parsed.
type ID string

// ParseID accepts a UUID in either letter case, with spaces around it.
func ParseID(text string) (ID, error) {
	text = strings.TrimSpace(text)
	id, err := uuid.Parse(text)
	if err != nil {
		return "", errors.New("is not a UUID")
	}
	return ID(id.String()), nil
}

// Slug names a plugin.
type Slug string

const maxSlugLength = 120

// ParseSlug trims spaces and validates a slug. It preserves letter case, since Reason does not document whether that
// matters.
func ParseSlug(text string) (Slug, error) {
	text = strings.TrimSpace(text)
	if utf8.RuneCountInString(text) > maxSlugLength {
		return "", fmt.Errorf("is longer than %d characters", maxSlugLength)
	}
	return Slug(text), validateSegment(text)
}

// validateSegment rejects text that could change a route even when it is escaped, since many servers and proxies decode a
// path before they normalize it.
func validateSegment(text string) error {
	beforeParameters, _, _ := strings.Cut(text, ";")
	switch {
	case text == "":
		return errors.New("is empty")
	case beforeParameters == "" || beforeParameters == "." || beforeParameters == "..":
		return errors.New("is not a name")
	case strings.ContainsFunc(text, func(r rune) bool { return r == '/' || r == '\\' || unicode.IsControl(r) }):
		return errors.New("contains a slash, backslash or control character")
	}
	return nil
}

// SettingsPath is the path of a plugin's settings, with placeholders. Reason does not publish it.
type SettingsPath string

// ParseSettingsPath checks that text is a path with the placeholders {slug} and {reasonId}.
func ParseSettingsPath(text string) (SettingsPath, error) {
	path := SettingsPath(strings.TrimSpace(text))
	sample := strings.NewReplacer("{orgId}", "org", "{slug}", "slug", "{reasonId}", "id").Replace(string(path))
	_, err := url.ParseRequestURI(sample)
	switch {
	case !strings.HasPrefix(string(path), "/") || err != nil || strings.ContainsAny(sample, "?# "):
		return "", errors.New("expected a path that begins with /, with no query")
	case !strings.Contains(string(path), "{slug}") || !strings.Contains(string(path), "{reasonId}"):
		return "", errors.New("the path needs both {slug} and {reasonId}")
	case strings.ContainsAny(sample, "{}"):
		return "", errors.New("the only placeholders are {orgId}, {slug} and {reasonId}")
	}
	return path, nil
}

// expand replaces {slug} and {reasonId}. callOrganization replaces {orgId}.
func (p SettingsPath) expand(slug Slug, id ID) string {
	return strings.NewReplacer("{slug}", url.PathEscape(string(slug)), "{reasonId}", string(id)).Replace(string(p))
}
