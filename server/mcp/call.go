package mcp

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"switchboard/engine"
	"switchboard/graph"
	"switchboard/internal/bufferpool"
	"switchboard/internal/graphqlresponse"
	"switchboard/internal/wait"
	"switchboard/server/pipeline"
)

const (
	// maxResultBytes is about 15,000 tokens.
	maxResultBytes = 50_000
	// maxLookupBytes limits the responses that a tool reads but does not return.
	maxLookupBytes = 1 << 20
	// No GraphQL request starts later than maxWait after a call began. With the default --timeout, a call then ends within the
	// 60 s after which most clients abandon it.
	maxWait = 40 * time.Second

	staleNote = "STALE: a provider is failing, throttling or slow, so some of this data is older than requested and may be out of date."
)

// call is one call of a tool. One goroutine uses it at a time.
type call struct {
	tool    *tool
	backend backend
	// envelope is the HTTP request that carries the call, or nil on standard input.
	envelope *pipeline.Request
	ctx      context.Context
	// waitCtx ends the waits between queries: with ctx, after maxWait, or when the gateway drains.
	waitCtx context.Context
	// If onProgress is nil, an incomplete survey pauses the call, which continues with resume.
	onProgress func(graph.Progress)
	resume     func() (*result, error)

	requestCount   int
	notes          []string
	nextPageNote   string  // omitted from an error, after which the model must repeat the same page
	dependentsPage *page   // nil unless the tool is dependentsOperation
	buffer         *[]byte // from bufferpool; has the body of the last clean response
}

// result is the outcome of a call.
type result struct {
	notes   string // what the model must know about text; may be empty
	text    []byte
	isError bool
	buffer  *[]byte // nil, or the pooled memory of text
}

// errPaused is the error of a call that has set its field resume.
var errPaused = errors.New("the call needs a stream for its progress")

// run calls c.tool with the JSON object in argumentsText, or continues a paused call. It returns nil if the call pauses.
// It reports every failure as a result, which the model can read, and not as a protocol error.
func (c *call) run(argumentsText []byte) (r *result) {
	var panicErrors []engine.Error
	defer func() {
		if panicErrors != nil {
			r = &result{text: pipeline.FormatErrors(panicErrors), isError: true}
		}
	}()
	defer engine.RecoverInto(c.ctx, &panicErrors) // The SDK runs a handler in a goroutine that does not recover.
	r, err := c.runTool(argumentsText)
	switch {
	case errors.Is(err, errPaused):
		return nil
	case err != nil:
		r = &result{text: []byte("Error: " + err.Error()), isError: true}
		if slices.Contains(c.notes, staleNote) { // A name may be unknown or ambiguous only in stale data. The other notes describe a result.
			r.notes = staleNote
		}
		return r
	}
	if c.nextPageNote != "" && !r.isError {
		c.notes = append(c.notes, c.nextPageNote)
	}
	r.notes, r.buffer = strings.Join(c.notes, "\n"), c.buffer
	return r
}

func (c *call) runTool(argumentsText []byte) (*result, error) {
	if c.resume != nil {
		return c.resume()
	}
	var values arguments
	var err, slotErr error
	if parse := func() { values, err = c.tool.parseArguments(argumentsText) }; len(argumentsText) > maxSmallMessageBytes {
		slotErr = c.runWithCPUSlot(parse)
	} else {
		parse()
	}
	if err = cmp.Or(slotErr, err); err != nil {
		return nil, err
	}
	return c.tool.run(c, values)
}

// runWithCPUSlot calls work, which must not block. Standard input has one client, so it needs no slot.
func (c *call) runWithCPUSlot(work func()) error {
	if c.envelope == nil {
		work()
	} else if err := c.envelope.RunWithCPUSlot(work); err != nil {
		return fmt.Errorf("%s: %s", err.Errors[0].Extensions.Code, err.Errors[0].Message)
	}
	return nil
}

func (c *call) addNote(format string, args ...any) {
	if note := fmt.Sprintf(format, args...); !slices.Contains(c.notes, note) {
		c.notes = append(c.notes, note)
	}
}

func (c *call) checkSize(text []byte, maxBytes int) error {
	if len(text) > maxBytes {
		return sizeError{len(text), maxBytes, c.tool.sizeAdvice}
	}
	return nil
}

type sizeError struct {
	size, maxBytes int
	advice         string
}

func (e sizeError) Error() string {
	return fmt.Sprintf("the result has %d bytes, and the limit is %d. %s", e.size, e.maxBytes, e.advice)
}

var errLookupTimeout = fmt.Errorf("the lookups exceeded the call's timeout of %v; pass fewer names, or repeat the call", maxWait)

