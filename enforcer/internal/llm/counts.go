package llm

import (
	"strings"

	"github.com/tidwall/gjson"

	pb "github.com/tokentill/tokentill/proto/tokentill/v1"
)

// counts reads the numbers of a usage object. An impossible one reads as 0, and sets isDoubtful.
type counts struct {
	// fields is the object, split once, as providers have many names for each count and most are absent.
	fields     []rawField
	isDoubtful bool
}

type rawField struct{ key, raw string }

func countsOf(usage gjson.Result) *counts { return &counts{fields: fieldsOf(usage)} }

func fieldsOf(object gjson.Result) (fields []rawField) {
	if object.IsObject() {
		fields = make([]rawField, 0, 8)
		for key, value := range object.ForEach {
			fields = append(fields, rawField{key.Str, value.Raw})
		}
	}
	return fields
}

// get returns the JSON at a gjson path that starts with a key, or "".
func (c *counts) get(path string) string {
	key, rest, isNested := strings.Cut(path, ".")
	for _, f := range c.fields {
		switch {
		case f.key != key:
		case isNested:
			return gjson.Get(f.raw, rest).Raw
		default:
			return f.raw
		}
	}
	return ""
}

// find returns the highest of the counts at the paths, which are different providers' names for one
// thing, and whether any is given.
func (c *counts) find(paths ...string) (count int64, given bool) {
	for _, path := range paths {
		if raw := c.get(path); raw != "" && raw != "null" {
			value := gjson.Parse(raw)
			if value.Type == gjson.String { // protobuf's JSON may quote a number
				value = gjson.Parse(value.Str)
			}
			n, valid := wholeNumber(value, maxCount)
			count, given, c.isDoubtful = max(count, n), given || valid, c.isDoubtful || !valid
		}
	}
	return count, given
}

// within returns the optional function of an object within the usage.
func (c *counts) within(key string) func(paths ...string) int64 {
	details := countsOf(gjson.Parse(c.get(key)))
	return func(paths ...string) int64 {
		count := details.optional(paths...)
		c.isDoubtful = c.isDoubtful || details.isDoubtful
		return count
	}
}

func (c *counts) optional(paths ...string) int64 {
	count, _ := c.find(paths...)
	return count
}

// take removes a part from a whole, and returns as much of it as there was.
func (c *counts) take(whole *int64, part int64) int64 {
	c.isDoubtful = c.isDoubtful || part > *whole
	part = min(part, *whole)
	*whole -= part
	return part
}

func (c *counts) report(usage *pb.Usage) report {
	usage.ReasoningTokens = min(usage.GetReasoningTokens(), usage.GetOutputTokens())
	usage.AudioInputTokens = min(usage.GetAudioInputTokens(), usage.GetInputTokens())
	usage.AudioCacheReadTokens = min(usage.GetAudioCacheReadTokens(), usage.GetCacheReadTokens())
	usage.AudioOutputTokens = min(usage.GetAudioOutputTokens(), usage.GetOutputTokens())
	if usage.GetWebSearches() > maxSearches {
		usage.WebSearches, c.isDoubtful = 0, true
	}
	return report{usage: usage, isDoubtful: c.isDoubtful}
}
