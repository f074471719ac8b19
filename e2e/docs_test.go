package e2e

import (
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"switchboard/internal/testutil/gatewaytest"
)

func findInManual(t *testing.T, page, pattern string) (found []string) {
	t.Helper()
	text, err := os.ReadFile("../docs/" + page)
	if err != nil {
		t.Fatal(err)
	}
	for _, match := range regexp.MustCompile(pattern).FindAllStringSubmatch(string(text), -1) {
		found = append(found, match[1])
	}
	if len(found) == 0 {
		t.Fatalf("%s has nothing like %s", page, pattern)
	}
	return found
}

func TestManualsOperationsRun(t *testing.T) {
	t.Parallel()
	gateway, _ := startSimulated(t)
	for _, operation := range findInManual(t, "graph.md", "(?s)```graphql\r?\n(.*?)```") {
		request := gatewaytest.Request{Query: operation, Credentials: supportTeam}
		if !strings.HasPrefix(operation, "subscription") {
			gateway.Send(t, request).RequireOK(t)
		} else if event := subscribeOverSSE(t, gateway, request).expect(t, "next"); len(event.Errors) > 0 && !slices.Equal(event.Codes(), []string{"INCOMPLETE"}) {
			t.Errorf("%s\ngave %s", operation, event.Body)
		}
	}
}

func TestManualListsEveryFlag(t *testing.T) {
	t.Parallel()
	documented := map[string]bool{"--help": true, "--version": true}
	for _, flag := range findInManual(t, "configuration.md", "(?m)^\\| `(--[a-z-]+)`") {
		documented[flag] = true
	}
	offered := map[string]bool{}
	for _, match := range regexp.MustCompile(`(?m)^ {2,6}(?:-h, )?(--[a-z-]+)`).FindAllStringSubmatch(gatewaytest.Run(t, nil, "serve", "--help").Stdout, -1) {
		offered[match[1]] = true
	}
	assertEqual(t, "documented flags", documented, offered)
}
