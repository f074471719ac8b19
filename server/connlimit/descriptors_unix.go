//go:build unix

package connlimit

import "syscall"

// maxReservedDescriptors is for the providers, Redis, the admin port and files.
const maxReservedDescriptors = 2048

// FitDescriptorLimit lowers maxConnections to leave maxReservedDescriptors of RLIMIT_NOFILE, or half of a smaller limit.
func FitDescriptorLimit(maxConnections int) int {
	var limit syscall.Rlimit // The Go runtime has raised the soft limit to the hard one.
	if syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit) != nil {
		return maxConnections
	}
	available := limit.Cur - min(limit.Cur/2, maxReservedDescriptors)
	return int(min(uint64(maxConnections), uint64(available))) //nolint:unconvert // Rlimit is signed on FreeBSD.
}
