package child

import (
	"fmt"
	"os/exec"
	"strings"
)

// Output runs a command and returns its trimmed standard output. If the command fails, the error contains both of its output streams.
func Output(name string, args ...string) (string, error) {
	var stderr strings.Builder
	cmd := exec.Command(name, args...)
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("%s: %w\n%s%s", name, err, out, &stderr)
	}
	return strings.TrimSpace(string(out)), nil
}
