package server

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"testing"

	"switchboard/engine"
	"switchboard/internal/testutil/resolvertest"
	"switchboard/resolvers"
	"switchboard/server/pipeline"
	"switchboard/telemetry"
	"switchboard/upstream/simulator"
)

func newTestOptions(root *resolvers.Root, metrics *telemetry.Metrics) Options {
	return Options{
		Resolvers: root, Metrics: metrics, Log: telemetry.NewLog(io.Discard, slog.LevelInfo), OperationCacheSize: 1 << 24, EncodingCacheSize: 1 << 24,
		Limits: pipeline.Limits{
			Body: 1 << 20, Reads: resolvertest.HighLimits,
			Engine: engine.Limits{Tokens: 1 << 16, Depth: 20, Aliases: 1 << 16, Selections: 1 << 16, Fields: 1 << 30, Bytes: 1 << 30},
		},
	}
}

// BenchmarkWarm profiles warm requests without a network. bench/compare measures the published figures.
func BenchmarkWarm(b *testing.B) {
	for _, c := range []struct {
		query             string
		services, callers int
		isCached          bool
	}{
		{"status", 40, 20, true}, {"status", 40, 20, false}, {"matrix", 40, 20, false},
		{"dashboard", 40, 20, false}, {"dashboard", 600, 1, false}, {"dashboard", 6000, 1, false},
	} {
		b.Run(fmt.Sprint(c.query, "/", c.services, "/cached=", c.isCached), func(b *testing.B) {
			query, err := os.ReadFile("../bench/queries/" + c.query + ".graphql")
			if err != nil {
				b.Fatal(err)
			}
			text, _ := json.Marshal(map[string]string{"query": string(query)})
			config := simulator.DefaultConfig()
			config.Services = c.services
			options := newTestOptions(resolvertest.New(b, simulator.New(config)))
			if c.isCached {
				options.ResponseCacheSize = 1 << 24
			}
			s, body := New(options), bytes.NewReader(text)
			var requests []*http.Request
			for i := range c.callers {
				r := httptest.NewRequest(http.MethodPost, "/graphql", body)
				r.Header = http.Header{"Content-Type": {jsonType}, "Authorization": {fmt.Sprint("Bearer reason_sim_", i)}}
				recorder := httptest.NewRecorder()
				if s.ServeHTTP(recorder, r); bytes.Contains(recorder.Body.Bytes(), []byte(`"errors"`)) {
					b.Fatal(recorder.Body)
				}
				requests = append(requests, r)
				body.Reset(text)
				b.SetBytes(int64(recorder.Body.Len()))
			}
			w := discardWriter{}
			for i := 0; b.Loop(); i++ {
				s.ServeHTTP(w, requests[i%len(requests)])
				body.Reset(text)
			}
		})
	}
}

type discardWriter http.Header

func (d discardWriter) Header() http.Header          { return http.Header(d) }
func (discardWriter) WriteHeader(int)                {}
func (discardWriter) Write(body []byte) (int, error) { return len(body), nil }
