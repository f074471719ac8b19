package simulator

import (
	"bufio"
	"bytes"
	"encoding/json"
	"maps"
	"net/http"
	"strconv"
	"sync"
)

// response is a computed response. Its chunks are shared between calls, and must not be modified.
type response struct {
	status     int
	header     http.Header
	retryAfter string
	chunks     [][]byte
	fault      FaultKind
}

func newJSONResponse[T any](status int, body T) response {
	return response{status: status, chunks: [][]byte{encodeJSON(body)}}
}

type errorBody struct {
	Error         string `json:"error"`
	Message       string `json:"message,omitempty"`
	RequiredScope string `json:"required_scope,omitempty"`
}

func newFailure(status int, code, message string) response {
	return newJSONResponse(status, errorBody{Error: code, Message: message})
}

func encodeJSON[T any](value T) []byte {
	data, err := json.Marshal(value)
	if err != nil {
		panic(err) // Only this package's structs are encoded, and they cannot fail.
	}
	return data
}

var writerPool = sync.Pool{New: func() any { return bufio.NewWriterSize(nil, 64<<10) }}

func (a response) write(w http.ResponseWriter, marker string) {
	w.Header().Set("Content-Type", "application/json")
	if a.retryAfter != "" {
		w.Header().Set("Retry-After", a.retryAfter)
	}
	maps.Copy(w.Header(), a.header)
	switch a.fault {
	case Hang, Reset:
		resetConnection(w)
	case Endless:
		writeForever(w)
	default:
		a.writeChunks(w, marker)
	}
}

func (a response) writeChunks(w http.ResponseWriter, marker string) {
	size := 0
	for _, chunk := range a.chunks {
		size += len(chunk)
	}
	w.Header().Set("Content-Length", strconv.Itoa(size))
	w.WriteHeader(a.status)

	out := writerPool.Get().(*bufio.Writer)
	defer writerPool.Put(out)
	out.Reset(w)
	for _, chunk := range a.chunks {
		for more := true; more; {
			var text []byte
			text, chunk, more = bytes.Cut(chunk, []byte(placeholder))
			if _, err := out.Write(text); err != nil {
				return
			}
			if more {
				_, _ = out.WriteString(marker) // bufio.Writer returns the error again from the next Write.
			}
		}
	}
	out.Flush()
}
