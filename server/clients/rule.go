package clients

import (
	"encoding/json"
	"slices"
	"strings"

	"github.com/coreos/go-oidc/v3/oidc"

	"switchboard/graph"
)

// rule matches a token that is for audience and has, for each name in claims, at least one of the listed values.
type rule struct {
	audience  string
	claims    map[string][]string
	principal Principal
	deny      bool // the rule's client is invalid, so a matching token is rejected
}

// matchRules returns the principal of the first rule that matches token, with the accounts of every match before a deny rule.
func matchRules(rules []rule, token *oidc.IDToken) (Principal, *graph.Error) {
	var tokenClaims claims
	if token.Claims(&tokenClaims) != nil {
		return Principal{}, errInvalidToken
	}
	audiences := token.Audience
	if len(audiences) == 0 {
		audiences = tokenClaims.getValues("client_id") // Amazon Cognito's access tokens name their app only here.
	}
	var principal Principal
	authErr := errWrongAudience
	for _, rule := range rules {
		switch {
		case !slices.Contains(audiences, rule.audience):
		case !rule.matches(tokenClaims):
			if authErr == errWrongAudience {
				authErr = errNoRule
			}
		case rule.claims["email"] != nil && !tokenClaims.isEmailVerified():
			authErr = errUnverifiedEmail
		case rule.deny && principal.ServerManaged:
			return principal, nil
		case rule.deny:
			return Principal{}, errNoRule
		case !principal.ServerManaged:
			principal = rule.principal
		case !strings.Contains("\x00"+principal.Accounts, "\x00"+rule.principal.Accounts):
			principal.Accounts += rule.principal.Accounts
		}
	}
	if principal.ServerManaged {
		return principal, nil
	}
	return Principal{}, authErr
}

func (r rule) matches(tokenClaims claims) bool {
	for name, allowedValues := range r.claims {
		if !slices.ContainsFunc(tokenClaims.getValues(name), func(value string) bool { return slices.Contains(allowedValues, value) }) {
			return false
		}
	}
	return true
}

type claims map[string]json.RawMessage

// isEmailVerified treats an absent claim as false. Many issuers accept any address, and not all mark it as unverified.
func (c claims) isEmailVerified() bool {
	return slices.Equal(c.getValues("email_verified"), []string{"true"})
}

// getValues returns a claim's values as strings. If no claim has that exact name, name is a dotted path into nested claims.
// Each dot may be a separator or part of a key: kubernetes.io.namespace finds "namespace" in "kubernetes.io".
func (c claims) getValues(name string) []string {
	if raw, found := c[name]; found {
		values := decodeStrings(raw)
		if name == "scope" || name == "scp" {
			return strings.Fields(strings.Join(values, " "))
		}
		return values
	}
	for i := range len(name) {
		var nested claims
		if name[i] == '.' && json.Unmarshal(c[name[:i]], &nested) == nil {
			if values := nested.getValues(name[i+1:]); values != nil {
				return values
			}
		}
	}
	return nil
}

func decodeStrings(raw json.RawMessage) (values []string) {
	var items []json.RawMessage
	if json.Unmarshal(raw, &items) != nil {
		items = []json.RawMessage{raw}
	}
	for _, item := range items {
		var text string
		if json.Unmarshal(item, &text) != nil {
			text = string(item) // the source text of a number or a boolean
		}
		values = append(values, text)
	}
	return values
}
