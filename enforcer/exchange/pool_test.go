package exchange

import (
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/tokentill/tokentill/internal/config/traffic"
)

func TestAPoolHasBuffersOfOneSizeThatWastesAtMostAnEighth(t *testing.T) {
	sizes := map[*sync.Pool]int{}
	for edge := 512; edge <= traffic.LargestBodyBytes; edge += min(edge, SmallBodyBytes) / (2 * sizesPerDoubling) {
		for _, bytes := range []int{edge, edge + 1} {
			pool, size := poolFor(bytes)
			require.True(t, bytes <= size && size <= bytes+bytes/8, "%d bytes get %d", bytes, size)
			require.Contains(t, []int{0, size}, sizes[pool])
			sizes[pool] = size
		}
	}
}
