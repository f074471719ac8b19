//go:build !race

package gatewaytest

// RaceDetector reports whether this program was built with -race.
const RaceDetector = false
