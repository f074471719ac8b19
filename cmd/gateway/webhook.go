package main

import (
	"context"
	"fmt"
	"net/http"
	"os"
	"slices"
	"time"

	"switchboard/history/webhook"
	"switchboard/server/clients"
)

type webhookCommand struct {
	Test webhookTestCommand `cmd:"" help:"Send a sample event to a webhook, and print the result."`
}

type webhookTestCommand struct {
	Name    string `arg:"" help:"Name of the webhook."`
	Clients string `required:"" placeholder:"FILE" help:"Clients file that has the webhook."`
	Account string `env:"-" placeholder:"NAME" help:"Account of the webhook, if several have one of that name."`
}

func (c *webhookTestCommand) Run(ctx context.Context) error {
	// The manifests' documents are not checked, since they depend on the limits of serve.
	directory := clients.New(c.Clients, func(string) error { return nil })
	if err := directory.Load(os.ReadFile); err != nil {
		return fmt.Errorf("--clients: %w", err)
	}
	accounts, _ := directory.Accounts()
	configs, descriptions := listWebhooks(accounts), []string{}
	for _, config := range configs {
		descriptions = append(descriptions, describeWebhook(&config))
	}
	configs = slices.DeleteFunc(configs, func(config webhook.Config) bool {
		return config.Name != c.Name || c.Account != "" && config.Account != c.Account
	})
	switch {
	case len(configs) == 0: // The error does not quote Name, which may be a URL.
		return fmt.Errorf("no webhook matches; the clients file has %q", descriptions)
	case len(configs) > 1:
		return fmt.Errorf("%d accounts have a webhook named %s; add --account", len(configs), c.Name)
	}
	config, startTime := &configs[0], time.Now()
	result := newWebhookSender().SendSample(ctx, config)
	if result.Err != nil {
		return fmt.Errorf("%s: %w", describeWebhook(config), result.Err)
	}
	_, err := fmt.Printf("%s: the receiver returned %d in %d ms\n", describeWebhook(config), result.Status, time.Since(startTime).Milliseconds())
	return err
}

func describeWebhook(config *webhook.Config) string {
	return config.Name + " of account " + config.Account
}

func listWebhooks(accounts []clients.Account) (configs []webhook.Config) {
	for _, account := range accounts {
		configs = append(configs, account.Webhooks...)
	}
	return configs
}

func newWebhookSender() *webhook.Sender {
	transport := http.DefaultTransport.(*http.Transport).Clone()
	transport.MaxIdleConnsPerHost, transport.MaxResponseHeaderBytes = 16, 64<<10
	// Over HTTP/2, a timeout leaves the connection in the pool, so a dead one must be detected.
	transport.HTTP2 = &http.HTTP2Config{SendPingTimeout: 15 * time.Second}
	return webhook.NewSender(transport)
}
