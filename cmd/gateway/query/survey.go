package query

import (
	"context"
	"fmt"
	"strings"
	"time"

	"switchboard/graph"
	"switchboard/internal/graphqlresponse"
)

const (
	barWidth  = 30
	clearLine = "\r\x1b[K"
)

// completeSurveys repeats o while its surveys make progress, with a progress bar, and returns the last response.
func (c *Client) completeSurveys(ctx context.Context, o *Operation, last *graphqlresponse.Response) *graphqlresponse.Response {
	if _, isIncomplete := last.SumProgress(); !isIncomplete {
		return last
	}
	defer fmt.Fprint(c.Progress, clearLine)
	return graphqlresponse.CompleteSurveys(ctx, last, c.IdleTimeout,
		func() (*graphqlresponse.Response, error) { return c.sendOperation(ctx, o) },
		func(p graph.Progress) { fmt.Fprint(c.Progress, clearLine, formatProgressBar(p)) })
}

func formatProgressBar(p graph.Progress) string {
	done := min(max(p.Total-graphqlresponse.CountMissingPairs(p), 0), p.Total)
	filled := max(0, barWidth*done/max(p.Total, 1))
	text := fmt.Sprintf("[%-*s] %d of %d pairs", barWidth, strings.Repeat("#", filled), done, p.Total)
	if p.Failed > 0 {
		text += fmt.Sprintf(", %d failed", p.Failed)
	}
	if p.SecondsLeft > 0 {
		text += fmt.Sprint(", ", time.Duration(p.SecondsLeft)*time.Second, " left")
	}
	return text
}
