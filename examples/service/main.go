// Command service lists the connections that need attention or are about to expire.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"text/tabwriter"
	"time"

	"github.com/Khan/genqlient/graphql"
)

//go:generate go tool genqlient

func main() {
	url := flag.String("url", "http://127.0.0.1:8080/graphql", "the gateway's GraphQL endpoint")
	within := flag.Duration("within", 72*time.Hour, "list the connections that expire within this time")
	flag.Parse()

	if err := printReport(context.Background(), newClient(*url), *within); err != nil {
		fmt.Fprintln(os.Stderr, "The list is incomplete:", err)
		os.Exit(1)
	}
}

// printReport prints every connection that it received, even when it returns an error.
func printReport(ctx context.Context, client graphql.Client, within time.Duration) error {
	// A filter's conditions are combined with AND, so OR requires two queries.
	unhealthy, unhealthyErr := listAllPages(ctx, client, ConnectionFilter{
		Statuses: []ConnectionStatus{ConnectionStatusNeedsAttention},
	})
	expiring, expiringErr := listAllPages(ctx, client, ConnectionFilter{
		ExpiresWithinSeconds: new(int(within.Seconds())),
	})

	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "PROBLEM\tPROVIDER\tNAME\tDETAIL")
	printRows(table, "needs attention", unhealthy)
	printRows(table, "expires soon", expiring)
	return errors.Join(unhealthyErr, expiringErr, table.Flush())
}

// listAllPages reads every page. If one provider fails, it returns the other's connections with the error.
func listAllPages(ctx context.Context, client graphql.Client, filter ConnectionFilter) ([]Connection, error) {
	var connections []Connection
	var after *string
	var failure error
	for {
		response, err := ListConnections(ctx, client, filter, after)
		if err != nil {
			failure = err
		}
		page := response.Connections
		if page == nil {
			return connections, failure
		}
		for _, source := range page.Sources {
			if source.State == SourceStateStale {
				fmt.Fprintf(os.Stderr, "Warning: the data from %s is stale.\n", source.Provider)
			}
		}
		connections = append(connections, page.Nodes...)
		if !page.PageInfo.HasNextPage {
			return connections, failure
		}
		after = page.PageInfo.EndCursor
	}
}

func printRows(table *tabwriter.Writer, problem string, connections []Connection) {
	for _, connection := range connections {
		fmt.Fprintf(table, "%s\t%s\t%s\t%s\n", problem, connection.GetProvider(), connection.GetName(), formatDetail(connection))
	}
}

func formatDetail(connection Connection) string {
	switch connection := connection.(type) {
	case *ConnectionServiceConnection:
		return connection.AccountName + ": " + connection.StatusReason
	case *ConnectionTurnZeroConnection:
		if connection.ExpiresAt != nil {
			return connection.ExpiresAt.Format(time.RFC3339)
		}
	}
	return ""
}
