package pipeline

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"strings"
	"sync/atomic"

	"switchboard/cache"
	"switchboard/engine"
	"switchboard/graph"
	"switchboard/internal/memcache"
	"switchboard/server/documents"
)

// digest identifies an Input without parsing it.
type digest struct {
	sum [sha256.Size]byte
	// The caller's stored documents decide what an id means and what may run. So callers whose lists
	// differ share no plan, execution or response.
	documentsFingerprint  uint64
	partFormat            engine.Format // Each format has its own plan.
	isURLEncoded, isBatch bool
}

func newDigest(input Input, list *documents.List) digest {
	if input.batch != nil {
		input.PartFormat = 0
	}
	return digest{sha256.Sum256(input.Text), list.Fingerprint(), input.PartFormat, input.IsURLEncoded, input.batch != nil}
}

// operation is a planned Input. Callers with the same stored documents share it. Only responseSize changes after planning.
type operation struct {
	*engine.Plan
	digest       digest
	documentText string // "" for a batch
	// isUncacheable means that every such request must be planned again, because it registers a
	// persisted query, or because a persisted query that it lacks may be registered later.
	isUncacheable bool
	// responseSize estimates the next response's bytes. It errs high, because a buffer that is too small costs a second write.
	responseSize atomic.Int64
}

func (o *operation) recordResponseSize(size int64) {
	if estimate := o.responseSize.Load(); size > estimate || size < estimate/2 {
		o.responseSize.Store(max(size, estimate-estimate/16))
	}
}

// planner makes operations, and adds their size to task.planBytes.
type planner struct{ *task }

// errPlanNeedsMemory means that the task must reserve task.planBytes. It never reaches a client.
var errPlanNeedsMemory = &RequestError{Cause: CauseOverloaded}

// getOperation returns the cached operation for key, or plans input.
//
// If the plan does not fit in memory, it discards the plan, releases its CPU slot, waits for the memory and plans again.
// Waiting with the slot could deadlock with requests that hold memory for their text and are waiting for a slot.
func (p planner) getOperation(input Input, key digest) (*operation, *RequestError) {
	if o, ok := p.pipeline.operations.GetIfPresent(key); ok {
		return o, nil
	}
	for {
		if o, err := p.planWithSlot(input, key); err != errPlanNeedsMemory {
			return o, err
		}
		if p.reserveMemory(0) != nil {
			return nil, p.newWaitError()
		}
		p.planBytes = 0
	}
}

func (p planner) planWithSlot(input Input, key digest) (*operation, *RequestError) {
	slot, err := p.pipeline.planningSlots.Acquire(p.ctx, p.deadline, p.owner())
	if err != nil {
		return nil, p.newWaitError()
	}
	defer slot.Release()
	return p.planAndCache(input, key)
}

func (p planner) planAndCache(input Input, key digest) (o *operation, err *RequestError) {
	if o, ok := p.pipeline.operations.GetIfPresent(key); ok { // Another request may have planned it during the wait for the slot.
		return o, nil
	}
	if input.batch != nil {
		o, err = p.planBatch(input.batch, key)
	} else {
		o, err = p.planSingle(input, key)
	}
	if err == nil && !o.isUncacheable {
		p.pipeline.operations.Set(key, o)
	}
	return o, err
}

func (p planner) planSingle(input Input, key digest) (*operation, *RequestError) {
	params, err := parseParams(input)
	if err != nil {
		return nil, err
	}
	document, err := p.resolveDocument(params)
	if err != nil {
		return nil, err
	}
	plan, errs := p.pipeline.engine.Plan(p.ctx, document, params.OperationName, params.Variables, key.partFormat)
	if errs != nil {
		return nil, wrapEngineErrors(errs)
	}
	// The task pays for the plan, because the caches may evict it while it is in use.
	if p.planBytes += plan.Size - document.Size; !p.memory.TryGrow(p.planBytes) {
		return nil, errPlanNeedsMemory
	}
	isRegistration := params.Query != nil && params.Extensions.PersistedQuery != nil
	return &operation{Plan: plan, digest: key, documentText: document.Text, isUncacheable: isRegistration}, nil
}

// planBatch combines items into one operation, which is executed, shared and cached like any other.
// An invalid item fails alone. An item that exceeds a limit fails the batch, because the limits apply to the whole request.
func (p planner) planBatch(items []Input, key digest) (*operation, *RequestError) {
	batch, o := p.pipeline.engine.NewBatch(), &operation{digest: key}
	for _, item := range items {
		itemOperation, err := p.planAndCache(item, newDigest(item, p.documents))
		var limitError *graph.Error
		switch {
		case err == nil:
			limitError, o.isUncacheable = batch.Add(itemOperation.Plan), o.isUncacheable || itemOperation.isUncacheable
		case err.Cause >= CauseCanceled || err.Errors[0].Extensions.Code == graph.CodeTooCostly:
			return nil, err
		default:
			limitError, o.isUncacheable = batch.AddErrors(err.Errors), true
		}
		if limitError != nil {
			return nil, NewRequestError(CauseInvalid, limitError)
		}
	}
	o.Plan = batch.Plan()
	return o, nil
}