// sendRequest runs a GraphQL request. If an earlier request of the call has used up the client's rate, it waits and sends
// it again. Otherwise a client with a rate of 1 could never pass a name.
func (c *call) sendRequest(request []byte, maxBytes int) (*graphqlresponse.Response, error) {
	if errors.Is(c.waitCtx.Err(), context.DeadlineExceeded) {
		return nil, errLookupTimeout
	}
	for c.requestCount++; ; {
		var response *graphqlresponse.Response
		err := c.backend(c.ctx, request, func(body []byte, isClean bool) error {
			if err := c.checkSize(body, maxBytes); err != nil {
				return err
			}
			if isClean { // It is not parsed, which would cost more than a cached request.
				c.buffer = bufferpool.Get(len(body))
				response = &graphqlresponse.Response{Body: append(*c.buffer, body...)}
			} else {
				response, _ = graphqlresponse.Parse(bytes.Clone(body))
			}
			return nil
		})
		if err != nil {
			return nil, err
		}
		retryAfter, isThrottled := response.GetRetryAfter()
		if !isThrottled || c.requestCount == 1 || !wait.Sleep(c.waitCtx, max(retryAfter, graphqlresponse.PollInterval)) {
			return response, nil
		}
	}
}

// fieldError is the first error of a response that has `data`.
type fieldError struct{ error }

// fetchData runs the named operation, and decodes its data into target. partialErr is not nil if that data has errors.
func (c *call) fetchData(operationName string, values arguments, target any) (partialErr, err error) {
	response, err := c.sendRequest(getOperations()[operationName].formatRequest(values), maxLookupBytes)
	if err != nil {
		return nil, err
	}
	if len(response.Errors) > 0 {
		firstErr := fmt.Errorf("%s: %s", response.Errors[0].Extensions.Code, response.Errors[0].Message)
		if response.Data.Kind() != '{' {
			return nil, firstErr
		}
		partialErr = fieldError{firstErr}
	}
	if response.Extensions.Stale {
		c.addNote(staleNote)
	}
	envelope := struct {
		Data any `json:"data"`
	}{target}
	return partialErr, json.Unmarshal(response.Body, &envelope, graphqlresponse.LenientSyntax)
}

// runQuery sends request, and repeats it while its surveys are incomplete. The result's text is the last response.
func (c *call) runQuery(request []byte) (*result, error) {
	response, err := c.sendRequest(request, c.getMaxResponseBytes())
	if err != nil {
		return nil, err
	}
	if _, isIncomplete := response.SumProgress(); !isIncomplete {
		return c.newResult(response)
	}
	c.resume = func() (*result, error) { return c.completeSurveys(request, response) }
	if c.onProgress == nil {
		return nil, errPaused
	}
	return c.resume()
}

// getMaxResponseBytes returns the size limit of the response to the tool's query, of which the result may be only a page.
func (c *call) getMaxResponseBytes() int {
	if c.dependentsPage != nil {
		return maxLookupBytes
	}
	return maxResultBytes
}

// newResult adds the notes that response needs, and applies c.dependentsPage.
func (c *call) newResult(response *graphqlresponse.Response) (_ *result, err error) {
	if response.Extensions.Stale {
		c.addNote(staleNote)
	}
	isError := len(response.Errors) > 0 && !hasValue(response.Data)
	progress, isIncomplete := response.SumProgress()
	if isIncomplete {
		c.addNote("INCOMPLETE: of %d pairs of a Reason and a plugin, %d are pending and %d failed, so the lists may lack items. Repeat this call to continue.",
			progress.Total, progress.Pending, progress.Failed)
	}
	index := slices.IndexFunc(response.Errors, func(e graphqlresponse.Error) bool { return e.Extensions.Code != graph.CodeIncomplete })
	if index >= 0 && !isError {
		c.addNote("INCOMPLETE: part of the data is missing because of %s. A null at the path of an element of `errors` means unknown, not absent.",
			response.Errors[index].Extensions.Code)
	}
	text := response.Body
	if c.dependentsPage != nil {
		if text, err = c.selectDependentsPage(*c.dependentsPage, text); err != nil {
			return nil, err
		}
	}
	return &result{text: text, isError: isError}, c.checkSize(text, maxResultBytes)
}

// completeSurveys fails if the response outgrows its size limit as its surveys progress.
func (c *call) completeSurveys(request []byte, response *graphqlresponse.Response) (*result, error) {
	ctx, cancel := context.WithCancelCause(c.waitCtx)
	defer cancel(nil)
	response = graphqlresponse.CompleteSurveys(ctx, response, maxWait, func() (*graphqlresponse.Response, error) {
		next, err := c.sendRequest(request, c.getMaxResponseBytes())
		if _, isTooLarge := errors.AsType[sizeError](err); isTooLarge {
			cancel(err)
		}
		return next, err
	}, c.onProgress)
	if err, isTooLarge := errors.AsType[sizeError](context.Cause(ctx)); isTooLarge {
		return nil, err
	}
	return c.newResult(response)
}

// hasValue reports whether data has anything but nulls, and objects and non-empty lists of nulls.
func hasValue(data jsontext.Value) bool {
	decoder := jsontext.NewDecoder(bytes.NewReader(data), graphqlresponse.LenientSyntax)
	for {
		token, err := decoder.ReadToken()
		if err != nil {
			return false
		}
		containerKind, length := decoder.StackIndex(decoder.StackDepth())
		isName := containerKind == '{' && length%2 == 1
		kind := token.Kind()
		isScalar := !isName && !strings.ContainsRune("n{}[]", rune(kind))
		if isScalar || kind == '[' && decoder.PeekKind() == ']' {
			return true
		}
	}
}
