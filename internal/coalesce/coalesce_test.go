package coalesce

import (
	"bufio"
	"bytes"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"testing"
	"time"
)

func TestEveryResponseArrivesComplete(t *testing.T) {
	content := make([]byte, 1<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(content)
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		size, _ := strconv.Atoi(r.FormValue("size"))
		padding, _ := strconv.Atoi(r.FormValue("padding"))
		w.Header().Set("Content-Length", r.FormValue("size"))
		w.Header().Set("Padding", strings.Repeat("x", padding))
		if n, err := Write(r.Context(), w, content[:size]); n != size || err != nil {
			t.Errorf("wrote %d of %d bytes: %v", n, size, err)
		}
	}))
	server.Listener, server.Config.ConnContext = Listener{server.Listener.(*net.TCPListener)}, ConnContext
	server.Start()
	defer server.Close()
	client := server.Client()
	client.Timeout = time.Minute

	rng := rand.New(rand.NewPCG(1, 2))
	for range 500 {
		size := []int{httpBufferSize - 2 + rng.IntN(5), rng.IntN(4 * httpBufferSize), rng.IntN(len(content))}[rng.IntN(3)]
		padding := []int{0, 0, rng.IntN(3 * httpBufferSize)}[rng.IntN(3)]
		method, expected := http.MethodGet, content[:size]
		if rng.IntN(4) == 0 {
			method, expected = http.MethodHead, nil
		}
		request, _ := http.NewRequestWithContext(t.Context(), method, server.URL+"?size="+strconv.Itoa(size)+"&padding="+strconv.Itoa(padding), nil)
		response, err := client.Do(request)
		if err != nil {
			t.Fatalf("%s of %d bytes with %d of header padding: %v", method, size, padding, err)
		}
		got, err := io.ReadAll(response.Body)
		if response.Body.Close(); err != nil || !bytes.Equal(got, expected) {
			t.Fatalf("%s of %d bytes with %d of header padding returned %d bytes: %v", method, size, padding, len(got), err)
		}
	}
}

func TestDisconnectionCancelsARequestAfterOneThatYielded(t *testing.T) {
	canceled := make(chan struct{})
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/yield" {
			Yield(r.Context())
			return
		}
		<-r.Context().Done()
		close(canceled)
	}))
	server.Listener, server.Config.ConnContext = Listener{server.Listener.(*net.TCPListener)}, ConnContext
	server.Start()
	defer server.Close()
	client, err := net.Dial("tcp", server.Listener.Addr().String())
	if err != nil {
		t.Fatal(err)
	}
	defer client.Close()
	reader := bufio.NewReader(client)
	for range 10 {
		_, _ = io.WriteString(client, "GET /yield HTTP/1.1\r\nHost: localhost\r\n\r\n")
		response, err := http.ReadResponse(reader, nil)
		if err != nil {
			t.Fatal(err)
		}
		response.Body.Close()
	}
	_, _ = io.WriteString(client, "GET /wait HTTP/1.1\r\nHost: localhost\r\n\r\n")
	client.Close()
	<-canceled
}
