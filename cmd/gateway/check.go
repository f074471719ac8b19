package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/dustin/go-humanize/english"

	"switchboard/internal/provider"
	"switchboard/server/clients"
	"switchboard/server/pipeline"
	"switchboard/telemetry"
	"switchboard/upstream"
)

type checkCommand struct {
	Clients string `placeholder:"FILE" help:"Clients file to check, with its manifests and each account's credentials."`
	backendFlags
	limitFlags `group:"Limits"`
}

var credentialVariables = provider.JoinAlternatives(func(p provider.Descriptor) string { return p.EnvironmentVariable })

func (*checkCommand) Help() string {
	return "Credentials are read from " + credentialVariables + ", and from the accounts in --clients. A provider without one is skipped."
}

func (c *checkCommand) Run(ctx context.Context) error {
	slog.SetDefault(slog.New(slog.DiscardHandler)) // The report includes every error.
	metrics := telemetry.NewMetrics()
	apis, err := c.connectProviders("", upstream.Options{Metrics: metrics, NoRetry: true})
	if err != nil {
		return err
	}

	report := &report{}
	if err := c.checkRedis(report, metrics); err != nil {
		return err
	}
	accounts, hasCredential := c.checkClients(report), c.Clients != ""
	for i, api := range apis {
		descriptor := provider.All[i].Provider
		variable := os.Getenv(descriptor.EnvironmentVariable)
		variableCredential, _ := pipeline.ParseBearerToken(variable)
		hasCredential = hasCredential || variableCredential != ""
		// With --clients, the variable is checked only if it is set and differs from every account's credential.
		skipVariable := c.Clients != "" && variable == ""
		for _, account := range accounts {
			if accountCredential := account.Credentials[i]; accountCredential != "" {
				check := newCredentialCheck(report, descriptor, account.Name+": "+descriptor.Name, "accounts."+account.Name+"."+descriptor.ID(), accountCredential)
				api.Check(ctx, check.runCall)
				skipVariable = skipVariable || accountCredential == variableCredential
			}
		}
		if !skipVariable {
			api.Check(ctx, newVariableCheck(report, descriptor).runCall)
		}
	}
	if ctx.Err() != nil {
		return errors.New("interrupted")
	}
	if err := report.printTable(os.Stdout); err != nil {
		return err
	}
	if !hasCredential {
		return errors.New("no provider was checked: set " + credentialVariables)
	}
	if failures := len(report.fixes); failures > 0 {
		return fmt.Errorf("%d of the checks failed", failures)
	}
	return nil
}

func (c *checkCommand) checkClients(report *report) []clients.Account {
	const name = "Clients file"
	if c.Clients == "" {
		return nil
	}
	start, directory := time.Now(), clients.New(c.Clients, c.newDocumentCheck())
	if err := directory.Load(os.ReadFile); err != nil {
		report.addFailure(name, "cannot be loaded", err.Error())
		return nil
	}
	accounts, _ := directory.Accounts()
	report.addPass(name, time.Since(start), english.Plural(len(accounts), "account", ""))
	return accounts
}

func (c *checkCommand) checkRedis(report *report, metrics *telemetry.Metrics) error {
	const name = "Redis"
	if c.RedisURL == "" {
		report.addSkip(name, "--redis-url is not set")
		return nil
	}
	redis, err := c.openRedis(metrics)
	if err != nil {
		return err
	}
	defer redis.Close()
	start := time.Now()
	switch err := redis.Check(); {
	case err == nil:
		report.addPass(name, time.Since(start), "allows every command that the gateway uses, and has free memory")
	case errors.Is(err, context.DeadlineExceeded), errors.Is(err, os.ErrDeadlineExceeded):
		report.addFailure(name, fmt.Sprintf("no response within --redis-timeout (%s)", c.RedisTimeout), "Check the address in --redis-url, and use rediss:// for TLS. If the network latency is high, raise --redis-timeout.")
	default:
		report.addFailure(name, err.Error(), "Check the scheme, address and password in --redis-url, and that Redis has free memory and grants this user the ACL in docs/configuration.md.")
	}
	return nil
}

// report is the output of `gateway check`. Fixes are printed below the table, because they are too long for a column.
type report struct {
	rows  strings.Builder
	fixes []string // one for each failure
}

func (r *report) addPass(check string, elapsed time.Duration, detail string) {
	fmt.Fprintf(&r.rows, "%s\tok\t%d ms\t%s\n", check, elapsed.Milliseconds(), detail)
}

func (r *report) addSkip(check, reason string) {
	fmt.Fprintf(&r.rows, "%s\tskipped\t\t%s\n", check, reason)
}

func (r *report) addFailure(check, cause, fix string) {
	fmt.Fprintf(&r.rows, "%s\tFAILED\t\t%s\n", check, cause)
	r.fixes = append(r.fixes, fmt.Sprintf("\n%s: %s\n", check, fix))
}

func (r *report) printTable(w io.Writer) error {
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	fmt.Fprint(table, "CHECK\tRESULT\tTIME\tDETAIL\n", r.rows.String(), strings.Join(r.fixes, ""))
	return table.Flush()
}
