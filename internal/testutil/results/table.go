// Package results computes the statistics of the benchmarks and the soak, and prints them as Markdown.
//
// Rows are printed as they are measured, so a run that fails keeps its earlier results.
package results

import (
	"fmt"
	"strings"
)

// PrintTable starts a table, under a heading and a note on its method.
func PrintTable(title, note string, columns ...string) {
	fmt.Printf("\n## %s\n\n%s\n\n", title, note)
	printHeader(columns, "| --- ")
}

// PrintSubtable starts a table under a third-level heading, with no note.
func PrintSubtable(title string, columns ...string) {
	fmt.Printf("\n### %s\n\n", title)
	printHeader(columns, "|---")
}

func printHeader(columns []string, separator string) {
	PrintRow(columns...)
	fmt.Println(strings.Repeat(separator, len(columns)) + "|")
}

var cellEscaper = strings.NewReplacer("|", `\|`, "\n", " ")

// PrintRow adds a row to the latest table. A cell may hold any text, such as an error's.
func PrintRow(cells ...string) {
	var row strings.Builder
	for _, cell := range cells {
		row.WriteString("| " + cellEscaper.Replace(cell) + " ")
	}
	fmt.Println(row.String() + "|")
}
