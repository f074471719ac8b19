package child

import (
	"os"
	"os/exec"
	"testing"
)

// IsInstalled reports whether program is on PATH. In CI it fails the test instead of returning false, because a skip would
// hide that the real program was not tested.
func IsInstalled(t testing.TB, program string) bool {
	t.Helper()
	_, err := exec.LookPath(program)
	if err != nil && os.Getenv("CI") == "true" {
		t.Fatalf("CI needs %s: %v", program, err)
	}
	return err == nil
}

// SkipUnlessInstalled returns program, or skips the test if it is not installed.
func SkipUnlessInstalled(t testing.TB, program string) string {
	t.Helper()
	if !IsInstalled(t, program) {
		t.Skipf("needs %s on PATH", program)
	}
	return program
}
