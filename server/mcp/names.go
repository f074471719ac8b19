package mcp

import (
	"cmp"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"slices"
	"strings"
	"uuid"

	"golang.org/x/text/collate"
	"golang.org/x/text/language"

	"switchboard/internal/provider"
)

const (
	// maxLookups limits the names in one argument, because each costs a GraphQL request.
	maxLookups          = 20
	maxListedCandidates = 20
)

// lookup resolves the names of one kind of object.
type lookup struct {
	noun, operation string
	// listAdvice says how to list the objects.
	listAdvice string
	// parseID returns the id that text would be. isCertain means that text is not a name, so it is not looked up: history has removed objects.
	parseID func(text string) (id string, isCertain bool)
	// isIDLikeName means that ids look like names, so a text is used as an id while the provider is failing.
	isIDLikeName bool
	// idOperation, if set, lists every object's provider id. It runs if a text matches no name.
	idOperation string
}

var (
	reasonLookup  = &lookup{noun: "Reason", operation: "find_reason", listAdvice: "get_reason_health lists the Reasons", parseID: parseReasonID}
	serviceLookup = &lookup{
		noun: "service", operation: "find_service", listAdvice: "list_connections shows the `serviceId` of each connection",
		parseID: func(text string) (string, bool) { return text, false }, isIDLikeName: true,
	}
	connectionLookup = &lookup{
		noun: "connection", operation: "find_connection", listAdvice: "list_connections lists the connections",
		parseID: parseConnectionKey, idOperation: "list_connection_ids",
	}

	// lookups has the variables that accept names.
	lookups = map[string]*lookup{"reasons": reasonLookup, "services": serviceLookup, "connection": connectionLookup, "connections": connectionLookup}
)

func parseReasonID(text string) (id string, isCertain bool) {
	parsed, err := uuid.Parse(text)
	return parsed.String(), err == nil
}

func parseConnectionKey(text string) (key string, isCertain bool) {
	return text, slices.ContainsFunc(provider.All[:], func(p provider.Descriptor) bool { return strings.HasPrefix(text, p.ID()+":") })
}

// candidate is an object that a find_ operation returned.
type candidate struct {
	ID          string `json:"id"`
	Name        string `json:"name,omitempty"`
	AccountName string `json:"accountName,omitempty"`
	ServiceID   string `json:"serviceId,omitempty"`
	ProviderID  string `json:"providerID,omitempty"`
}

// lookupData is the data of any find_ operation.
type lookupData struct {
	Scope *lookupData `json:"scope"`
	Page  *lookupData `json:"page"`
	ByID  *candidate  `json:"byID"`
	Nodes []candidate `json:"nodes"`
}

// findCandidates runs a find_ operation. A candidate with this id is the only one returned.
func (c *call) findCandidates(operationName, search, id string) ([]candidate, error) {
	data := new(lookupData)
	partialErr, err := c.fetchData(operationName, arguments{"search": quoteString(search), "id": quoteString(id)}, data)
	if err != nil {
		return nil, err
	}
	if data = cmp.Or(data.Scope, data); data.ByID != nil {
		return []candidate{*data.ByID}, nil
	}
	candidates := cmp.Or(data.Page, data).Nodes
	if partialErr != nil && len(candidates) == 0 {
		return nil, partialErr
	}
	if partialErr != nil {
		c.addNote("The search for %.80q is incomplete: %v", search, partialErr)
	}
	return candidates, nil
}

// resolveNames returns value with an id in place of each name.
func (c *call) resolveNames(v variable, value jsontext.Value) (jsontext.Value, error) {
	texts, err := parseStrings(v.name, value)
	if err != nil {
		return nil, err
	}
	l, lookupCount := lookups[v.name], 0
	for i, text := range texts {
		text = strings.TrimSpace(text)
		id, isCertain := l.parseID(text)
		switch {
		case text == "":
			return nil, fmt.Errorf("`%s` has an empty name", v.name)
		case isCertain:
		case lookupCount == maxLookups:
			return nil, fmt.Errorf("`%s` may have at most %d names", v.name, maxLookups)
		default:
			lookupCount++
			if id, err = c.resolveName(l, text, id); err != nil {
				return nil, err
			}
		}
		texts[i] = id
	}
	if v.schema.Type != "array" && len(texts) == 1 {
		return quoteString(texts[0]), nil
	}
	return json.Marshal(texts)
}

// resolveName returns the id of the one object that text names. id is the result of l.parseID.
func (c *call) resolveName(l *lookup, text, id string) (string, error) {
	candidates, err := c.findCandidates(l.operation, text, id)
	if err == nil && len(candidates) == 0 && l.idOperation != "" {
		candidates, err = c.findCandidates(l.idOperation, text, id)
		candidates = slices.DeleteFunc(candidates, func(c candidate) bool { return c.ProviderID != text })
	}
	if _, isFieldError := errors.AsType[fieldError](err); isFieldError && l.isIDLikeName {
		c.addNote("%.80q was used as a %s's id, because its name could not be looked up: %v", text, l.noun, err)
		return id, nil
	}
	if err != nil {
		return "", err
	}
	switch candidates = selectBestMatches(candidates, text); len(candidates) {
	case 0:
		return "", newUnknownNameError(l, text)
	case 1:
		if match := candidates[0]; !slices.Contains([]string{match.ID, match.Name, match.ProviderID}, text) {
			c.addNote("%.80q was taken to mean the %s %q (%s).", text, l.noun, match.Name, match.ID)
		}
		return candidates[0].ID, nil
	}
	listed, _ := json.Marshal(candidates[:min(len(candidates), maxListedCandidates)])
	return "", fmt.Errorf("%.80q matches more than one %s; pass the id of one, such as: %s", text, l.noun, listed)
}

func newUnknownNameError(l *lookup, text string) error {
	return fmt.Errorf("no %s has the name or id %.80q; %s", l.noun, text, l.listAdvice)
}

// selectBestMatches returns the candidates whose name equals text; or else those whose name differs only in case, accents
// or width; or else all, each of which contains text.
func selectBestMatches(candidates []candidate, text string) []candidate {
	if len(candidates) < 2 {
		return candidates
	}
	for _, compare := range []func(a, b string) int{strings.Compare, collate.New(language.Und, collate.Loose).CompareString} {
		matches := slices.DeleteFunc(slices.Clone(candidates), func(c candidate) bool {
			return compare(c.Name, text) != 0 && compare(c.AccountName, text) != 0
		})
		if len(matches) > 0 {
			return matches
		}
	}
	return candidates
}
