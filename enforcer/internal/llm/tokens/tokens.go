// Package tokens estimates how many tokens a text has, far faster than a tokenizer counts them.
//
// It splits text into pieces as OpenAI's o200k encoding does, and covers each piece with the longest
// tokens of that vocabulary, where the tokenizer merges pairs. The vocabulary is a Bloom filter, small
// enough to stay in a processor's cache, so nothing is tuned to any language.
package tokens

import (
	_ "embed"
	"encoding/binary"
	"math/bits"
	"unicode/utf8"

	"github.com/tokentill/tokentill/enforcer/internal/llm/swar"
)

//go:generate go test -run TestFilterIsThatOfTheVocabulary -update

//go:embed o200k.bloom
var vocabulary []byte

const (
	filterWordBits = 16
	hashSeed       = 0x243f6a8885a308d3
	// maxTokenLength is the longest token that is looked for, in bytes.
	maxTokenLength = 128
	// maxMisses is how many characters a token is extended by, in vain, before it is taken as the longest.
	maxMisses = 3
	// piecesAtOnce is how many are split off and looked up together. Count numbers them in a byte.
	piecesAtOnce = 64
)

// hashOf hashes the first bytes of a text. Nearly every piece fits in its first word and its last, and takes no loop.
func hashOf(text string, length int) uint64 {
	const multiplier = 0x9e3779b97f4a7c15
	unused := 8 * max(swar.Bytes-length, 0) & 63
	first, last := swar.Load(text, 0)<<unused, swar.Load(text, max(length-swar.Bytes, 0))<<unused
	for i := swar.Bytes; i < length-swar.Bytes; i += swar.Bytes {
		first = bits.RotateLeft64(first*multiplier, 32) ^ swar.Load(text, i)
	}
	high, low := bits.Mul64(first^hashSeed, last^uint64(length)*multiplier)
	return (high ^ low) * multiplier
}

// filterBits gives the offset of the filter's word that a hash belongs to, and its bits there.
func filterBits(hash uint64) (offset, mask uint64) {
	return hash >> (64 - filterWordBits) * 8, 1<<(hash>>42&63) | 1<<(hash>>36&63) | 1<<(hash>>30&63) |
		1<<(hash>>24&63) | 1<<(hash>>18&63)
}

func isToken(hash uint64) bool {
	offset, mask := filterBits(hash)
	return binary.LittleEndian.Uint64(vocabulary[offset:])&mask == mask
}

// Count estimates the o200k tokens of a text.
func Count(text string) (count int64) {
	var bounds [piecesAtOnce + 1]int
	var rare [piecesAtOnce]uint8
	for len(text) > 0 {
		// Most pieces are one token. They are all looked up before any branch depends on that, as a processor cannot
		// predict it, and would wait for each lookup in turn.
		pieces, rareCount := split(text, bounds[1:]), 0
		for i := range pieces {
			rare[rareCount] = uint8(i)
			length := bounds[i+1] - bounds[i]
			if isWhole := length <= maxTokenLength && isToken(hashOf(text[bounds[i]:], length)); !isWhole {
				rareCount++
			}
		}
		count += int64(pieces - rareCount)
		for _, i := range rare[:rareCount] {
			count += cover(text[bounds[i]:], bounds[i+1]-bounds[i])
		}
		text = text[bounds[pieces]:]
	}
	return count
}

// cover counts the tokens of the piece that a text starts with.
func cover(text string, length int) (count int64) {
	for length > 0 {
		size := longestToken(text, length)
		if size == 0 { // a rare character, which is spelled in bytes
			_, size = utf8.DecodeRuneInString(text[:length])
			count += int64(min(size-1, 1))
		}
		count, text, length = count+1, text[size:], length-size
	}
	return count
}

// longestToken measures the longest token within the first bytes of a text.
func longestToken(text string, within int) (length int) {
	for i, misses := 1, 0; i <= min(within, maxTokenLength) && misses < maxMisses; i++ {
		if i < within && !utf8.RuneStart(text[i]) {
			continue
		}
		if isToken(hashOf(text, i)) {
			length, misses = i, 0
		} else if i < 2 || text[i-1] != text[i-2] || i > 2*length {
			// The tokens for rules and indents are far apart, but each is at most about twice as long as the last.
			misses++
		}
	}
	return length
}
