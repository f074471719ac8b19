package shared

import (
	"io/fs"
	"regexp"
	"strings"
	"testing"
)

func TestProbeRunsEveryCommandOfEveryScript(t *testing.T) {
	readSource := func(path string) string { return string(must(luaFiles.ReadFile(path))) }
	probe, command := readSource("lua/common.lua")+readSource("lua/probe.lua"), regexp.MustCompile(`\(('[A-Z]+')`)
	for _, path := range must(fs.Glob(luaFiles, "lua/*")) {
		for _, match := range command.FindAllStringSubmatch(readSource(path), -1) {
			if !strings.Contains(probe, match[1]) {
				t.Errorf("%s runs %s: add it to probe.lua, and check that the ACL in the manual allows it", path, match[1])
			}
		}
	}
}
