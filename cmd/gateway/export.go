package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"switchboard/cmd/gateway/export"
	"switchboard/cmd/gateway/query"
	"switchboard/graph"
)

type exportCommand struct {
	Table  string     `arg:"" enum:"connections,settings,health,events" help:"What to export: connections, settings, health or events."`
	Format *string    `env:"-" enum:"csv,jsonl" placeholder:"csv|jsonl" help:"The default is jsonl if --output ends in .jsonl, and otherwise csv."`
	Output *string    `short:"o" env:"-" placeholder:"FILE" help:"File to replace once the export is complete. Without it, standard output is used."`
	MaxAge *maxAge    `env:"-" placeholder:"15m" help:"Maximum age of plugin settings or, for events, of the providers' last observation."`
	Since  *timeBound `env:"-" placeholder:"TIME" help:"Only events observed at this time or later: RFC 3339, or a date for midnight in UTC."`
	Until  *timeBound `env:"-" placeholder:"TIME" help:"Only events observed before this time."`

	clientFlags
}

func (*exportCommand) Help() string {
	return clientHelp + "\n\nThe exit status is 0 for a complete export, 1 if the data has errors or is incomplete or stale, and 2 for any other failure. Only a complete export is written."
}

// maxAge is a duration, or a number of seconds as in the graph's `maxAge`.
type maxAge time.Duration

func (a *maxAge) UnmarshalText(text []byte) error {
	value := strings.TrimSpace(string(text))
	if _, err := strconv.Atoi(value); err == nil {
		value += "s"
	}
	duration, err := time.ParseDuration(value)
	if err != nil || duration < 0 || duration > maxDuration {
		return fmt.Errorf("expected a duration from 0 to a year, such as 15m or 900, but got %q", text)
	}
	*a = maxAge(duration)
	return nil
}

// timeBound is a time in any form that the graph's DateTime accepts.
type timeBound time.Time

func (b *timeBound) UnmarshalText(text []byte) error {
	var input graph.DateTime
	if err := input.UnmarshalGQLContext(context.Background(), string(text)); err != nil {
		return err
	}
	parsed, err := input.Time()
	*b = timeBound(parsed)
	return err
}

func (c *exportCommand) Run(ctx context.Context, tasks *taskGroup) error {
	options := export.Options{
		Table: c.Table, Format: "csv", Stdout: os.Stdout, BaselineTimeout: c.Wait,
		MaxAge: (*time.Duration)(c.MaxAge), Since: (*time.Time)(c.Since), Until: (*time.Time)(c.Until),
	}
	switch {
	case c.Table != "events" && (c.Since != nil || c.Until != nil):
		return errors.New("--since and --until apply only to events")
	case c.Since != nil && c.Until != nil && !options.Since.Before(*options.Until):
		return errors.New("--since must be earlier than --until, which is exclusive")
	case c.Output != nil && *c.Output == "":
		return errors.New("--output is empty; omit it to write to standard output")
	case c.Output != nil && *c.Output != "-":
		options.Output = *c.Output
	}
	if c.Format != nil {
		options.Format = *c.Format
	} else if strings.EqualFold(filepath.Ext(options.Output), ".jsonl") {
		options.Format = "jsonl"
	}
	return c.runWithClient(ctx, tasks, func(client *query.Client) error {
		if err := export.Run(ctx, client, options); err != nil {
			return fmt.Errorf("cannot export the %s: %w", c.Table, err)
		}
		return nil
	})
}
