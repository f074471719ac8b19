package clients

import (
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"strings"
)

const (
	keyPrefix  = "swb_key_"
	hashPrefix = "sha256:"
)

// keyHash is an unsalted SHA-256. A key has 256 random bits, so a slow or salted hash would add no security.
type keyHash = [sha256.Size]byte

// NewKey generates a gateway key and its key_hash for the clients file.
func NewKey() (key, hash string) {
	secret := make([]byte, 32)
	rand.Read(secret)
	key = keyPrefix + hex.EncodeToString(secret)
	sum := sha256.Sum256([]byte(key))
	return key, hashPrefix + hex.EncodeToString(sum[:])
}

var upperKeyPrefix = strings.ToUpper(keyPrefix)

// IsKey reports whether token contains the gateway key prefix. It also matches a key that was pasted with quotes, with a
// second "Bearer" or in upper case, because that must not be sent to a provider either.
func IsKey(token string) bool {
	return strings.Contains(token, keyPrefix) || strings.Contains(token, upperKeyPrefix)
}
