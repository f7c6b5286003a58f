package llm

import (
	"cmp"
	"slices"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/tokentill/tokentill/internal/meter"
	"github.com/tokentill/tokentill/internal/meter/wellformed"
	pb "github.com/tokentill/tokentill/proto/tokentill/v1"
)

// isFreeRefusal says whether Anthropic leaves unbilled a refusal in the category that comes before any output.
// A category that is not known here is taken to be billed.
func isFreeRefusal(category string) bool {
	return slices.Contains([]string{"", "cyber", "cryptanalysis", "general_harms"}, category)
}

// readAnthropicUsage adds to the headline what it leaves out: compactions, advisors, and the attempts that were
// declined before a fallback model answered.
func readAnthropicUsage(usage gjson.Result, earlier report) report {
	c := countsOf(usage)
	headline := c.anthropic(earlier.headline)
	if headline == nil {
		return report{}
	}
	iterations := usage.Get("iterations")
	if !iterations.IsArray() {
		iterations = earlier.iterations
	}
	own := &pb.Usage{}
	var others []*pb.ModelUsage
	// After a fallback the call's own model is the first that was tried, and the headline is the last one's.
	fallback := iterations.Get(`#(type=="fallback_message").model`).Str
	var first string
	if fallback != "" {
		first = iterations.Get(`#(type=="message").model`).Str
	}
	usageOf := func(model string) *pb.Usage {
		i := slices.IndexFunc(others, func(other *pb.ModelUsage) bool { return other.GetModel() == model })
		switch {
		case i >= 0:
			return others[i].GetUsage()
		case model == first && model != "":
			return own
		case len(others) == wellformed.MaxOtherModels || !isName(model):
			c.isDoubtful = true
			return own
		}
		others = append(others, &pb.ModelUsage{Model: strings.Clone(model), Usage: &pb.Usage{}})
		return others[len(others)-1].GetUsage()
	}
	if first == "" {
		c.add(own, headline)
	} else {
		c.add(usageOf(fallback), headline)
	}
	declined, costUSD := earlier.declined, c.statedCost()
	for _, iteration := range iterations.ForEach {
		c.fields = fieldsOf(iteration)
		switch kind, model := iteration.Get("type").Str, iteration.Get("model").Str; {
		case kind == "compaction":
			c.add(own, c.anthropic(nil))
		case kind == "advisor_message":
			c.add(usageOf(model), c.anthropic(nil))
		case kind == "message" && first != "" && model != fallback:
			attempt, category := c.anthropic(nil), ""
			if len(declined) > 0 {
				category, declined = declined[0], declined[1:]
			}
			if attempt.GetOutputTokens() > 0 || !isFreeRefusal(category) {
				c.add(usageOf(model), attempt)
			}
		}
	}
	r := c.report(own)
	r.costUSD = costUSD
	r.others, r.headline, r.iterations, r.declined = others, headline, iterations, earlier.declined
	r.model, r.tier, r.options = cmp.Or(first, fallback), serviceTier(usage.Get("service_tier").Str), earlier.options
	for name, value := range anthropicOptions(func(field string) string { return usage.Get(field).Str }) {
		r.options = withOption(r.options, name, value)
	}
	return r
}

// anthropic reads one set of Anthropic's counts. In a stream they are cumulative, so each that is
// given replaces the earlier one. The 1h share of cache writes is often given only at the start.
func (c *counts) anthropic(earlier *pb.Usage) *pb.Usage {
	latest := func(path string, earlier int64) int64 {
		if count, given := c.find(path); given {
			return count
		}
		return earlier
	}
	_, hasInput := c.find("input_tokens")
	_, hasOutput := c.find("output_tokens")
	if !hasInput && !hasOutput {
		return nil
	}
	c.isDoubtful = c.isDoubtful || !hasOutput || !hasInput && earlier == nil
	u := &pb.Usage{
		InputTokens:         latest("input_tokens", earlier.GetInputTokens()),
		CacheReadTokens:     latest("cache_read_input_tokens", earlier.GetCacheReadTokens()),
		CacheWrite_1HTokens: latest("cache_creation.ephemeral_1h_input_tokens", earlier.GetCacheWrite_1HTokens()),
		OutputTokens:        latest("output_tokens", earlier.GetOutputTokens()),
		ReasoningTokens:     latest("output_tokens_details.thinking_tokens", earlier.GetReasoningTokens()),
		WebSearches:         latest("server_tool_use.web_search_requests", earlier.GetWebSearches()),
	}
	split := latest("cache_creation.ephemeral_5m_input_tokens", earlier.GetCacheWriteTokens()) +
		u.GetCacheWrite_1HTokens()
	u.CacheWriteTokens = latest("cache_creation_input_tokens", split)
	u.CacheWrite_1HTokens = min(u.GetCacheWrite_1HTokens(), u.GetCacheWriteTokens())
	u.CacheWriteTokens -= u.GetCacheWrite_1HTokens()
	if meter.InputTokens(u) == 0 { // some compatibles end with zeros for the input that they gave at the start
		u.InputTokens, u.CacheReadTokens = earlier.GetInputTokens(), earlier.GetCacheReadTokens()
		u.CacheWriteTokens, u.CacheWrite_1HTokens = earlier.GetCacheWriteTokens(), earlier.GetCacheWrite_1HTokens()
	}
	return c.report(u).usage
}

// add adds the classes that Anthropic has to a sum.
func (c *counts) add(sum, u *pb.Usage) {
	add := func(sum *int64, count, most int64) {
		*sum, c.isDoubtful = min(*sum+count, most), c.isDoubtful || *sum+count > most
	}
	add(&sum.InputTokens, u.GetInputTokens(), maxCount)
	add(&sum.CacheReadTokens, u.GetCacheReadTokens(), maxCount)
	add(&sum.CacheWriteTokens, u.GetCacheWriteTokens(), maxCount)
	add(&sum.CacheWrite_1HTokens, u.GetCacheWrite_1HTokens(), maxCount)
	add(&sum.OutputTokens, u.GetOutputTokens(), maxCount)
	add(&sum.ReasoningTokens, u.GetReasoningTokens(), maxCount)
	add(&sum.WebSearches, u.GetWebSearches(), maxSearches)
}
