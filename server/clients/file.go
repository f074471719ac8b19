package clients

import (
	"encoding/hex"
	"errors"
	"io/fs"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"switchboard/server/documents"
)

// Every release must read version 1 as in testdata/v1. An incompatible change needs an additional version.
const fileVersion = "1"

// loader builds a config from the file.
type loader struct {
	*config
	previous       *config // empty on the first load
	manifestReader documents.Reader

	rootInvalid   bool  // the top-level mapping has an error, such as an unknown field
	disabledLines []int // of the invalid clients
	// denyIndexes has the length of each issuer's rules at the first invalid OIDC client. It is nil if there is none.
	denyIndexes map[*issuer]int
}

func (l *loader) readRoot(root node) {
	// The version is checked first, so that a newer file is reported as an unsupported version and not as an unknown field.
	for _, field := range root.readEntries("version", "a mapping that begins with version: "+fileVersion) {
		if field.name == "version" && field.readString(fileVersion) != fileVersion {
			field.recordError("is not supported by this release; write version: %s, or upgrade the gateway", fileVersion)
		}
	}
	fields := root.readFields("version", "passthrough", "accounts", "clients")
	fields["version"].readString("version: " + fileVersion)
	l.rootInvalid = root.file.firstErr != nil

	l.passthrough = fields["passthrough"].hasValue() && fields["passthrough"].readBool()
	accounts := map[string]Principal{}
	l.accounts = l.readAccounts(fields["accounts"])
	for _, account := range l.accounts {
		accounts[account.Name] = Principal{
			Credentials: account.Credentials, ServerManaged: true, Account: account.Name, HasHistory: account.History, Accounts: account.Name + "\x00",
		}
	}
	if fields["clients"].hasValue() {
		nameLines := map[string]int{}
		for _, client := range fields["clients"].readItems("a client", "a list, with a dash before each client") {
			l.readClient(client, accounts, nameLines)
		}
		l.denyOrphanedRules()
	}
}

var namePattern = regexp.MustCompile(`^[\pL\pN][\pL\pM\pN ._@/-]{0,63}$`)

// readClient adds the client's keys or rule to the config, and its name's line to nameLines. An invalid client gets no access.
func (l *loader) readClient(client node, accounts map[string]Principal, nameLines map[string]int) {
	var fields map[string]node
	var principal Principal
	valid := client.file.isValid(func() {
		fields = client.readFields("name", "account", "key_hash", "oidc", "rate", "documents")
		principal = readPrincipal(fields, accounts)
		if fields["key_hash"].hasValue() == fields["oidc"].hasValue() {
			client.recordError("needs either key_hash or oidc, and not both")
		}
	})
	if line, repeated := nameLines[principal.Client]; repeated {
		fields["name"].recordError("is already used by the client on line %d", line)
	}
	nameLines[principal.Client] = fields["name"].line
	if manifest := fields["documents"]; manifest.exists() {
		principal.Documents = l.readManifest(manifest)
		valid = valid && principal.Documents != nil
	} else if l.rootInvalid {
		principal.Documents = l.previous.clients[principal.Client].Documents // The field may have lost its indentation.
	}

	keys, oidc := fields["key_hash"], fields["oidc"]
	if oidc.hasValue() || !keys.exists() {
		valid = l.readRule(oidc, principal, valid)
	} else if valid {
		for _, hash := range keys.readOneOrMore() {
			l.readKeyHash(hash, principal)
		}
	}
	if valid {
		l.clients[principal.Client] = principal
	} else {
		l.disabledLines = append(l.disabledLines, client.line)
	}
}

// readName reads the name of a client or a webhook.
func readName(n node) string {
	name := n.readString("a name for the logs")
	if !namePattern.MatchString(name) || IsKey(name) {
		n.recordError("is logged, so it must be up to 64 letters, digits, spaces and ._@/- and not a key")
	}
	return name
}

func readPrincipal(fields map[string]node, accounts map[string]Principal) Principal {
	name := readName(fields["name"])
	principal, known := accounts[fields["account"].readString("one of the names under accounts")]
	if !known {
		fields["account"].recordError("is not one of the names under accounts; the spelling and case must match")
	}
	principal.Client = name
	// A rate field with no value is an error. It must not mean unlimited.
	if rate := fields["rate"]; rate.exists() {
		principal.rateKey = rateKey{client: name, perSecond: readRate(rate)}
	}
	return principal
}

// readManifest returns nil if the manifest cannot be read or parsed, and the previous config has no list for its path.
// Any other invalid manifest takes effect, as documents.Reader.Read describes.
func (l *loader) readManifest(n node) *documents.List {
	path := n.readPath()
	if l.manifests[path] == nil {
		reader := l.manifestReader
		reader.Previous = l.previous.manifests[path]
		list, err := reader.Read(true, path)
		if unreadable, ok := errors.AsType[*fs.PathError](err); ok {
			n.recordReadError(unreadable)
		} else if err != nil {
			n.recordError("names an invalid manifest: %v", err)
		}
		l.manifests[path] = list
	}
	return l.manifests[path]
}

