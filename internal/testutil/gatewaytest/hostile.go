package gatewaytest

import (
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"switchboard/upstream/simulator"
)

// MaxHostileResponseBytes is the maximum size of the response to a HostileInput.
const MaxHostileResponseBytes = 16 << 10

// HostileWorkspace is large enough for the inputs that are aborted during execution to exceed the default response limits.
var HostileWorkspace = simulator.Config{Services: 600, ConnectionsPerService: 3, Reasons: 10}

// HostileInput is a request that would use excessive CPU time or memory on a gateway without limits.
type HostileInput struct {
	Name    string
	Request Request

	isExpected func(*Response) bool
}

// Check returns an error unless r is small and is the response expected for h.
func (h HostileInput) Check(r *Response) error {
	if len(r.Body) > MaxHostileResponseBytes {
		return fmt.Errorf("expected at most %d bytes, got %d: %.300s", MaxHostileResponseBytes, len(r.Body), r)
	}
	if !h.isExpected(r) {
		return fmt.Errorf("unexpected response: %.300s", r)
	}
	return nil
}

func isTooLarge(r *Response) bool { return r.Status == http.StatusRequestEntityTooLarge }

func isTooCostly(r *Response) bool {
	return slices.Equal(r.Codes(), []string{"TOO_COSTLY"}) && len(r.Errors[0].Extensions.Limit) > 0
}

func isAborted(r *Response) bool {
	return isTooCostly(r) && r.Status == http.StatusOK && string(r.Data) == "null"
}

func isBadInput(r *Response) bool { return slices.Equal(r.Codes(), []string{"BAD_USER_INPUT"}) }

func isRejected(r *Response) bool {
	return r.Status < http.StatusInternalServerError && len(r.Errors) > 0 && !slices.Contains(r.Codes(), "")
}

func isSuccessOrTooCostly(r *Response) bool {
	return r.Status == http.StatusOK && len(r.Errors) == 0 && len(r.Data) > 0 || isTooCostly(r)
}

