package catalog

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/rand"
	"hash/maphash"
)

// fingerprint identifies the JSON text of a service, or of a batch of them, within this process.
type fingerprint struct {
	tag    tag
	idHash uint64
	length int
}

// tag is the GMAC of a text under a random key, which is several times faster than SHA-256. GHASH is a universal hash:
// two different texts of up to 1 GiB have the same tag with a probability under 2^-100, however they were chosen.
// That holds only while tags are secret, so a tag must never leave the process.
type tag [16]byte

var (
	idSeed    = maphash.MakeSeed()
	tagCipher = newTagCipher()
	tagNonce  = make([]byte, tagCipher.NonceSize())
)

func newTagCipher() cipher.AEAD {
	key := make([]byte, 16)
	rand.Read(key)
	block, _ := aes.NewCipher(key) // It fails only for an invalid key length.
	aead, err := cipher.NewGCM(block)
	if err != nil {
		panic(err)
	}
	return aead
}

// compute sets t to the tag of text.
func (t *tag) compute(text []byte) { tagCipher.Seal(t[:0], tagNonce, nil, text) }
