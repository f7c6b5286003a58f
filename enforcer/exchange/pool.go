package exchange

import (
	"math/bits"
	"sync"
)

// sizesPerDoubling keeps a pooled buffer within an eighth of the size that was asked for.
const sizesPerDoubling = 8

// pools keep the buffers of bodies by size. A new one has to be paged in, cleared and collected, which takes
// longer than receiving the body.
var pools [bits.UintSize * sizesPerDoubling]sync.Pool

// poolFor returns the pool of the least size that holds a body, and that size.
func poolFor(bytes int) (*sync.Pool, int) {
	shift := bits.Len(uint(bytes-1) / (2 * sizesPerDoubling))
	steps := (bytes-1)>>shift + 1
	return &pools[shift*sizesPerDoubling+steps], steps << shift
}

// newBuffer returns an empty buffer with room for the bytes.
func newBuffer(bytes int) []byte {
	pool, size := poolFor(bytes)
	if used, found := pool.Get().(*[]byte); found {
		return (*used)[:0]
	}
	return make([]byte, 0, size)
}

// recycle offers a buffer that nothing refers to any more to a later body.
func recycle(buffer []byte) {
	if cap(buffer) == 0 {
		return
	}
	if pool, size := poolFor(cap(buffer)); size == cap(buffer) {
		pool.Put(&buffer)
	}
}