// NewHostileInputs returns the inputs, as operations of the given name, for a caller of HostileWorkspace.
func NewHostileInputs(operationName string, caller Credentials) []HostileInput {
	input := func(name string, isExpected func(*Response) bool, operation string) HostileInput {
		request := Request{Query: "query " + operationName + operation, OperationName: operationName, Credentials: caller}
		return HostileInput{Name: name, Request: request, isExpected: isExpected}
	}
	// An aborted input is a valid operation that exceeds a limit only during execution.
	newAbortedInput := func(name, operation string) HostileInput { return input(name, isAborted, operation) }
	deepVariables := func(name string, depth int) HostileInput {
		h := input(name, isRejected, "($filter: ConnectionFilter) { connections(filter: $filter) { totalCount } }")
		h.Request.Variables = Object{"filter": Object{"statuses": json.RawMessage(nestText("[", `"CONNECTED"`, "]", depth))}}
		return h
	}
	repeat := strings.Repeat
	repeatedVariable := input("a large variable under 999 aliases", isTooCostly,
		"($ids: [ID!]) { organization {"+repeatNumbered(" a%d: pluginSettings(reasonIds: $ids, slugs: []) { id }", 999)+" } }")
	repeatedVariable.Request.Variables = Object{"ids": slices.Repeat([]string{"x"}, 50_000)}
	refreshes := input("50 refreshes", isTooCostly, "{"+repeatNumbered(" a%d: refresh { query { connections { totalCount } } }", 50)+" }")
	refreshes.Request.Query = strings.Replace(refreshes.Request.Query, "query", "mutation", 1)
	return []HostileInput{
		input("a body of 2 MiB", isTooLarge, "{ __typename }"+repeat(" ", 2<<20)),
		input("30,000 directives", isTooCostly, "{ __typename"+repeat(" @a", 30_000)+" }"),
		input("24,000 directives, within the token limit", isRejected, "{ __typename"+repeat(" @a", 24_000)+" }"),
		input("one field 5,000 times", isSuccessOrTooCostly, "{ organization {"+repeat(" id", 5000)+" } }"),
		input("one object 3,000 times", isSuccessOrTooCostly, "{"+repeat(" organization { id }", 3000)+" }"),
		input("900 fields that conflict", isRejected, "{ organization {"+repeatNumbered(` service(id: "%d") { id }`, 900)+" } }"),
		input("30 fragments that each spread the next twice", isSuccessOrTooCostly, "{ ...F0 }"+
			buildFragmentChain(30, "Query", "...F%[1]d ...F%[1]d")),
		input("a chain of 6,000 fragments", isSuccessOrTooCostly, "{ ...F0 }"+buildFragmentChain(6000, "Query", "...F%d")),
		input("8 fragments that each spread the next in 4 fields", isTooCostly, "{ organization { service(id: 1) { ...F0 } } }"+
			buildFragmentChain(8, "Service", repeatNumbered(" a%d: connections { service { ...F%%[1]d } }", 4)+repeat(" id", 500))),
		input("3,000 operations that share 20,000 selections", isTooCostly,
			"{ ...F }"+repeatNumbered(" query Q%d { ...F }", 3000)+" fragment F on Query {"+repeat(" __typename", 20_000)+" }"),
		input("3,000 operations that share 20,000 values", isTooCostly,
			"{ ...F }"+repeatNumbered(" query Q%d { ...F }", 3000)+" fragment F on Query { connections(filter: {statuses: ["+repeat(" CONNECTED", 20_000)+"]}) { totalCount } }"),
		input("1,000 variables, used 20,000 times", isTooCostly,
			"("+repeatNumbered(" $v%04d: ID!", 1000)+") { organization { pluginSettings(slugs: [], reasonIds: ["+repeat(" $v0999", 20_000)+"]) { id } } }"),
		input("500 aliased __schema", isTooCostly,
			"{"+repeatNumbered(" a%d: __schema { ...Types }", 500)+" } fragment Types on __Schema { types { name fields { name description } } }"),
		input("selections 900 deep", isTooCostly, "{ organization { service(id: 1) {"+nestText(" connections { service {", " id", " } }", 450)+" } } }"),
		input("an alias of 200 KB", isTooCostly, "{ connections { nodes { "+repeat("a", 200_000)+": id } } }"),
		input("a literal 7,000 deep", isRejected, "{ connections(filter: {statuses: "+nestText("[", "CONNECTED", "]", 7000)+"}) { totalCount } }"),
		deepVariables("variables 9,000 deep", 9000),
		repeatedVariable,
		refreshes,
		input("990 aliases of __typename in introspection", isTooCostly,
			"{ __schema { types { fields {"+repeatNumbered(" a%0120d: __typename", 990)+" } } } }"),
		input("a negative first", isBadInput, "{ organization { services(first: -1) { totalCount } } }"),
		input("3,000 plugin settings", isTooCostly, "{ organization { pluginSettings(slugs: ["+repeatNumbered(` "plugin-%d"`, 300)+"]) { id } } }"),
		newAbortedInput("connection to service to connections, 8 times",
			"{ connections { nodes { ... on ServiceConnection {"+nestText(" service { connections {", " id", " } }", 8)+" } } } }"),
		newAbortedInput("a large list under 500 aliases",
			"{ organization {"+repeatNumbered(" a%d: services { ...Page }", 500)+" } }"+
				" fragment Page on ServicePage { nodes { id name connections { id name status accountName } } }"),
		newAbortedInput("a failing field 100,000 times",
			"{ organization { pluginSettings(slugs: ["+repeat(` "linear"`, 20)+"]) { reason {"+repeatNumbered(` a%d: pluginSettings(slug: "") { id }`, 500)+" } } } }"),
		newAbortedInput("a large list with 900 long aliases", "{ connections { nodes {"+repeatNumbered(" a%0120d: id", 900)+" } } }"),
	}
}

func nestText(opening, core, closing string, depth int) string {
	return strings.Repeat(opening, depth) + core + strings.Repeat(closing, depth)
}

// repeatNumbered concatenates count copies of format, each formatted with its index.
func repeatNumbered(format string, count int) string {
	var text strings.Builder
	for i := range count {
		fmt.Fprintf(&text, format, i)
	}
	return text.String()
}

// buildFragmentChain defines the fragments F0 to F<count>. selections is a format string that receives the next fragment's index.
func buildFragmentChain(count int, typeName, selections string) string {
	var text strings.Builder
	for i := range count {
		fmt.Fprintf(&text, " fragment F%d on %s { %s }", i, typeName, fmt.Sprintf(selections, i+1))
	}
	return fmt.Sprintf("%s fragment F%d on %s { __typename }", &text, count, typeName)
}
