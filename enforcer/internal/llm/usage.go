package llm

import (
	"cmp"

	"github.com/shopspring/decimal"
	"github.com/tidwall/gjson"

	"github.com/tokentill/tokentill/internal/invalid"
	"github.com/tokentill/tokentill/internal/meter"
	pb "github.com/tokentill/tokentill/proto/tokentill/v1"
)

// No call uses more than these, so a higher count is a fault of the provider's.
const (
	maxCount     = 100_000_000
	maxSearches  = 10_000
	maxStatedUSD = 100_000
	// maxHiddenReasoning bounds the reasoning that is inferred from a total alone.
	maxHiddenReasoning = 1_000_000
)

// report is a provider's usage object, put into disjoint classes.
type report struct {
	// usage is nil if the object has no counts.
	usage   *pb.Usage
	others  []*pb.ModelUsage
	tier    *string
	options map[string]string
	// model is the one that usage is for, where that is not the one that the reply names.
	model string
	// costUSD is the cost that the provider states.
	costUSD *string
	// toolInput is the part of the input that Gemini's tools added.
	toolInput int64
	// isDoubtful is true if a count was missing, impossible or at odds with another.
	isDoubtful bool
	// headline is Anthropic's usage without its iterations, and iterations is the latest list of them.
	headline   *pb.Usage
	iterations gjson.Result
	// declined has the refusal category of each attempt before the one that answered.
	declined []string
}

func readChatUsage(usage gjson.Result, _ report) report {
	return readOpenAIUsage(usage, "prompt_tokens", "completion_tokens")
}

func readResponsesUsage(usage gjson.Result, _ report) report {
	return readOpenAIUsage(usage, "input_tokens", "output_tokens")
}

// readOpenAIUsage reads the counts of OpenAI and its compatibles. Cached tokens are inside the input
// and reasoning inside the output, unless the total shows that they were left out.
func readOpenAIUsage(usage gjson.Result, inputName, outputName string) report {
	c := countsOf(usage)
	input, hasInput := c.find(inputName)
	output, hasOutput := c.find(outputName)
	total, hasTotal := c.find("total_tokens")
	switch {
	case !hasInput && !hasOutput:
		return report{}
	case !hasOutput && hasTotal && total >= input:
		output = total - input
	case !hasInput || !hasOutput:
		c.isDoubtful = true
	}
	in, out := c.within(inputName+"_details"), c.within(outputName+"_details")
	read := max(in("cached_tokens"),
		c.optional("prompt_cache_hit_tokens", "num_cached_tokens", "cached_tokens", "cache_read_input_tokens"))
	written := max(in("cache_write_tokens", "cache_creation_tokens", "cache_creation_input_tokens"),
		c.optional("cache_creation_input_tokens"))
	reasoning := max(out("reasoning_tokens"), c.optional("reasoning_tokens"))
	// Perplexity bills its reasoning and citations apart, and leaves them out of every other count.
	isPerplexity := cmp.Or(c.get("citation_tokens"), c.get("num_search_queries"), c.get("search_context_size")) != ""
	if isPerplexity {
		reasoning = 0
	}
	switch unlisted := total - input - output; {
	case unlisted <= 0 || !hasInput:
	case unlisted != reasoning && (unlisted == read+written || unlisted == read || unlisted == written):
		input += unlisted
	case unlisted != reasoning && unlisted > maxHiddenReasoning:
		c.isDoubtful = true
	default:
		output, reasoning = output+unlisted, max(reasoning, unlisted)
	}
	u := &pb.Usage{
		OutputTokens: output, ReasoningTokens: reasoning, AudioOutputTokens: out("audio_tokens"),
		WebSearches: c.optional("server_tool_use.web_search_requests",
			"server_side_tool_usage_details.web_search_calls",
			"server_tool_use_details.web_search_requests", "num_search_queries"),
	}
	u.CacheReadTokens, u.CacheWriteTokens = c.take(&input, read), c.take(&input, written)
	u.CacheWrite_1HTokens = c.take(&u.CacheWriteTokens,
		in("cache_creation_token_details.ephemeral_1h_input_tokens"))
	meter.AddQuantity(u, meter.CacheWrite12h,
		c.take(&u.CacheWriteTokens, in("cache_write_tokens_details.ttl_12h_tokens")))
	meter.AddQuantity(u, meter.ImageOutput, c.take(&u.OutputTokens, out("image_tokens")))
	if isPerplexity {
		meter.AddQuantity(u, meter.Reasoning, c.optional("reasoning_tokens"))
		meter.AddQuantity(u, meter.Citation, c.optional("citation_tokens"))
		u.WebSearches = max(u.GetWebSearches(), 1)
	}
	audio := in("audio_tokens")
	u.AudioCacheReadTokens = max(in("cached_tokens_details.audio_tokens"), audio-input)
	u.InputTokens, u.AudioInputTokens = input, max(audio-u.GetAudioCacheReadTokens(), 0)
	r := c.report(u)
	r.costUSD = c.statedCost()
	return r
}

