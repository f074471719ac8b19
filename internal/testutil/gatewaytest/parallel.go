package gatewaytest

import (
	"flag"
	"runtime"
	"strconv"
)

const minParallelism = 4

// RaiseParallelism raises the default of -parallel; call it from TestMain. Tests of real processes mostly wait, so more
// can run concurrently than there are cores, unless the race detector is enabled.
func RaiseParallelism() {
	if !RaceDetector {
		_ = flag.Set("test.parallel", strconv.Itoa(max(minParallelism, runtime.GOMAXPROCS(0))))
	}
}
