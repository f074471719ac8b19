package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"

	"switchboard/internal/testutil/child"
)

// healthProbeScript prints 0 once it is connected, and the slowest response time in seconds once its input ends.
const healthProbeScript = `
import { get } from "node:http";
import { setTimeout } from "node:timers/promises";
const sendRequest = () => new Promise((resolve) => get(process.argv[1], (response) => response.resume().on("end", resolve)));
let maxSeconds = 0;
await sendRequest();
console.log(0);
for (process.stdin.resume(); !process.stdin.readableEnded; await setTimeout(10)) {
  const start = performance.now();
  await sendRequest();
  maxSeconds = Math.max(maxSeconds, (performance.now() - start) / 1000);
}
console.log(maxSeconds);`

// startHealthProbe requests /healthz every 10 ms until stop is called. It uses a separate process,
// because in this one a response would wait in Go's run queue behind the goroutines that read the load's events.
func (s *server) startHealthProbe(ctx context.Context) (stop func() (maxSeconds float64, err error), err error) {
	command := exec.CommandContext(ctx, "node", "--input-type=module", "--eval", healthProbeScript, s.client.URL+"/healthz")
	command.Stderr, command.SysProcAttr = os.Stderr, child.DieWithParent()
	input, inputErr := command.StdinPipe()
	output, outputErr := command.StdoutPipe()
	if err := errors.Join(inputErr, outputErr, command.Start()); err != nil {
		return nil, err
	}
	_, err = fmt.Fscanln(output, new(float64))
	return func() (maxSeconds float64, err error) {
		closeErr := input.Close()
		_, scanErr := fmt.Fscanln(output, &maxSeconds)
		return maxSeconds, errors.Join(closeErr, scanErr, command.Wait())
	}, err
}
