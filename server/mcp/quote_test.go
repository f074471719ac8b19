package mcp

import (
	"encoding/json/v2"
	"math/rand/v2"
	"testing"
)

func TestAppendQuotedRoundTrips(t *testing.T) {
	rng, pieces := rand.New(rand.NewPCG(1, 1)), []string{`"`, `\`, "a", " ", "#", "¢", "é", "翻", "\n", "\x00", "\x1f", "\xff"}
	for range 2000 {
		var text []byte
		for pieceCount, i := 1+rng.IntN(len(pieces)), rng.IntN(40); i > 0; i-- {
			text = append(text, pieces[rng.IntN(pieceCount)]...)
		}
		var decoded []string
		if err := json.Unmarshal(append(appendQuoted([]byte("["), text), ']'), &decoded); err != nil || decoded[0] != string([]rune(string(text))) {
			t.Fatalf("%q became %q: %v", text, decoded, err)
		}
	}
}
