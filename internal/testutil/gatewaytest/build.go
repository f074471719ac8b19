package gatewaytest

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"switchboard/internal/testutil/child"
)

const mainPackage = "switchboard/cmd/gateway"

// Build compiles the gateway into directory and returns its path. It enables the race detector if this program has it.
func Build(directory string) (string, error) {
	binary := filepath.Join(directory, "gateway")
	_, err := child.Output("go", "build", "-buildvcs=false", fmt.Sprint("-race=", RaceDetector), "-o", binary, mainPackage)
	return binary, err
}

// openSourceFiles opens every file and directory that the gateway is built from. go test records the files that a test
// opens, and would otherwise report a cached result after the gateway has changed.
func openSourceFiles() error {
	const format = `{{if and .Module .Module.Main}}{{.Module.GoMod}}
{{.Dir}}
{{range .EmbedFiles}}{{$.Dir}}/{{.}}
{{end}}{{end}}`
	listing, err := child.Output("go", "list", "-deps", "-buildvcs=false", "-f", format, mainPackage)
	if err != nil {
		return err
	}
	for _, path := range strings.FieldsFunc(listing, func(r rune) bool { return r == '\n' }) {
		file, err := os.Open(path)
		if err != nil {
			return err
		}
		file.Close()
	}
	return nil
}
