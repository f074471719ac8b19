package telemetry

import (
	"bytes"
	"encoding/json"
	"log/slog"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
	"time"
)

type writerFunc func([]byte) (int, error)

func (f writerFunc) Write(data []byte) (int, error) { return f(data) }

func logRequests(log *Log, count int, requestID string) {
	for range count {
		log.Request(time.Now(), 0, 200, "request_id", requestID)
	}
}

func TestBlockedOutputDropsAndCountsLinesAndLoggingResumes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var output bytes.Buffer
		unblocked := make(chan struct{})
		log := NewLog(writerFunc(func(data []byte) (int, error) {
			<-unblocked
			return output.Write(data)
		}), slog.LevelInfo)
		const lineCount = 10_000
		logRequests(log, lineCount, strings.Repeat("x", 1000))
		log.Flush() // It must time out.
		close(unblocked)
		synctest.Sleep(time.Second)
		logRequests(log, 1, "resumed")
		synctest.Sleep(time.Second)

		var writtenLines, reportedLines uint64
		for line := range bytes.Lines(output.Bytes()) {
			var fields struct {
				Msg       string
				LineCount uint64 `json:"line_count"`
			}
			if err := json.Unmarshal(line, &fields); err != nil {
				t.Fatalf("%v in %s", err, line)
			}
			if reportedLines += fields.LineCount; fields.Msg == "request" {
				writtenLines++
			}
		}
		if dropped := log.droppedLines.Load(); dropped == 0 || dropped != reportedLines || dropped+writtenLines != lineCount+1 {
			t.Errorf("of %d lines, %d were written, %d counted as dropped and %d reported as dropped", lineCount+1, writtenLines, dropped, reportedLines)
		}
		if !strings.HasSuffix(output.String(), `"resumed"}`+"\n") {
			t.Error("the line logged after the output was unblocked is missing")
		}
	})
}

func TestLoggingResumesOnANewLineAfterAPartialWrite(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var output bytes.Buffer
		freeBytes := len("first\nsec")
		log := NewLog(writerFunc(func(data []byte) (int, error) {
			written, _ := output.Write(data[:min(len(data), freeBytes)])
			if freeBytes -= written; written < len(data) {
				return written, syscall.ENOSPC
			}
			return written, nil
		}), slog.LevelError)
		writeBatch := func(lines ...string) {
			for _, line := range lines {
				_, _ = log.Write([]byte(line + "\n"))
			}
			log.Flush()
		}
		writeBatch("first", "second", "third")
		writeBatch("fourth")
		freeBytes = 100
		writeBatch("fifth")
		if actual, dropped := output.String(), log.droppedLines.Load(); actual != "first\nsec\nfifth\n" || dropped != 3 {
			t.Errorf("got %q and %d dropped lines, expected 3", actual, dropped)
		}
	})
}

func TestOutputThatKeepsUpLosesNoLine(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var output bytes.Buffer
		log := NewLog(&output, slog.LevelInfo)
		for range 100 { // 10 MB within one logBatchDelay
			logRequests(log, 100, strings.Repeat("x", 1000))
			synctest.Wait()
		}
		log.Flush()
		if lineCount := bytes.Count(output.Bytes(), []byte("\n")); lineCount != 10_000 {
			t.Errorf("got %d lines, expected 10000", lineCount)
		}
	})
}
