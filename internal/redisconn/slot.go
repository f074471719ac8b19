package redisconn

import "strings"

const slotCount = 16384

// SlotPrefix returns key up to the end of its hash tag. Keys with the same prefix are in the same Cluster slot.
func SlotPrefix(key string) string { return key[:strings.IndexByte(key, '}')+1] }

// computeSlot returns the Cluster slot of a key that has a hash tag: the tag's CRC-16/XMODEM modulo slotCount.
// go-redis does not export this function.
func computeSlot(key string) uint16 {
	_, hashTag, _ := strings.Cut(SlotPrefix(key), "{")
	var crc uint16
	for _, b := range []byte(strings.TrimSuffix(hashTag, "}")) {
		crc ^= uint16(b) << 8
		for range 8 {
			crc = crc<<1 ^ crc>>15*0x1021
		}
	}
	return crc % slotCount
}
