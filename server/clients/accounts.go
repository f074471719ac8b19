package clients

import (
	"cmp"
	"os"
	"regexp"
	"slices"
	"strings"

	"switchboard/history/webhook"
	"switchboard/internal/bom"
	"switchboard/internal/provider"
)

// Account is a named set of provider credentials that the gateway stores.
type Account struct {
	Name        string
	Credentials provider.Array[string] // at least one is set
	Monitor     bool                   // true if History is
	History     bool
	Webhooks    []webhook.Config // empty unless History is true
}

// readAccounts omits an account with an unusable credential or an unknown field, which may be a misspelled provider.
// Without that provider, the account's results would be silently incomplete.
func (l *loader) readAccounts(n node) (accounts []Account) {
	if !n.hasValue() {
		return nil
	}
	ids := provider.Map(provider.Descriptor.ID)
	var precedingName string
	for _, entry := range n.readEntries("an account", "a mapping from names to accounts") {
		var fields map[string]node
		usable := n.file.isValid(func() { fields = entry.readFields(append(ids[:], "monitor", "history", "webhooks")...) })
		if !usable && slices.Contains(ids[:], entry.name) { // A provider field has lost its indentation.
			accounts = slices.DeleteFunc(accounts, func(account Account) bool { return account.Name == precedingName })
		}
		precedingName = entry.name
		account := Account{Name: entry.name}
		for i, id := range ids {
			if fields[id].exists() {
				account.Credentials[i] = l.readSecret(fields[id], parseCredential)
				usable = usable && account.Credentials[i] != ""
			}
		}
		if history := fields["history"]; history.exists() && !n.file.isValid(func() { account.History = history.readBool() }) {
			// An invalid value must not stop the recording, since the events of that period could not be recovered.
			account.History = slices.ContainsFunc(l.previous.accounts, func(a Account) bool { return a.Name == entry.name && a.History })
		}
		account.Monitor = fields["monitor"].exists() && fields["monitor"].readBool() || account.History
		account.Webhooks = l.readWebhooks(fields["webhooks"], account)
		if account.Credentials == (provider.Array[string]{}) {
			entry.recordError("needs %s", provider.JoinAlternatives(provider.Descriptor.ID))
		} else if usable {
			accounts = append(accounts, account)
		}
	}
	return accounts
}

var (
	credentialPattern = regexp.MustCompile(`^[!#-&(-~]+$`) // visible ASCII except quotes
	// variableNamePattern matches upper-case words. An error may quote such a name, since it cannot be a pasted secret.
	variableNamePattern = regexp.MustCompile(`^[A-Z]{1,16}[0-9]{0,2}(_[A-Z]{0,16}[0-9]{0,2})*$`)
)

// secretParser returns text if it is valid. Otherwise it records an error on source, from which text was read, and returns "".
type secretParser func(source node, text string) string

// readSecret returns "" if n does not refer to a value that parse accepts.
func (l *loader) readSecret(n node, parse secretParser) string {
	if n.value.ShortTag() != "!!map" {
		n.recordError("must be {env: VARIABLE} or {file: PATH}; a credential is never written in this file")
		return ""
	}
	fields := n.readFields("env", "file")
	switch env, file := fields["env"], fields["file"]; {
	case env.hasValue() == file.hasValue():
		n.recordError("needs either env or file, and not both")
		return ""
	case env.hasValue():
		return parse(env, decodeSecret([]byte(readVariable(env))))
	default:
		return l.readSecretFile(file, parse)
	}
}

func decodeSecret(text []byte) string { return strings.TrimSpace(string(bom.Decode(text))) }

// parseCredential is the secretParser of a provider credential.
func parseCredential(source node, credential string) string {
	switch {
	case credential == "":
		source.recordError("refers to an empty credential")
	case !credentialPattern.MatchString(credential):
		source.recordError(`must refer to the bare credential: one line of ASCII, with no "Bearer", spaces or quotes`)
	case IsKey(credential):
		source.recordError("refers to a gateway key; an account needs the provider's own credential")
	default:
		return credential
	}
	return ""
}

func readVariable(n node) string {
	name := n.readString("the name of an environment variable")
	value, set := os.LookupEnv(name)
	switch {
	case set:
	case variableNamePattern.MatchString(name):
		n.recordError("names the variable %s, which is not set", name)
	default:
		n.recordError("names a variable that is not set; write the name alone, with no $, and not its value")
	}
	return value
}

// readSecretFile falls back to the last valid value at the same path.
func (l *loader) readSecretFile(n node, parse secretParser) string {
	path := n.readPath()
	text, err := l.manifestReader.ReadFile(path)
	if err != nil {
		n.recordReadError(err)
	}
	l.secrets[path] = cmp.Or(parse(n, decodeSecret(text)), l.previous.secrets[path])
	return l.secrets[path]
}
