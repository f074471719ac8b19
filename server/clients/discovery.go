package clients

import "slices"

// IsGatewayCredential reports whether token has the form of a gateway key or an OIDC token.
func IsGatewayCredential(token string) bool { return IsKey(token) || isJWT(token) }

// ListIssuers returns the issuers of the active OIDC clients, and the scopes that their claims require. Both are sorted.
func (d *Directory) ListIssuers() (urls, scopes []string) {
	if d == nil {
		return nil, nil
	}
	current, _ := d.config.Current()
	for issuer, rules := range current.rules {
		for _, rule := range rules {
			if !rule.deny {
				urls, scopes = append(urls, issuer.url), slices.Concat(scopes, rule.claims["scope"], rule.claims["scp"])
			}
		}
	}
	slices.Sort(urls)
	slices.Sort(scopes)
	return slices.Compact(urls), slices.Compact(scopes)
}
