package history

import "fmt"

// SetMaxPageCount limits the size of a SQLite database. The limit belongs to the writer's only connection.
func (s *Store) SetMaxPageCount(pageCount int) error {
	_, err := s.writer.Exec(fmt.Sprintf(`PRAGMA max_page_count = %d`, pageCount))
	return err
}
