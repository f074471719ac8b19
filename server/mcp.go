package server

import (
	"net/http"
	"net/netip"
	"net/url"
	"strings"

	"go.opentelemetry.io/otel/propagation"

	"switchboard/graph"
	"switchboard/internal/bufferpool"
	"switchboard/server/mcp"
	"switchboard/server/pipeline"
)

var errOriginNotAllowed = graph.Errorf(graph.CodeForbidden, "The request's Origin may not call /mcp. Have the operator add it with --cors-origin.")

// serveMCP applies the checks and limits of /graphql to a message of MCP's Streamable HTTP, and passes it to package mcp.
func (s *Server) serveMCP(w http.ResponseWriter, r *http.Request) {
	caller := mcp.Caller{Transport: s.transports.mcp, Credentials: getCredentials(r.Header), RequestID: assignRequestID(w, r), Carrier: propagation.HeaderCarrier(r.Header)}
	x := &exchange{server: s, w: w, r: r, accept: acceptedFormats{response: jsonType}}
	x.request.Begin(r.Context(), caller.Transport, caller.RequestID, caller.Credentials, caller.Carrier)
	var isLogged bool
	defer func() {
		if isLogged {
			x.request.Discard()
		} else {
			x.end()
		}
	}()
	header := w.Header()
	header["Cache-Control"] = noStore
	if s.isDraining.Load() {
		header.Set("Connection", "close")
	}

	buffer := bufferpool.Get(initialBodyBufferSize)
	defer bufferpool.Put(buffer)
	text, err := x.admitAndReadMessage(caller.Credentials, *buffer)
	if err == nil {
		var requestErr *pipeline.RequestError
		isLogged, requestErr = s.mcp.ServeMessage(w, r, text, &x.request, caller)
		err = toHTTPError(requestErr)
	}
	if err != nil {
		x.request.Log.Status, header["Content-Type"] = err.status, contentTypes[jsonType]
		setRetryAfter(header, err.Errors)
		w.WriteHeader(err.status)
		_, _ = w.Write(mcp.FormatRejection(x.request.Log.RecordRejection(err.RequestError)))
	}
}

func (x *exchange) admitAndReadMessage(credentials pipeline.Credentials, buffer []byte) ([]byte, *httpError) {
	if !x.server.isMCPOriginAllowed(x.r) {
		return nil, &httpError{pipeline.NewRequestError(pipeline.CauseInvalid, errOriginNotAllowed), http.StatusForbidden}
	}
	if status, err := x.server.mcp.Authorize(x.w.Header(), x.r, &x.request, credentials); err != nil {
		return nil, &httpError{pipeline.NewRequestError(pipeline.CauseInvalid, err), status}
	}
	if x.r.Method != http.MethodPost {
		x.w.Header().Set("Allow", http.MethodPost)
		return nil, newHTTPError(http.StatusMethodNotAllowed, "Use POST: /mcp has no sessions, and no stream for GET.")
	}
	return x.readText(buffer)
}

// isMCPOriginAllowed accepts the request's own origin only on loopback. After DNS rebinding, a page's Origin also equals Host.
func (s *Server) isMCPOriginAllowed(r *http.Request) bool {
	header := r.Header.Get("Origin")
	if header == "" || s.cors != nil && s.cors.OriginAllowed(r) {
		return true
	}
	origin, err := url.Parse(header)
	if err != nil || !strings.EqualFold(origin.Host, r.Host) {
		return false
	}
	address, _ := netip.ParseAddr(origin.Hostname())
	return address.IsLoopback() || strings.EqualFold(origin.Hostname(), "localhost")
}
