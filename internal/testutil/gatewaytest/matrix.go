package gatewaytest

import (
	"fmt"
	"strings"
)

// BuildMatrixPartQuery returns a query for one of partCount parts of matrix.graphql's 200 settings. Replicas that each get
// a different part all call the provider. If they get the same query, one replica makes every call.
func BuildMatrixPartQuery(part, partCount int) string {
	const plugins = 20
	var fields strings.Builder
	for i := part; i < plugins; i += partCount {
		fmt.Fprintf(&fields, ` p%d: pluginSettings(slug: "plugin-%[1]d") { slug }`, i)
	}
	return "{ organization { reasons {" + fields.String() + " } } }"
}

// CountSettings counts the plugin settings in the response to matrix.graphql or to a BuildMatrixPartQuery query.
func (r *Response) CountSettings() int { return strings.Count(string(r.Data), `"slug":`) }
