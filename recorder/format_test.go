package recorder

import "testing"

// These texts are in released databases. A change to the types must still read every member.
func TestStoredFormat(t *testing.T) {
	const (
		at          = `"2027-01-02T03:04:05.678Z"`
		listText    = `{"fetchedAt":` + at + `,"receivedAt":` + at + `}`
		subjectText = `{"kind":"connection","name":"n","serviceId":"s","reasonId":"r","fields":{"status":"CONNECTED"},"missingAt":` + at + `,"seenAt":` + at +
			`,"mcpRecordId":"m","expiresAt":` + at + `,"isExpiring":true,"polledAt":` + at + `,"connectionId":"c","isExcluded":true,"isShared":true,"isNotFound":true}`
		sourceText = `{"connections":` + listText + `,"reasons":` + listText + `,"status":{"credential":{"fingerprint":"0a1b2c3d","loadedAt":` + at +
			`},"freshAt":` + at + `,"failingSince":` + at + `,"failedAt":` + at + `,"errorCode":"FORBIDDEN"},"lease":{"holder":"h","expiresAt":` + at + `}}`
	)
	for expected, got := range map[string][]byte{
		subjectText: encodeState(decodeState[subject]([]byte(subjectText))),
		sourceText:  encodeState(decodeState[sourceState]([]byte(sourceText))),
	} {
		if string(got) != expected {
			t.Errorf("%s\nbecame\n%s", expected, got)
		}
	}
}
