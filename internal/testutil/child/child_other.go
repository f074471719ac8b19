//go:build !linux

package child

import "syscall"

// DieWithParent returns nil, because only Linux has a parent-death signal.
func DieWithParent() *syscall.SysProcAttr { return nil }
