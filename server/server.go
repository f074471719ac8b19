// Package server has the gateway's transports: GraphQL over HTTP, server-sent events, multipart responses and WebSocket.
// It also serves the playground and the health checks, and admits requests to /mcp.
//
// A transport reads credentials and text from its protocol, passes them to a pipeline.Request, and writes the results.
// Admission, caching, execution, and the memory and CPU limits belong to package pipeline.
//
// # Invariants
//
//   - Every pipeline.Request that has begun is ended, and every pipeline.Response is released once.
//   - A write that holds a large response or belongs to a stream has a deadline of Options.Keepalive for each chunk.
//
// # Lock order
//
// socket.mu, socket.writeMu and eventWriter.mu are never held together, or during a call into package pipeline.
package server

import (
	"context"
	"io"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rs/cors"

	"switchboard/engine"
	"switchboard/server/mcp"
	"switchboard/server/pipeline"
	"switchboard/server/playground"
)

// Options configure a Server and its pipeline.
type Options struct {
	pipeline.Options
	Origins []Origin
	// Keepalive is the interval between a stream's pings, and the timeout for a client that stops reading.
	Keepalive time.Duration
	Version   string // reported to MCP clients
}

// Server is the http.Handler for --listen.
type Server struct {
	*pipeline.Pipeline
	keepalive  time.Duration
	transports struct{ post, get, sse, websocket, multipart, mcp *pipeline.Transport }

	routes   *http.ServeMux
	graphql  http.Handler
	mcp      *mcp.Handler
	mcpRoute http.Handler
	cors     *cors.Cors // nil if no other origin is allowed

	sockets    sync.WaitGroup
	isDraining atomic.Bool
}

// New returns a Server with a new pipeline.
func New(options Options) *Server {
	p := pipeline.New(options.Options)
	s := &Server{Pipeline: p, keepalive: options.Keepalive, routes: http.NewServeMux(), cors: newCORS(options.Origins)}
	t := &s.transports
	t.post, t.get = p.NewTransport("post", false), p.NewTransport("get", false)
	t.sse, t.websocket, t.multipart = p.NewTransport("sse", true), p.NewTransport("websocket", true), p.NewTransport("multipart", true)
	t.mcp, s.mcp = p.NewTransport("mcp", false), mcp.NewHandler(p, options.Version, options.Keepalive)
	s.graphql, s.mcpRoute = s.wrapWithCORS(s.serveGraphQL), s.wrapWithCORS(s.serveMCP)
	for _, method := range []string{"GET ", "OPTIONS "} {
		s.routes.HandleFunc(method+mcp.MetadataPath, s.mcp.ServeMetadata)
		s.routes.HandleFunc(method+mcp.MetadataPath+"/", s.mcp.ServeMetadata)
	}

	documents, _ := options.Documents.Current()
	s.routes.Handle("GET /", playground.Handler(playground.Gateway{
		Demo: options.Demo && options.Clients == nil, OnlyDocuments: documents.IsExclusive(), Accepted: options.Clients.Accepted,
	}))
	s.routes.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "ok\n") })
	s.routes.HandleFunc("GET /readyz", s.serveReadiness)
	return s
}

func (s *Server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	switch r.URL.Path {
	case "/graphql", "/graphql/":
		s.graphql.ServeHTTP(w, r)
	case mcp.Path, mcp.Path + "/":
		s.mcpRoute.ServeHTTP(w, r)
	default:
		s.routes.ServeHTTP(w, r)
	}
}

// serveReadiness does not check Redis or the providers, because a replica can serve requests without either.
func (s *Server) serveReadiness(w http.ResponseWriter, _ *http.Request) {
	if s.isDraining.Load() {
		http.Error(w, "shutting down", http.StatusServiceUnavailable)
		return
	}
	_, _ = io.WriteString(w, "ok\n")
}

// Drain makes the readiness check fail, and closes each connection after its next response.
func (s *Server) Drain() { s.isDraining.Store(true) }

// WaitForSockets waits until every WebSocket is closed, or ctx is done. http.Server.Shutdown does not wait for them.
func (s *Server) WaitForSockets(ctx context.Context) {
	ctx, cancel := context.WithCancel(ctx)
	go func() {
		s.sockets.Wait()
		cancel()
	}()
	<-ctx.Done()
}

var noConnectionMemoryErrors = engine.ErrorsOf(pipeline.NewOverloadError(
	"Open requests and streams use all the memory that --max-connections allows. Retry after 1 s, add replicas, or raise --max-connections."))

// NewOverloadedHandler returns the handler of requests for which connlimit has no memory. It rejects all but the health checks.
func (s *Server) NewOverloadedHandler() http.Handler {
	body := pipeline.FormatErrors(noConnectionMemoryErrors)
	routes := http.NewServeMux()
	routes.Handle("/", s.wrapWithCORS(func(w http.ResponseWriter, _ *http.Request) {
		s.Metrics.Overloaded.Inc()
		header := w.Header()
		header["Content-Type"], header["Cache-Control"] = contentTypes[jsonType], noStore
		setRetryAfter(header, noConnectionMemoryErrors)
		w.WriteHeader(http.StatusServiceUnavailable)
		_, _ = w.Write(body)
	}))
	routes.Handle("GET /healthz", s)
	routes.Handle("GET /readyz", s)
	return routes
}
