package shared

// A large payload changes little between two fetches, so its unchanging parts are stored as chunks: the fields of a hash
// beside the entry. The entry's value is then a manifest, which has the rest of the text and the names of the chunks.
// Like the entry, chunks belong to one credential, and are named and encrypted with its keys.

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"iter"

	"github.com/klauspost/compress/s2"
	"github.com/klauspost/compress/snappy"
)

const (
	chunksSuffix   = ":chunks"
	chunkNameBytes = 16
	maxChunkCount  = 2048 // Lua unpacks at most 8,000 arguments. Further parts stay in the manifest.
)

// ChunkedPayload is a payload that is stored as its own text, and not encoded as JSON.
type ChunkedPayload interface {
	// Chunks yields consecutive parts of the text, each with a digest or nil. A part with a digest is written only if
	// the entry has no part with that digest, so two such parts must be interchangeable.
	Chunks() iter.Seq2[[]byte, []byte]
}

// chunk is a part of a Record that is stored separately.
type chunk struct {
	name   string
	text   []byte
	sealed string // empty unless Redis has reported the chunk as missing
}

// manifest describes a payload as texts[0], the chunk names[0], texts[1], and so on. It has one more text than names.
//
// It is encoded as decodedLen, and then each text with its length, followed by the next name. Lengths are uvarints.
type manifest struct {
	decodedLen int
	texts      [][]byte
	names      []string
}

func encodeManifest(sealer *sealer, parts iter.Seq2[[]byte, []byte]) (encoded []byte, chunks []chunk) {
	mac, decodedLen := hmac.New(sha256.New, sealer.hmacKey), 0
	var pendingText []byte
	flushText := func() {
		encoded = append(binary.AppendUvarint(encoded, uint64(len(pendingText))), pendingText...)
		pendingText = pendingText[:0]
	}
	for text, digest := range parts {
		if decodedLen += len(text); digest == nil || len(chunks) == maxChunkCount {
			pendingText = append(pendingText, text...)
			continue
		}
		mac.Reset()
		mac.Write(digest)
		name := string(mac.Sum(nil)[:chunkNameBytes])
		flushText()
		encoded, chunks = append(encoded, name...), append(chunks, chunk{name: name, text: text})
	}
	flushText()
	return append(binary.AppendUvarint(nil, uint64(decodedLen)), encoded...), chunks
}

func decodeManifest(compressed []byte) (_ *manifest, ok bool) {
	encoded, err := snappy.Decode(nil, compressed)
	decodedLen, size := binary.Uvarint(encoded)
	if err != nil || size <= 0 {
		return nil, false
	}
	m := &manifest{decodedLen: int(decodedLen)}
	for encoded = encoded[size:]; ; encoded = encoded[chunkNameBytes:] {
		length, size := binary.Uvarint(encoded)
		if size <= 0 || length > uint64(len(encoded)-size) {
			return nil, false
		}
		m.texts, encoded = append(m.texts, encoded[size:][:length]), encoded[size:][length:]
		if len(encoded) < chunkNameBytes {
			return m, len(encoded) == 0
		}
		m.names = append(m.names, string(encoded[:chunkNameBytes]))
	}
}

// sealChunks compresses and encrypts the chunks that missingNames has. The entry's key and the name are authenticated.
func sealChunks(sealer *sealer, key string, chunks []chunk, missingNames []string) {
	isMissing := map[string]bool{}
	for _, name := range missingNames {
		isMissing[name] = true
	}
	aead := sealer.newCipher()
	var compressed, sealed []byte
	for i := range chunks {
		if c := &chunks[i]; isMissing[c.name] {
			compressed = s2.EncodeSnappy(compressed[:cap(compressed)], c.text)
			sealed = aead.Seal(sealed[:0], nil, compressed, []byte(key+c.name))
			c.sealed = string(sealed)
		}
	}
}

var errMissingChunk = errors.New("a chunk of the entry is not in Redis")

// readChunks returns the payload that m describes.
func (p *Partition) readChunks(key string, m *manifest) ([]byte, error) {
	command := newCommand(readChunksScript, []string{key + chunksSuffix}, m.names...)
	if len(m.names) > 0 && p.IsAvailable() {
		p.client.conn.Run(command)
	}
	if len(command.Reply) != len(m.names) {
		return nil, errMissingChunk
	}
	aead, payload := p.getSealer().newCipher(), make([]byte, 0, m.decodedLen)
	for i, sealed := range command.Reply {
		payload = append(payload, m.texts[i]...)
		compressed, err := aead.Open(nil, nil, []byte(sealed), []byte(key+m.names[i]))
		var text []byte
		if err == nil {
			text, err = snappy.Decode(payload[len(payload):cap(payload)], compressed)
		}
		if err != nil {
			// Store never rewrites a chunk that exists, so a corrupt one would otherwise stay for as long as the entry is renewed.
			p.client.conn.Run(newCommand(deleteScript, []string{key + chunksSuffix}))
			return nil, err
		}
		payload = append(payload, text...)
	}
	return append(payload, m.texts[len(m.names)]...), nil
}
