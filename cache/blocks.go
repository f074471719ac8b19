package cache

// blockCounts has the number of references to each SharedBlock, so that each is counted once.
type blockCounts map[SharedBlock]int

// addReference returns the bytes of block if this is its first reference, and otherwise 0.
func (counts blockCounts) addReference(block SharedBlock) (addedBytes int) {
	if counts[block]++; counts[block] > 1 {
		return 0
	}
	return block.ByteCount()
}

// removeReference returns the bytes of block if this was its last reference, and otherwise 0.
func (counts blockCounts) removeReference(block SharedBlock) (freedBytes int) {
	if counts[block]--; counts[block] > 0 {
		return 0
	}
	delete(counts, block)
	return block.ByteCount()
}

// RetainBlock counts block, which is referenced from outside the cache, in Options.Size until ReleaseBlock. Entries are evicted
// to make room. It reports whether such blocks take at most half of the entries' memory. ReleaseBlock must follow in either case.
func (c *Cache) RetainBlock(block SharedBlock) (isWithinLimit bool) {
	s := &c.entries
	s.update(func() {
		addedBytes := s.retainedBlocks.addReference(block)
		s.retainedBytes += addedBytes
		isWithinLimit = addedBytes == 0 || s.retainedBytes <= s.maxBytes/2
	})
	return isWithinLimit
}

// ReleaseBlock undoes one RetainBlock.
func (c *Cache) ReleaseBlock(block SharedBlock) {
	s := &c.entries
	s.update(func() { s.retainedBytes -= s.retainedBlocks.removeReference(block) })
}
