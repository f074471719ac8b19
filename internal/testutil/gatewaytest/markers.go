package gatewaytest

import (
	"regexp"
	"slices"

	"switchboard/upstream/simulator"
)

// MarkerPattern matches the markers in a response. A marker identifies the credential that fetched the data.
var MarkerPattern = regexp.MustCompile(simulator.MarkerPattern)

// FindForeignMarker returns the first marker in response that belongs to neither of c's credentials, or "" if there is none.
func (c Credentials) FindForeignMarker(response []byte) string {
	ownMarkers := []string{simulator.Marker(c.Reason), simulator.Marker(c.TurnZero)}
	for _, marker := range MarkerPattern.FindAll(response, -1) {
		if !slices.Contains(ownMarkers, string(marker)) {
			return string(marker)
		}
	}
	return ""
}
