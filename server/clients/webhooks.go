package clients

import (
	"fmt"
	"net/url"
	"slices"
	"strings"
	"time"
	"unicode"

	"switchboard/graph"
	"switchboard/history/webhook"
	"switchboard/internal/provider"
)

// readWebhooks omits an invalid webhook, which pauses it. Its previous URL may be one that the edit was meant to revoke.
func (l *loader) readWebhooks(n node, account Account) (configs []webhook.Config) {
	if !n.hasValue() {
		return nil
	}
	items := n.readItems("a webhook", "a list, with a dash before each webhook")
	if len(items) > 0 && !account.History {
		n.recordError("needs history: true on the same account")
		return nil
	}
	nameLines := map[string]int{}
	for _, item := range items {
		var config webhook.Config
		isValid := n.file.isValid(func() { config = l.readWebhook(item, account) })
		if line, isRepeated := nameLines[config.Name]; isRepeated {
			item.recordError("has the same name as the one on line %d", line)
			configs = slices.DeleteFunc(configs, func(c webhook.Config) bool { return c.Name == config.Name })
		} else if isValid {
			configs = append(configs, config)
		}
		nameLines[config.Name] = item.line
	}
	return configs
}

func (l *loader) readWebhook(n node, account Account) webhook.Config {
	fields := n.readFields("name", "url", "secret", "format", "kinds", "delay")
	config := webhook.Config{Account: account.Name, Name: readName(fields["name"]), Format: webhook.Standard}
	for i, credential := range account.Credentials {
		if credential != "" {
			config.Providers = append(config.Providers, provider.All[i].Enum)
		}
	}
	if address := fields["url"]; address.hasValue() {
		config.URL = l.readSecret(address, parseWebhookURL)
	} else {
		address.recordError("is missing or empty; expected {env: VARIABLE} or {file: PATH}")
	}
	if format := fields["format"]; format.exists() {
		config.Format = webhook.Format(strings.ToLower(format.readString("standard or slack")))
		if config.Format != webhook.Standard && config.Format != webhook.Slack {
			format.recordError("must be standard or slack")
		}
	}
	if secret := fields["secret"]; secret.hasValue() {
		config.Secret = l.readSecret(secret, parseWebhookSecret)
	} else if config.Format == webhook.Standard {
		secret.recordError("is missing or empty; add {env: VARIABLE} or {file: PATH}, or format: slack for a chat channel")
	}
	if fields["kinds"].exists() {
		for _, kind := range fields["kinds"].readOneOrMore() {
			config.Kinds = append(config.Kinds, readEventKind(kind))
		}
	}
	if delay := fields["delay"]; delay.exists() {
		const expected = "a duration with a unit, such as 90s or 5m, of at most 24h"
		var err error
		config.Delay, err = time.ParseDuration(strings.ToLower(strings.Join(strings.Fields(delay.readString(expected)), "")))
		if err != nil || config.Delay < 0 || config.Delay > 24*time.Hour {
			delay.recordError("must be %s", expected)
		}
	}
	return config
}

// readEventKind accepts a kind as the graph spells it, or as a webhook's body does.
func readEventKind(n node) graph.EventKind {
	expected := fmt.Sprint("one of ", graph.AllEventKind)
	kind := graph.EventKind(strings.ToUpper(strings.ReplaceAll(n.readString(expected), ".", "_")))
	if !kind.IsValid() {
		n.recordError("must be %s", expected)
	}
	return kind
}

func parseWebhookURL(source node, text string) string {
	address, err := url.Parse(text)
	if err != nil || address.Scheme != "https" && address.Scheme != "http" || address.Hostname() == "" || strings.ContainsFunc(text, unicode.IsSpace) {
		source.recordError("must refer to one https:// or http:// URL, with no spaces or quotes")
		return ""
	}
	return text
}

func parseWebhookSecret(source node, text string) string {
	if !webhook.IsValidSecret(text) {
		source.recordError(`must refer to whsec_ and at least 24 bytes in base64; generate one with: echo "whsec_$(openssl rand -base64 32)"`)
		return ""
	}
	return text
}
