//go:build race

package gatewaytest

// RaceDetector reports that the tests run under it.
const RaceDetector = true
