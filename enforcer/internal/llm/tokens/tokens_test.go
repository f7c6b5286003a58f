package tokens

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/stretchr/testify/require"
)

var texts = flag.String("texts", "testdata/*.txt", "the files to compare with the o200k tokenizer")

func requireClose(t *testing.T, name, text string) {
	exact, err := o200k.Count(text)
	require.NoError(t, err)
	estimate := NewSampler(1).Count(text)
	t.Logf("%s: %d bytes, %d tokens, estimate %+.1f%%", name, len(text), exact,
		100*float64(estimate-int64(exact))/float64(exact))
	require.InEpsilon(t, exact, estimate, 0.10, name)
}

func TestEstimateIsWithinATenthOfTheTokenizer(t *testing.T) {
	paths, err := filepath.Glob(*texts)
	require.NoError(t, err)
	require.NotEmpty(t, paths)
	for _, path := range paths {
		text, err := os.ReadFile(path)
		require.NoError(t, err)
		requireClose(t, filepath.Base(path), string(text))
	}
}

func TestEstimateIsWithinATenthOnNumbersAndIdentifiers(t *testing.T) {
	var random *rand.Rand
	for name, row := range map[string]func() string{
		"a table": func() string {
			return fmt.Sprintf("%d,%.4f,%6d\n", random.Int32(), random.NormFloat64(), random.IntN(9999))
		},
		"one number": func() string { return fmt.Sprint(random.Int64()) },
		"digests":    func() string { return fmt.Sprintf("%016x\n", random.Uint64()) },
	} {
		random = rand.New(rand.NewPCG(1, 2))
		var text strings.Builder
		for range 200 {
			text.WriteString(row())
		}
		requireClose(t, name, text.String())
	}
}

func TestAPieceThatOnlyStartsAndEndsLikeATokenIsCountedInFull(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for _, rule := range []string{"--------", "========", "********"} {
		var text strings.Builder
		for range 100 {
			text.WriteString(rule)
			for range 12 {
				text.WriteRune('🌀' + random.Int32N(500))
			}
			text.WriteString(rule + "1")
		}
		requireClose(t, rule, text.String())
	}
}

func TestALongPromptIsSampledAsWellInOneTextAsInMany(t *testing.T) {
	paths, err := filepath.Glob("testdata/*.txt")
	require.NoError(t, err)
	var prompt strings.Builder
	var exact int
	for _, path := range paths {
		text, err := os.ReadFile(path)
		require.NoError(t, err)
		count, err := o200k.Count(string(text))
		require.NoError(t, err)
		prompt.WriteString(strings.Repeat(string(text), 100))
		exact += 100 * count
	}
	for seed := range uint64(20) {
		require.InEpsilon(t, exact, NewSampler(seed).Count(prompt.String()), 0.05)
	}

	sampler, sum := NewSampler(1), int64(0)
	for line := range strings.Lines(prompt.String()) {
		sum += sampler.Count(line)
	}
	require.InEpsilon(t, exact, sum, 0.05)
}

func TestALongRunIsNeverTakenForOneToken(t *testing.T) {
	for length := maxTokenLength + 1; length < 2000; length++ {
		require.Greater(t, Count(strings.Repeat("q", length)), int64(1), length)
	}
}

func TestARunOfOneCharacterIsCountedAsAtLeastHalfOfItsTokens(t *testing.T) {
	for character := range rune(utf8.RuneSelf) {
		run := strings.Repeat(string(character), 1000)
		exact, err := o200k.Count(run)
		require.NoError(t, err)
		require.GreaterOrEqual(t, 2*int(Count(run)), exact, "%q", character)
	}
}

func TestTextIsSplitAsTheTokenizerSplitsIt(t *testing.T) {
	want := []string{"It's", " HTTPServer", "Name", "(x", ")", " {\n", "\t", "\treturn", " ", "12", " +", " 日本語", "\n\n", "  "}
	var got []string
	for text := strings.Join(want, ""); text != ""; text = text[len(got[len(got)-1]):] {
		got = append(got, text[:pieceLength(text)])
	}
	require.Equal(t, want, got)
}

func FuzzEveryByteIsCountedAtMostOnce(f *testing.F) {
	for _, seed := range []string{"", "it's  HTTPServer 12345\r\n\t x", "日本語😀 İı", "\xff\x80\x80 \u00a0"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		for _, count := range []int64{Count(text), NewSampler(1).Count(text)} {
			require.LessOrEqual(t, count, int64(len(text)))
			require.Equal(t, text == "", count == 0)
		}
	})
}