var errNotAllowed = graph.Errorf(graph.CodeOperationNotAllowed,
	"The operation is not among the stored documents that you may run. Send one of those, or have the operator add this one to the manifest.")

// resolveDocument returns the document that params contains or names. Every document passes through it, so it enforces
// the caller's list of stored documents. If params has both text and an id, the text takes precedence.
func (p planner) resolveDocument(params *params) (*engine.Document, *RequestError) {
	ref, id := params.Extensions.PersistedQuery, cmp.Or(params.DocumentID, params.RelayID)
	if ref != nil {
		id = cmp.Or(id, ref.Hash)
	}
	var text string
	var found bool
	switch {
	case params.Query != nil && (ref == nil || p.documents.IsExclusive()):
		text, found = p.documents.LookupText(*params.Query)
	case params.Query != nil: // The request registers a persisted query.
	case id == "" && ref == nil:
		return nil, NewMalformedError("The request has no `query`.")
	default:
		text, found = p.documents.LookupID(id)
	}

	switch {
	case found:
		return p.parseDocument(text)
	case p.documents.IsExclusive():
		return nil, p.newDocumentError(errNotAllowed)
	case ref != nil:
		return p.resolvePersistedQuery(ref, params.Query)
	}
	return nil, p.newDocumentError(graph.Errorf(graph.CodePersistedQueryNotFound,
		"No stored document has the id %.80q. Have the operator add its manifest with --documents.", id))
}

func (p planner) parseDocument(text string) (*engine.Document, *RequestError) {
	if document, ok := p.pipeline.parsedDocuments.GetIfPresent(text); ok {
		return document, nil
	}
	text = strings.Clone(text) // It may be a substring of a larger request.
	document, errs := p.pipeline.engine.Parse(p.ctx, text)
	if errs == nil {
		p.pipeline.parsedDocuments.Set(text, document)
		p.planBytes += document.Size
	}
	return document, wrapEngineErrors(errs)
}

// resolvePersistedQuery looks up ref.Hash if query is nil. Otherwise it registers query, provided that it is valid.
func (p planner) resolvePersistedQuery(ref *persistedRef, query *string) (*engine.Document, *RequestError) {
	store, hash := p.pipeline.persistedQueries, strings.ToLower(ref.Hash)
	if ref.Version != 1 || len(hash) != 2*sha256.Size {
		return nil, NewMalformedError("`persistedQuery` needs `version` 1, and the query's SHA-256 in hex as `sha256Hash`.")
	}
	if query == nil {
		text, ok := store.get(hash)
		if !ok { // Clients match this exact message.
			return nil, NewRequestError(CausePersistedQueryMiss, graph.Errorf(graph.CodePersistedQueryNotFound, "PersistedQueryNotFound"))
		}
		return p.parseDocument(text)
	}

	if sum := sha256.Sum256([]byte(*query)); hex.EncodeToString(sum[:]) != hash {
		return nil, NewMalformedError("`sha256Hash` is not the SHA-256 of `query`.")
	}
	document, err := p.parseDocument(*query)
	if err == nil && len(*query) <= maxPersistedLength {
		store.local.Set(hash, strings.Clone(*query))
		store.shared.Put(hash, *query)
	}
	return document, err
}

// Any caller may register a persisted query, so these limits bound their total size in Redis.
const (
	maxPersistedLength = 32 << 10
	maxPersistedCount  = 1000
)

// persistedRef is the request extension of automatic persisted queries.
type persistedRef struct {
	Version int    `json:"version"`
	Hash    string `json:"sha256Hash"`
}

// persistedQueries maps a SHA-256 in hex to its query, in memory and in Redis.
type persistedQueries struct {
	local  *memcache.Cache[string, string]
	shared cache.SharedMap
}

func newPersistedQueries(maxBytes uint64, redis *cache.Redis) persistedQueries {
	return persistedQueries{
		local:  memcache.New(memcache.Options[string, string]{MaxBytes: maxBytes, Weigh: func(_, query string) int { return 250 + len(query) }}),
		shared: cache.SharedMap{Redis: redis, Name: "persisted", Capacity: maxPersistedCount},
	}
}

func (p persistedQueries) get(hash string) (query string, ok bool) {
	if query, ok = p.local.GetIfPresent(hash); ok {
		return query, true
	}
	if query, ok = p.shared.Get(hash); ok {
		p.local.Set(hash, query)
	}
	return query, ok
}