func (l *loader) readKeyHash(n node, principal Principal) {
	const expected = hashPrefix + " and 64 hex digits, as printed by `gateway key`"
	text := strings.ToLower(n.readString(expected))
	digits, prefixed := strings.CutPrefix(text, hashPrefix)
	hash, err := hex.DecodeString(digits)
	switch {
	case IsKey(text):
		n.recordError("contains a key, not its hash; generate a new key with `gateway key`, and put only its hash here")
	case !prefixed || err != nil || len(hash) != len(keyHash{}):
		n.recordError("must be %s", expected)
	default:
		l.addKey(n, keyHash(hash), principal)
	}
}

// addKey gives a hash that several entries list to the client that had it before the reload.
// If that does not identify exactly one entry, the key is disabled.
func (l *loader) addKey(n node, hash keyHash, principal Principal) {
	earlier, isDuplicate := l.keys[hash]
	if isDuplicate {
		n.recordError("repeats an earlier hash; give each client a key of its own")
	}
	switch owner := l.previous.keys[hash].Client; {
	case !isDuplicate, principal == earlier, principal.Client == owner && earlier.Client != owner:
		l.keys[hash] = principal
	case principal.Client == owner, earlier.Client != owner:
		l.keys[hash] = Principal{Client: owner}
	}
}

// readRule reports whether both the client and its rule are valid. The first matching rule wins, so the rule of an
// invalid client becomes a deny rule: without it, its tokens could match a later client that has more access.
func (l *loader) readRule(n node, principal Principal, clientValid bool) (valid bool) {
	var tokenIssuer *issuer
	var parsed rule
	ruleValid := n.file.isValid(func() {
		fields := n.readFields("issuer", "audience", "claims")
		tokenIssuer, parsed = l.readIssuer(fields["issuer"]), parseRule(fields)
	})
	valid = clientValid && ruleValid
	if !valid && l.denyIndexes == nil {
		l.denyIndexes = map[*issuer]int{}
		for issuer, rules := range l.rules {
			l.denyIndexes[issuer] = len(rules)
		}
	}
	if ruleValid {
		parsed.principal, parsed.deny = principal, !valid
		l.rules[tokenIssuer] = append(l.rules[tokenIssuer], parsed)
	}
	return valid
}

// denyOrphanedRules covers an invalid client whose rule cannot be read. Any previous rule that has no valid client now
// may have been that client's, so it becomes a deny rule at that client's index.
func (l *loader) denyOrphanedRules() {
	if l.denyIndexes == nil {
		return
	}
	for issuer := range l.rules {
		for _, orphan := range l.previous.rules[issuer] {
			if _, valid := l.clients[orphan.principal.Client]; !valid {
				orphan.deny = true
				l.rules[issuer] = slices.Insert(l.rules[issuer], l.denyIndexes[issuer], orphan)
			}
		}
	}
}

func parseRule(fields map[string]node) rule {
	rule := rule{audience: fields["audience"].readString("the aud of tokens meant for this gateway"), claims: map[string][]string{}}
	// Without a claim, every user of the issuer would get access to the account.
	const expected = "a mapping of at least one claim that a token must have, such as {groups: platform}"
	for _, claim := range fields["claims"].readEntries("this claim", expected) {
		for _, value := range claim.readOneOrMore() {
			rule.claims[claim.name] = append(rule.claims[claim.name], value.readString("a value, or a list of values"))
		}
	}
	if len(rule.claims) == 0 {
		fields["claims"].recordError("must be %s", expected)
	}
	return rule
}

// readIssuer returns the issuer at the URL in n, which rules share. It returns nil for an invalid URL.
func (l *loader) readIssuer(n node) *issuer {
	const expected = "an https:// address (http:// only on loopback), with no user, query or fragment"
	text := n.readString(expected)
	address, err := url.Parse(text)
	if err != nil || !isSecureURL(address) || address.User != nil || strings.ContainsAny(text, "?#") {
		n.recordError("must be %s", expected)
		return nil
	}
	if strings.Contains(text, "/.well-known/") {
		n.recordError("must be the iss of its tokens; omit /.well-known/ and the rest of the path")
		return nil
	}
	name := normalizeIssuer(text)
	if l.issuers[name] == nil {
		l.issuers[name] = newIssuer(text, l.now)
		// The previous issuer is reused with its signing keys, so that tokens stay valid if a reload occurs during its outage.
		if l.previous.issuers[name] != nil && l.previous.issuers[name].url == text {
			l.issuers[name] = l.previous.issuers[name]
		}
	}
	if l.issuers[name].url != text {
		n.recordError("differs from an earlier one only in case or a trailing slash; spell both as the tokens' iss claim does")
	}
	return l.issuers[name]
}
