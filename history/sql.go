package history

import (
	"context"
	"database/sql"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"
)

// scanRows runs query. For each row, it scans the columns into destinations and calls onRow.
func scanRows(ctx context.Context, tx *sql.Tx, query string, args, destinations []any, onRow func() error) error {
	rows, err := tx.QueryContext(ctx, query, args...)
	if err != nil {
		return err
	}
	defer rows.Close()
	for rows.Next() {
		if err := rows.Scan(destinations...); err != nil {
			return err
		}
		if err := onRow(); err != nil {
			return err
		}
	}
	return rows.Err()
}

// rowsPerStatement trades PostgreSQL's round trips against the time that SQLite takes to bind many parameters.
const rowsPerStatement = 32

// executeForRows executes statement for each chunk of rows, with the chunk's tuples in place of its %s.
func executeForRows(ctx context.Context, tx *sql.Tx, statement string, rows [][]any) error {
	var prepared *sql.Stmt // tx closes it
	for chunk := range slices.Chunk(rows, rowsPerStatement) {
		if prepared == nil || len(chunk) < rowsPerStatement {
			tuples := make([]string, len(chunk))
			for i, row := range chunk {
				tuples[i] = formatTuple(1+i*len(row), len(row))
			}
			var err error
			if prepared, err = tx.PrepareContext(ctx, fmt.Sprintf(statement, strings.Join(tuples, ","))); err != nil {
				return err
			}
		}
		if _, err := prepared.ExecContext(ctx, slices.Concat(chunk...)...); err != nil {
			return err
		}
	}
	return nil
}

// formatTuple returns count consecutive placeholders in parentheses, such as "($3,$4)".
func formatTuple(firstIndex, count int) string {
	placeholders := make([]string, count)
	for i := range placeholders {
		placeholders[i] = "$" + strconv.Itoa(firstIndex+i)
	}
	return "(" + strings.Join(placeholders, ",") + ")"
}

// encodeTime returns t in Unix milliseconds, or NULL for the zero time.
func encodeTime(t time.Time) sql.NullInt64 {
	if t.IsZero() {
		return sql.NullInt64{}
	}
	return sql.NullInt64{Int64: t.UnixMilli(), Valid: true}
}

func decodeTime(milliseconds sql.NullInt64) time.Time {
	if !milliseconds.Valid {
		return time.Time{}
	}
	return time.UnixMilli(milliseconds.Int64).UTC()
}
