package tokens

import (
	"bytes"
	"encoding/binary"
	"flag"
	"os"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/tiktoken-go/tokenizer/codec"
)

var update = flag.Bool("update", false, "write o200k.bloom afresh")

var o200k = codec.NewO200kBase()

func TestFilterIsThatOfTheVocabulary(t *testing.T) {
	const vocabularySize = 199_998
	filter := make([]byte, 8<<filterWordBits)
	for id := range uint(vocabularySize) {
		token, err := o200k.Decode([]uint{id})
		require.NoError(t, err)
		offset, bits := filterBits(hashOf(token, len(token)))
		binary.LittleEndian.PutUint64(filter[offset:], binary.LittleEndian.Uint64(filter[offset:])|bits)
	}
	if *update {
		require.NoError(t, os.WriteFile("o200k.bloom", filter, 0o644))
		vocabulary = filter
	}
	require.True(t, bytes.Equal(filter, vocabulary), "run go generate")
}
