//go:build !linux

package databasetest

import "os/exec"

// dropRoot does nothing: tests run as root only in Linux containers.
func dropRoot(*exec.Cmd) error { return nil }
