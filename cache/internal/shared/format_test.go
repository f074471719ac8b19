package shared

import (
	"bytes"
	"encoding/json/v2"
	"testing"

	"switchboard/upstream/apierror"
)

func FuzzSealedValues(f *testing.F) {
	f.Add("account name", []byte("garbage"), uint16(0))
	f.Add("", []byte{}, uint16(12))
	f.Add("é\"\x00", bytes.Repeat([]byte{'A'}, 64), uint16(40))
	f.Add("x", []byte("12345678D\x02\x04{}"), uint16(999))
	f.Fuzz(func(t *testing.T, text string, arbitrary []byte, flipIndex uint16) {
		text = string([]rune(text))
		owner := newSealer("provider", "credential")
		sealed, _ := (&Record{Payload: text}).seal(owner, "key", header{1, 2})
		stored, fetchedAt, ok := openRecord(owner, "key", sealed)
		payloadJSON, _, err := stored.decode()
		var decoded string
		if !ok || err != nil || json.Unmarshal(payloadJSON, &decoded) != nil || decoded != text || fetchedAt != 2 {
			t.Errorf("got %q fetched at %d, with ok %t and error %v; expected %q fetched at 2", payloadJSON, fetchedAt, ok, err, text)
		}

		flipped := []byte(sealed)
		flipped[int(flipIndex)%len(flipped)] ^= 1
		for name, attempt := range map[string]struct {
			sealer     *sealer
			key, value string
		}{
			"another credential": {newSealer("provider", "other"), "key", sealed},
			"another provider":   {newSealer("other", "credential"), "key", sealed},
			"another key":        {owner, "other", sealed},
			"a flipped bit":      {owner, "key", string(flipped)},
			"arbitrary bytes":    {owner, "key", string(arbitrary)},
		} {
			if _, _, ok := openRecord(attempt.sealer, attempt.key, attempt.value); ok {
				t.Errorf("the record opened with %s", name)
			}
		}
	})
}

func TestDenialRoundTrip(t *testing.T) {
	sealer := newSealer("provider", "credential")
	expected := apierror.Error{Kind: apierror.Forbidden, Cause: "denied access", RequiredScope: "mcp:read"}
	sealed, _ := (&Record{Denial: &expected}).seal(sealer, "key", header{})
	stored, _, ok := openRecord(sealer, "key", sealed)
	if !ok {
		t.Fatal("the record did not open")
	}
	if _, denial, err := stored.decode(); err != nil || *denial != expected {
		t.Errorf("got %+v and %v, expected %+v", denial, err, expected)
	}
}
