package graph

import "fmt"

// ConnectionSummary has the values of fields that every Connection has.
type ConnectionSummary struct {
	Key, Name string
	Status    ConnectionStatus
}

// SummarizeConnection needs a case for each type that implements Connection.
func SummarizeConnection(connection Connection) ConnectionSummary {
	switch c := connection.(type) {
	case *ServiceConnection:
		return ConnectionSummary{c.Key, c.Name, c.Status}
	case *TurnZeroConnection:
		return ConnectionSummary{c.Key, c.Name, c.Status}
	}
	panic(fmt.Sprintf("SummarizeConnection has no case for %T", connection))
}
