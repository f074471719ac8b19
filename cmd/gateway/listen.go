package main

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"strings"
	"time"

	"switchboard/internal/coalesce"
	"switchboard/server/connlimit"
)

// httpServer is an HTTP server with its open listener.
type httpServer struct {
	*http.Server
	url      string
	listener net.Listener
}

// listenOptions are all optional.
type listenOptions struct {
	writeTimeout time.Duration
	tlsConfig    *tls.Config // for HTTPS and HTTP/2
	// An HTTP/2 connection that accepts no data for stallTimeout is closed. A handler's write deadline is not enough:
	// it resets the stream with a frame that is queued behind the stalled frames.
	stallTimeout time.Duration
	limiter      *connlimit.Limiter
	overloaded   http.Handler // handles the requests that limiter rejects
}

// listen opens address, and starts a task that serves handler on it. Errors name flag.
func (g *taskGroup) listen(flag, address string, handler http.Handler, options listenOptions) (*httpServer, error) {
	address = strings.TrimSpace(address)
	if _, _, err := net.SplitHostPort(address); err != nil { // To net.Listen, an empty address means every interface.
		return nil, fmt.Errorf("%s: expected an address such as 127.0.0.1:8080, but got %q", flag, address)
	}
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", flag, err)
	}
	s := &httpServer{
		url:      "http://" + listener.Addr().String(),
		listener: listener,
		Server: &http.Server{
			Handler:      handler,
			ConnContext:  coalesce.ConnContext,
			ReadTimeout:  30 * time.Second,
			WriteTimeout: options.writeTimeout,
			TLSConfig:    options.tlsConfig,
			HTTP2:        &http.HTTP2Config{WriteByteTimeout: options.stallTimeout},
			// This exceeds the idle timeouts of load balancers, so that they never reuse a connection that is being closed.
			IdleTimeout: 11 * time.Minute,
			ErrorLog:    slog.NewLogLogger(slog.Default().Handler(), slog.LevelWarn),
		},
	}
	if options.tlsConfig == nil {
		s.listener = coalesce.Listener{TCPListener: listener.(*net.TCPListener)}
	} else {
		s.url = "https://" + listener.Addr().String()
	}
	if options.limiter != nil {
		s.listener = options.limiter.Install(s.Server, s.listener, options.overloaded)
	}
	g.startTask(s.Run)
	return s, nil
}

// Run accepts connections until ctx is canceled, or stopAccepting or Shutdown is called.
func (s *httpServer) Run(ctx context.Context) (err error) {
	context.AfterFunc(ctx, s.stopAccepting)
	if s.TLSConfig == nil {
		err = s.Serve(s.listener)
	} else {
		err = s.ServeTLS(s.listener, "", "")
	}
	if errors.Is(err, net.ErrClosed) || errors.Is(err, http.ErrServerClosed) {
		return nil
	}
	return err
}

// stopAccepting closes only the listener. Shutdown would also close idle connections, and drop a request that is arriving on one.
func (s *httpServer) stopAccepting() { _ = s.listener.Close() }