// statedCost returns the cost that OpenRouter, Perplexity or xAI gives in a usage object, or nil.
func (c *counts) statedCost() *string {
	for _, stated := range [...]struct {
		path     string
		exponent int32
	}{{"cost", 0}, {"cost.total_cost", 0}, {"cost_in_usd_ticks", -10}} {
		cost, given := c.amount(stated.path)
		if !given {
			continue
		}
		// With the customer's own key, OpenRouter's cost is only its fee.
		if gjson.Parse(c.get("is_byok")).Bool() {
			upstream, given := c.amount("cost_details.upstream_inference_cost")
			if !given {
				return nil
			}
			cost = cost.Add(upstream)
		}
		cost = cost.Shift(stated.exponent).RoundBank(9)
		if !cost.IsNegative() && cost.LessThanOrEqual(decimal.New(maxStatedUSD, 0)) {
			return new(cost.String())
		}
	}
	return nil
}

func (c *counts) amount(path string) (amount decimal.Decimal, given bool) {
	if raw := c.get(path); raw != "" {
		amount, err := meter.ParseExact(raw)
		return amount, err == nil
	}
	return amount, false
}

func readEmbeddingUsage(usage gjson.Result, _ report) report {
	c := countsOf(usage)
	input, given := c.find("prompt_tokens", "total_tokens")
	if !given {
		return report{}
	}
	r := c.report(&pb.Usage{InputTokens: input})
	r.costUSD = c.statedCost()
	return r
}

func isName(model string) bool {
	var faults invalid.Fields
	invalid.In(&faults).RequiredName("model", model)
	return len(faults) == 0
}

// readGeminiUsage reads counts of which any may be left out for being 0. Cached tokens are inside
// the prompt, while thoughts and what tools add to the prompt are additional.
func readGeminiUsage(usage gjson.Result, _ report) report {
	c := countsOf(usage)
	prompt, hasPrompt := c.find("promptTokenCount")
	answer, hasAnswer := c.find("candidatesTokenCount")
	if !hasPrompt && !hasAnswer {
		return report{}
	}
	audio := func(details string) int64 { return c.optional(details + `.#(modality=="AUDIO").tokenCount`) }
	thoughts, fromTools := c.optional("thoughtsTokenCount"), c.optional("toolUsePromptTokenCount")
	if c.optional("totalTokenCount") == prompt+fromTools+answer && answer >= thoughts {
		answer -= thoughts // this model counts its thoughts inside the answer
	}
	u := &pb.Usage{
		CacheReadTokens:      c.take(&prompt, c.optional("cachedContentTokenCount")),
		AudioCacheReadTokens: audio("cacheTokensDetails"),
		OutputTokens:         answer + thoughts, ReasoningTokens: thoughts,
		AudioOutputTokens: audio("candidatesTokensDetails"),
	}
	u.InputTokens = prompt + fromTools
	meter.AddQuantity(u, meter.ImageOutput,
		c.take(&u.OutputTokens, c.optional(`candidatesTokensDetails.#(modality=="IMAGE").tokenCount`)))
	u.AudioInputTokens = max(audio("promptTokensDetails")-u.GetAudioCacheReadTokens(), 0) +
		audio("toolUsePromptTokensDetails")
	c.isDoubtful = c.isDoubtful || !hasPrompt
	r := c.report(u)
	r.toolInput = fromTools
	r.tier = cmp.Or(serviceTier(usage.Get("serviceTier").Str), serviceTier(usage.Get("trafficType").Str))
	return r
}

// readBedrockUsage reads counts whose cached tokens are additional.
func readBedrockUsage(usage gjson.Result, _ report) report {
	c := countsOf(usage)
	input, hasInput := c.find("inputTokens", "inputTokenCount")
	output, hasOutput := c.find("outputTokens", "outputTokenCount")
	if !hasInput && !hasOutput {
		return report{}
	}
	c.isDoubtful = c.isDoubtful || !hasInput || !hasOutput
	u := &pb.Usage{
		InputTokens: input, OutputTokens: output,
		CacheReadTokens:  c.optional("cacheReadInputTokens", "cacheReadInputTokenCount"),
		CacheWriteTokens: c.optional("cacheWriteInputTokens", "cacheWriteInputTokenCount"),
	}
	u.CacheWrite_1HTokens = c.take(&u.CacheWriteTokens, c.optional(`cacheDetails.#(ttl=="1h").inputTokens`))
	return c.report(u)
}
