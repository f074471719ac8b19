package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"switchboard/internal/testutil/gatewaytest"
)

const (
	concurrentOperationCount = 4
	// Operations cycle through operationNameCount names, so that concurrent ones cannot share an execution.
	operationNameCount = 16
)

// recordOverWebSocket is recordRequest over a WebSocket. It returns a query's result or a subscription's first event.
func (s *server) recordOverWebSocket(workload workload, caller string) (response, error) {
	ctx, cancel := context.WithTimeout(context.Background(), gatewaytest.Timeout)
	defer cancel()
	next, err := subscribeOverWebSocket(ctx, s, workload(caller))
	if err != nil {
		return response{}, err
	}
	body, err := next()
	return response{body: body}, err
}

// generateWebSocketLoad repeats request on one WebSocket, concurrentOperationCount at a time, and completes each
// subscription after its first event. It checks only that each payload has size bytes, because parsing large payloads
// would leave the server idle.
func (s *server) generateWebSocketLoad(request gatewaytest.Request, duration time.Duration, size int) (round, error) {
	ctx, cancel := context.WithTimeout(context.Background(), duration+gatewaytest.Timeout)
	defer cancel()
	socket, err := s.dialWebSocket(ctx, request.Credentials)
	if err != nil {
		return round{}, err
	}
	cpuBefore, beforeErr := s.readCPUSeconds()
	start, sent := time.Now(), 0
	for ; err == nil && time.Since(start) < duration; sent += concurrentOperationCount {
		for id := sent; err == nil && id < sent+concurrentOperationCount; id++ {
			named := request
			named.Query = strings.Replace(request.Query, " {", fmt.Sprint(id%operationNameCount, " {"), 1)
			err = socket.Send("subscribe", strconv.Itoa(id), named)
		}
		for i := 0; err == nil && i < concurrentOperationCount; i++ {
			err = waitForPayload(socket, size)
		}
		for id := sent; err == nil && id < sent+concurrentOperationCount && strings.HasPrefix(request.Query, "subscription"); id++ {
			err = socket.Send("complete", strconv.Itoa(id), nil)
		}
	}
	seconds := time.Since(start).Seconds()
	cpuAfter, afterErr := s.readCPUSeconds()
	cancel()
	return round{requestCount: sent, rate: float64(sent) / seconds, cpuUtilization: (cpuAfter - cpuBefore) / seconds}, errors.Join(err, beforeErr, afterErr, s.waitUntilIdle())
}

// waitForPayload reads messages until one has a payload of size bytes. It skips "complete" messages.
func waitForPayload(socket *gatewaytest.Socket, size int) error {
	const maxEnvelope = 64
	for {
		message, err := socket.Next()
		if extra := len(message) - size; err != nil || extra > 0 && extra <= maxEnvelope {
			return err
		}
		var other gatewaytest.SocketMessage
		if json.Unmarshal(message, &other) != nil || other.Type != "complete" {
			return fmt.Errorf("expected a payload of %d bytes, got %d: %.300s", size, len(message), message)
		}
	}
}
