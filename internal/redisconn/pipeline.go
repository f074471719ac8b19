package redisconn

import (
	"context"
	"runtime"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"
)

const (
	// These limits keep a batch's duration well below maxBatchTime.
	maxBatchCommands = 2048
	maxBatchBytes    = 4 << 20
	// maxBatchTime is how long a batch may exceed its timeout while the server is sending bytes.
	maxBatchTime     = 5 * time.Second
	timeoutStepCount = 6
)

// pipeline sends one node's commands in batches, one batch at a time: whatever is queued during one round trip goes
// in the next. So a thousand commands take two round trips, and none of them waits for a pooled connection.
type pipeline struct {
	node    *node
	driver  *driver
	stats   *connectionStats
	timeout time.Duration // without bytes from the server, not for a whole batch

	mu      sync.Mutex
	queue   []pendingCommand
	sending bool
}

type pendingCommand struct {
	*Command
	done chan struct{}
}

// runCommand returns when command has succeeded or failed. Time in the queue does not count toward the timeout.
func (p *pipeline) runCommand(command *Command) {
	done := make(chan struct{})
	p.mu.Lock()
	p.queue = append(p.queue, pendingCommand{command, done})
	if !p.sending {
		p.sending = true
		go p.drainQueue()
	}
	p.mu.Unlock()
	<-done
}

func (p *pipeline) drainQueue() {
	for batch := p.dequeueBatch(); len(batch) > 0; batch = p.dequeueBatch() {
		commands := make([]*Command, 0, len(batch))
		for _, pending := range batch {
			if p.node.isAvailable(pending.Keys[0]) {
				commands = append(commands, pending.Command)
			} else {
				pending.err = errBreakerOpen
			}
		}
		if len(commands) > 0 {
			p.sendBatch(commands, p.timeout)
			p.node.recordFailures(commands)
		}
		for _, pending := range batch {
			close(pending.done)
		}
	}
}

func (p *pipeline) dequeueBatch() []pendingCommand {
	p.mu.Lock()
	defer p.mu.Unlock()
	count := 0
	for byteCount := 0; count < min(len(p.queue), maxBatchCommands) && byteCount < maxBatchBytes; count++ {
		byteCount += p.queue[count].countArgBytes()
	}
	batch := p.queue[:count]
	if p.queue = p.queue[count:]; len(p.queue) == 0 {
		p.queue = nil
	}
	p.sending = count > 0
	return batch
}

// sendBatch bypasses the queue and the breakers. It sets the reply or error of each command.
func (p *pipeline) sendBatch(commands []*Command, timeout time.Duration) {
	ctx, cancel := context.WithTimeout(context.Background(), timeout+maxBatchTime)
	defer cancel()
	sentAt := time.Now()
	// go-redis ignores the deadline while it waits for its own locks during master discovery.
	done := make(chan []*redis.Cmd, 1)
	go func() { done <- p.driver.evalScripts(ctx, commands) }()
	results := p.waitForResults(done, timeout)
	receivedAt := time.Now()

	for i, c := range commands {
		c.SentAt, c.ReceivedAt, c.err = sentAt, receivedAt, context.DeadlineExceeded
		if results != nil {
			c.Reply, c.err = results[i].StringSlice()
		}
	}
}

// waitForResults returns nil after timeout without bytes from the server: a handshake or a large reply may take
// many round trips. It counts that time in steps and yields after each, so that CPU starvation in this process
// is not mistaken for a Redis timeout.
func (p *pipeline) waitForResults(done <-chan []*redis.Cmd, timeout time.Duration) []*redis.Cmd {
	activityCount := p.stats.activityCount.Load()
	for idleStepCount := 0; idleStepCount < timeoutStepCount || len(done) > 0; {
		select {
		case results := <-done:
			return results
		case <-time.After(timeout / timeoutStepCount):
			runtime.Gosched()
		}
		idleStepCount++
		if latest := p.stats.activityCount.Load(); latest != activityCount {
			activityCount, idleStepCount = latest, 0
		}
	}
	return nil
}
