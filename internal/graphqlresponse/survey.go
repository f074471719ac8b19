package graphqlresponse

import (
	"context"
	"time"

	"switchboard/graph"
	"switchboard/internal/wait"
)

const (
	// PollInterval is the minimum delay before a query is repeated.
	PollInterval = time.Second
	// maxRetries limits the requests, with exponential backoff, after only failed pairs remain.
	maxRetries = 3
)

// CountMissingPairs returns the number of pairs whose settings are not known yet.
func CountMissingPairs(p graph.Progress) int { return p.Pending + p.Failed }

// SumProgress sums the progress of the response's incomplete surveys.
func (r *Response) SumProgress() (sum graph.Progress, isIncomplete bool) {
	for _, e := range r.Errors {
		if e.Extensions.Code == graph.CodeIncomplete {
			sum, isIncomplete = sum.Add(e.Extensions.Progress), true
		}
	}
	return sum, isIncomplete
}

// CompleteSurveys calls repeat until the surveys of last are complete, have made no progress for idleTimeout, or ctx is
// done. It returns the last response. It calls onProgress before each wait, with a Total that never decreases.
//
// Only a new minimum of missing pairs counts as progress, so pairs that alternate between failed and pending cannot prevent the timeout.
func CompleteSurveys(ctx context.Context, last *Response, idleTimeout time.Duration, repeat func() (*Response, error), onProgress func(graph.Progress)) *Response {
	state, isIncomplete := last.SumProgress()
	minMissing, progressAt := CountMissingPairs(state), time.Now()
	var total, retryCount int
	var retryAfter time.Duration
	for isIncomplete {
		total = max(total, state.Total) // A completed survey is no longer in the sum.
		state.Total = total
		onProgress(state)
		delay := PollInterval
		if state.Pending == 0 {
			delay <<= retryCount
			retryCount++
		}
		delay = max(delay, retryAfter)
		if retryCount > maxRetries || time.Since(progressAt)+delay > idleTimeout || !wait.Sleep(ctx, delay) {
			break
		}

		next, err := repeat()
		if err != nil {
			continue // The replica may be restarting.
		}
		var isThrottled bool
		if retryAfter, isThrottled = next.GetRetryAfter(); isThrottled {
			continue
		}
		last = next
		if state, isIncomplete = last.SumProgress(); CountMissingPairs(state) < minMissing {
			minMissing, progressAt, retryCount = CountMissingPairs(state), time.Now(), 0
		}
	}
	return last
}
