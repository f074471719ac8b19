//go:build !unix

package connlimit

// FitDescriptorLimit returns maxConnections, since this system has no RLIMIT_NOFILE.
func FitDescriptorLimit(maxConnections int) int { return maxConnections }
