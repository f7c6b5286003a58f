package tokens

import (
	"cmp"
	"hash/maphash"
	"math"
	"math/rand/v2"
)

const (
	// wholeBytes is how much of a prompt is counted whole.
	wholeBytes = 16 << 10
	// After that, windows of about windowBytes are counted. The mean gap between them grows by a
	// window for every gapStepBytes of the prompt, up to widestGap windows.
	windowBytes, gapStepBytes, widestGap = 48, 8 << 10, 24
)

// Sampler estimates the texts of one prompt in turn. It counts the start of the prompt as Count
// does, and then samples: each gap is taken to be as dense as the window before it.
type Sampler struct {
	random rand.PCG
	// seen is the bytes so far, and gap the bytes to go until the next window.
	seen, gap int
	// window is the one being read, and last is the one before.
	window, last tally
}

type tally struct{ bytes, tokens int }

// NewSampler returns a sampler whose seed decides where it looks.
func NewSampler(seed uint64) *Sampler { return &Sampler{random: *rand.NewPCG(seed, 0)} }

var secret = maphash.MakeSeed()

// SeedFor returns the seed for the texts in a request. It depends on all of the request, and on a secret of this
// process. So a retry here gets the same estimate, but no request can be written to fit the gaps.
func SeedFor(request []byte) uint64 { return maphash.Bytes(secret, request) }

// Count estimates the o200k tokens of the next text.
func (s *Sampler) Count(text string) int64 {
	var count float64
	for len(text) > 0 {
		length := min(cmp.Or(s.gap, max(wholeBytes-s.seen, windowBytes-s.window.bytes)), len(text)-1)
		// The bound keeps a text with no breaks in it from being one piece.
		length += pieceLength(text[length:min(length+maxTokenLength, len(text))])
		if s.gap > 0 { // it runs to the end of a piece, so that the window starts with a whole one
			s.gap = max(s.gap-length, 0)
			count += float64(length*s.last.tokens) / float64(s.last.bytes)
		} else {
			tokens := Count(text[:length])
			count += float64(tokens)
			s.observe(length, int(tokens))
		}
		text, s.seen = text[length:], s.seen+length
	}
	return int64(math.Round(count))
}

func (s *Sampler) observe(bytes, tokens int) {
	if s.seen < wholeBytes {
		return
	}
	s.window.bytes, s.window.tokens = s.window.bytes+bytes, s.window.tokens+tokens
	if s.window.bytes < windowBytes {
		return
	}
	// A gap in proportion to its window gives every counted byte the same weight.
	s.gap = rand.New(&s.random).IntN(2 * min(s.seen/gapStepBytes, widestGap) * s.window.bytes)
	s.last, s.window = s.window, tally{}
}
