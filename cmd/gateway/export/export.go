// Package export implements `gateway export`: it pages through one table of a gateway's graph and writes it as CSV or JSON Lines.
//
// A table is a fixed list of columns. A node is one object of a GraphQL response, and becomes one row.
//
// An export is complete or absent: rows go to a temporary file, which is published only after the last page has been checked.
// Events are streamed in the order of their ids, in constant memory. The other tables are sorted in memory.
// The package starts no goroutines and has no locks.
package export

import (
	"bufio"
	"context"
	"errors"
	"io"
	"time"
)

// Fetcher runs queries. *query.Client implements it.
type Fetcher interface {
	// Fetch decodes the response's data into result. It returns an error unless the data is complete and fresh.
	Fetch(ctx context.Context, document string, variables map[string]any, result any) error
}

// costError is an error from Fetch that may be TOO_COSTLY. *query.ResponseError implements it.
type costError interface {
	error
	IsTooCostly() bool
}

// ErrIncomplete is wrapped by the error for data that the gateway returned without errors, but that has a gap.
var ErrIncomplete = errors.New("the data is incomplete")

// Options select what to export, and how.
type Options struct {
	Table  string // connections, settings, health or events
	Format string // csv or jsonl
	Output string // a path, or "" for Stdout
	Stdout io.Writer

	// MaxAge limits the age of plugin settings, or of the last observation of the events. nil is defaultMaxAge.
	MaxAge *time.Duration
	// Since and Until limit the events. Either may be nil.
	Since, Until *time.Time
	// BaselineTimeout limits the wait for an account's first snapshot.
	BaselineTimeout time.Duration
}

// defaultMaxAge is the schema's default, which the gateway accepts under any --settings-max-age.
const defaultMaxAge = 900 * time.Second

// exporter reads one table.
type exporter struct {
	Fetcher
	Options
	maxAge time.Duration
}

// Run writes the table. If it returns an error, options.Output is unchanged.
func Run(ctx context.Context, fetcher Fetcher, options Options) error {
	e := &exporter{fetcher, options, defaultMaxAge}
	if options.MaxAge != nil {
		e.maxAge = *options.MaxAge
	}
	return writeAtomically(options.Output, options.Stdout, func(file io.Writer) error {
		t := tables[options.Table]
		w := &rowWriter{out: bufio.NewWriter(file), columns: t.columns, isCSV: options.Format == "csv"}
		w.writeHeader()
		if t.isOrdered {
			return errors.Join(t.read(e, ctx, w.writeNodes), w.out.Flush())
		}
		var all []node
		if err := t.read(e, ctx, func(nodes []node) error { all = append(all, nodes...); return nil }); err != nil {
			return err
		}
		return errors.Join(w.writeSortedNodes(all), w.out.Flush())
	})
}
