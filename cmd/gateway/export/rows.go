package export

import (
	"bufio"
	"bytes"
	"cmp"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"fmt"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"
)

// byteOrderMark makes Excel read a CSV file as UTF-8.
const byteOrderMark = "\uFEFF"

// rowWriter writes nodes as rows. out retains the first write error.
type rowWriter struct {
	out     *bufio.Writer
	columns []column
	isCSV   bool
}

// row has a node's JSON value for each column.
type row []jsontext.Value

func (w *rowWriter) writeHeader() {
	if !w.isCSV {
		return
	}
	names := make([]string, len(w.columns))
	for i, c := range w.columns {
		names[i] = c.name
	}
	_, _ = w.out.WriteString(byteOrderMark + strings.Join(names, ",") + "\n")
}

func (w *rowWriter) writeNodes(nodes []node) error {
	rows, err := w.buildRows(nodes)
	if err != nil {
		return err
	}
	return w.writeRows(rows)
}

// writeSortedNodes sorts by each column in turn, bytewise, so that the order depends on no locale or Unicode version.
func (w *rowWriter) writeSortedNodes(nodes []node) error {
	rows, err := w.buildRows(nodes)
	if err != nil {
		return err
	}
	slices.SortFunc(rows, func(a, b row) int { return slices.CompareFunc(a, b, compareValues) })
	return w.writeRows(rows)
}

func compareValues(a, b jsontext.Value) int {
	if bytes.Equal(a, b) {
		return 0
	}
	return bytes.Compare(getSortKey(a), getSortKey(b))
}

// getSortKey puts null first, and orders strings by their text instead of their escape sequences.
func getSortKey(value jsontext.Value) []byte {
	switch value.Kind() {
	case 'n':
		return nil
	case '"':
		text, _ := jsontext.AppendUnquote([]byte{'"'}, value) // Invalid UTF-8 is replaced.
		return text
	}
	return value
}

func (w *rowWriter) buildRows(nodes []node) ([]row, error) {
	rows := make([]row, len(nodes))
	for i, n := range nodes {
		rows[i] = make(row, len(w.columns))
		for j, c := range w.columns {
			object := n
			if c.parent != "" {
				if object = nil; n[c.parent] != nil {
					if err := json.Unmarshal(n[c.parent], &object); err != nil {
						return nil, fmt.Errorf("cannot read the field %s: %w", c.parent, err)
					}
				}
			}
			if rows[i][j] = object[cmp.Or(c.field, c.name)]; rows[i][j] == nil {
				rows[i][j] = jsontext.Value("null")
			}
		}
	}
	return rows, nil
}

func (w *rowWriter) writeRows(rows []row) error {
	appendRow := w.appendJSONRow
	if w.isCSV {
		appendRow = w.appendCSVRow
	}
	for _, r := range rows {
		line, err := appendRow(w.out.AvailableBuffer(), r)
		if err == nil {
			_, err = w.out.Write(append(line, '\n'))
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (w *rowWriter) appendJSONRow(line []byte, r row) ([]byte, error) {
	separator := byte('{')
	for i, c := range w.columns {
		line = append(append(append(append(line, separator, '"'), c.name...), '"', ':'), r[i]...)
		separator = ','
	}
	return append(line, '}'), nil
}

func (w *rowWriter) appendCSVRow(line []byte, r row) ([]byte, error) {
	for i, c := range w.columns {
		text, err := c.formatCell(r[i])
		if err != nil {
			return nil, fmt.Errorf("cannot read the column %s: %w", c.name, err)
		}
		if i > 0 {
			line = append(line, ',')
		}
		line = appendCell(line, text)
	}
	return line, nil
}

func (c *column) formatCell(value jsontext.Value) (string, error) {
	switch {
	case value.Kind() == 'n':
		return "", nil
	case c.formatList != nil:
		return c.formatList(value)
	case value.Kind() == '"':
		text, err := jsontext.AppendUnquote(nil, value)
		return string(text), err
	}
	return string(value), nil
}

// appendCell appends text as a CSV field that no spreadsheet runs as a formula: it puts an apostrophe before a formula's first character.
// Depending on its locale, a spreadsheet also starts a cell after a semicolon, a tab or a line break, even inside quotes.
// encoding/csv would not quote the first two.
func appendCell(line []byte, text string) []byte {
	isQuoted := strings.ContainsAny(text, ",;\t\r\n\"")
	if isQuoted {
		line = append(line, '"')
	}
	isCellStart := true
	for _, r := range text {
		switch {
		case r == '"':
			line = append(line, '"')
		case r == ';' || r == '\t' || r == '\r' || r == '\n':
			isCellStart = true
		case isCellStart && !unicode.IsSpace(r) && unicode.IsGraphic(r):
			if isCellStart = false; strings.ContainsRune("=+-@＝＋－＠", r) {
				line = append(line, '\'')
			}
		}
		line = utf8.AppendRune(line, r)
	}
	if isQuoted {
		line = append(line, '"')
	}
	return line
}
