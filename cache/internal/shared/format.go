package shared

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/hkdf"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"fmt"
	"time"

	"github.com/klauspost/compress/s2"
	"github.com/klauspost/compress/snappy"

	"switchboard/upstream/apierror"
)

// keyPrefix contains the version of the stored format. Increment it with any change to what Redis holds,
// including the Go type of a payload. Replicas of different versions then ignore each other's keys.
const keyPrefix = "switchboard:6:"

// The suffixes of a partition's keys, other than its entries and leases.
const (
	watermarksSuffix   = "watermarks"
	rateEstimateSuffix = "estimate"
	tokenLogSuffix     = "tokens"
)

// sealer derives key names and an encryption key from a secret, such as a credential.
// Redis therefore holds nothing readable, and replicas need no secret of their own.
type sealer struct {
	hashTag       string // puts all of a partition's keys in one Cluster slot
	hmacKey       []byte
	encryptionKey []byte
}

func newSealer(purpose, secret string) *sealer {
	keys := must(hkdf.Key(sha256.New, []byte(secret), nil, keyPrefix+purpose, 16+32+32))
	return &sealer{hashTag: hex.EncodeToString(keys[:16]), hmacKey: keys[16:48], encryptionKey: keys[48:]}
}

func (s *sealer) formatKey(suffix string) string { return keyPrefix + "{" + s.hashTag + "}:" + suffix }

func (s *sealer) formatEntryKey(resource string, args []string) string {
	mac := hmac.New(sha256.New, s.hmacKey)
	fmt.Fprintf(mac, "%q%q", resource, args)
	return s.formatKey(hex.EncodeToString(mac.Sum(nil)[:16]))
}

// seal encrypts plaintext and authenticates associatedData, so that a value copied to another key fails to open.
func (s *sealer) seal(associatedData string, plaintext []byte) []byte {
	return s.newCipher().Seal(nil, nil, plaintext, []byte(associatedData))
}

func (s *sealer) open(associatedData string, ciphertext []byte) ([]byte, error) {
	return s.newCipher().Open(nil, nil, ciphertext, []byte(associatedData))
}

// newCipher is called for each use, because a cipher's tables are larger than the rest of an idle partition.
func (s *sealer) newCipher() cipher.AEAD {
	return must(cipher.NewGCMWithRandomNonce(must(aes.NewCipher(s.encryptionKey))))
}

// must is for calls that can fail only if a constant argument is wrong.
func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// An entry's value in Redis is header + seal(kind byte + snappy(JSON)). The key and the header are authenticated.
// With manifestKind, a manifest replaces the JSON (chunks.go).
const (
	headerSize   = 32
	payloadKind  = 'A'
	denialKind   = 'D'
	manifestKind = 'M'
)

// header is not encrypted, so that scripts can compare the ages of two entries and detect an invalidated one.
type header struct{ epoch, fetchedAt redisTime }

func (h header) String() string { return fmt.Sprintf("%016d%016d", h.epoch, h.fetchedAt) }

// Record is an entry to write.
type Record struct {
	FetchedAt time.Time
	Payload   any             // the provider's response, which may be a ChunkedPayload; ignored if Denial is set
	Denial    *apierror.Error // a 403 or 404
}

// seal returns the entry's value, and the chunks to which it refers.
func (r *Record) seal(sealer *sealer, key string, h header) (string, []chunk) {
	var kind byte
	var text []byte
	var chunks []chunk
	switch chunked, isChunked := r.Payload.(ChunkedPayload); {
	case r.Denial != nil:
		kind, text = denialKind, encodeJSON(r.Denial)
	case isChunked:
		kind = manifestKind
		text, chunks = encodeManifest(sealer, chunked.Chunks())
	default:
		kind, text = payloadKind, encodeJSON(r.Payload)
	}
	prefix := h.String()
	return prefix + string(sealer.seal(key+prefix, append([]byte{kind}, s2.EncodeSnappy(nil, text)...))), chunks
}

func encodeJSON(content any) []byte {
	// These options accept every raw value that the decoder accepts, so Marshal cannot fail. If it did, readers would get a miss.
	text, _ := json.Marshal(content, jsontext.AllowInvalidUTF8(true), jsontext.AllowDuplicateNames(true), jsontext.PreserveRawStrings(true))
	return text
}

// StoredRecord is an entry that was read. It is still compressed, so that the caller can cheaply discard an old one.
type StoredRecord struct {
	FetchedAt time.Time // zero if the entry is invalidated
	// ClampOffset is how far FetchedAt was moved forward so that it is not before InvalidatedAt. It counts toward the entry's age.
	ClampOffset time.Duration
	IsDenial    bool
	compressed  []byte
	manifest    *manifest // replaces compressed if the record has chunks
}

func openRecord(sealer *sealer, key, value string) (_ StoredRecord, fetchedAt redisTime, ok bool) {
	prefix := value[:min(len(value), headerSize)]
	plaintext, err := sealer.open(key+prefix, []byte(value[len(prefix):]))
	if err != nil || len(plaintext) == 0 {
		return StoredRecord{}, 0, false
	}
	record := StoredRecord{IsDenial: plaintext[0] == denialKind, compressed: plaintext[1:]}
	if plaintext[0] == manifestKind {
		if record.manifest, ok = decodeManifest(record.compressed); !ok {
			return StoredRecord{}, 0, false
		}
	}
	return record, parseNumber[redisTime](prefix[headerSize/2:]), true
}

// DecodedLen returns the length of the record's JSON.
func (r StoredRecord) DecodedLen() int {
	if r.manifest != nil {
		return r.manifest.decodedLen
	}
	length, _ := snappy.DecodedLen(r.compressed)
	return length
}

// decode is Partition.Decode for a record with no manifest.
func (r StoredRecord) decode() (payloadJSON []byte, denial *apierror.Error, err error) {
	text, err := snappy.Decode(nil, r.compressed)
	if err != nil || !r.IsDenial {
		return text, nil, err
	}
	denial = new(apierror.Error)
	return nil, denial, json.Unmarshal(text, denial)
}
