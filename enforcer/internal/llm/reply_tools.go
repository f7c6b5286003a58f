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

func (r *Reply) takeTools(d *document) {
	for i, count := range d.tools {
		if d.isIncrement {
			r.toolsStreamed[i] += count
		} else {
			r.toolsListed[i] = max(r.toolsListed[i], count)
		}
	}
	r.usesWebTool, r.paysForToolInput = r.usesWebTool || d.usesWebTool, r.paysForToolInput || d.paysForToolInput
	r.imageModel = cmp.Or(d.imageModel, r.imageModel)
	r.usesShell, r.reasons = r.usesShell || d.usesShell, r.reasons || d.reasons
	r.searchesArePreview = r.searchesArePreview || d.offersPreview
	r.searchResults, r.fetchResults = r.searchResults+d.searchResults, r.fetchResults+d.fetchResults
	if d.toolUsage.IsObject() {
		r.toolUsage = d.toolUsage
	}
}

// addTools adds to a result the uses of paid tools that the reply showed and its usage did not count.
func (r *Reply) addTools(result *Result) {
	uses := r.countTools(*result)
	if !result.Final && !r.searchesAreFree {
		results := *uses.of(meter.WebSearch) + *uses.of(meter.WebSearchPreview) + min(r.fetchResults, maxSearches)
		result.ToolInputTokens = results * webResultTokens
	}
	if used := imageToolUsage(r.toolUsage.Get("image_gen"), *uses.of(image), result.Final); used.SizeVT() > 0 {
		model := imageTool
		if isName(r.imageModel) {
			model = strings.Clone(r.imageModel)
		}
		result.OtherModels = append(slices.Clip(result.OtherModels), &pb.ModelUsage{Model: model, Usage: used})
	}
	*uses.of(image) = 0

	add := func(class meter.Class, count int64) {
		if count > 0 {
			result.Usage = cmp.Or(result.Usage, &pb.Usage{})
			meter.AddQuantity(result.Usage, class, count)
		}
	}
	for i, count := range uses {
		add(paidTools[i].class, count)
	}
	if (r.searchClass != "" || isSearchModel(r.model)) && result.Usage.GetWebSearches() == 0 {
		add(cmp.Or(r.searchClass, meter.WebSearch), 1)
	}
	// A tool that is not known here is a unit of its own name, so that it shows as unpriced.
	for name, reported := range r.toolUsage.ForEach {
		class := meter.Class(keyword(name.Str))
		isNew := class != "image_gen" && class != "" && class.IsExtra() && !class.IsTokens() &&
			result.Usage.GetExtra()[string(class)] == 0
		if isNew && hasCount(reported) && len(result.Usage.GetExtra()) < wellformed.MaxExtraClasses {
			add(class, 1)
		}
	}
	if uses != (toolUses{}) && r.searchesAreFree && !r.paysForToolInput {
		result.Usage.InputTokens -= r.report.toolInput
		result.Usage.AudioInputTokens = min(result.Usage.GetAudioInputTokens(), result.Usage.GetInputTokens())
	}
}

// countTools returns the uses to bill that the result's usage does not have.
func (r *Reply) countTools(result Result) (uses toolUses) {
	for i, tool := range paidTools {
		uses[i] = min(max(r.toolsListed[i], r.toolsStreamed[i]), maxSearches)
		if tool.once {
			uses[i] = min(uses[i], 1)
		}
	}
	searches := uses.of(meter.WebSearch)
	billed, stated := wholeNumber(r.toolUsage.Get("web_search.num_requests"), maxSearches)
	switch {
	case result.Usage.GetWebSearches() > 0:
		*searches = 0
	case stated && result.Final:
		*searches = billed
	case strings.Contains(r.model, "gemini-1.") || strings.Contains(r.model, "gemini-2."): // billed by the prompt
		*searches = min(*searches, 1)
	case !result.Final:
		*searches = min(*searches+r.searchResults, maxSearches)
	}
	if r.searchesArePreview {
		*uses.of(meter.WebSearchPreview), *searches = *searches, 0
	}
	if r.usesWebTool {
		*uses.of(codeExecution) = 0
	}
	if r.usesShell && r.hostsShell {
		*uses.of(codeInterpreter) = 1
	}
	return uses
}

// hasCount says whether an object has a number above 0 in it.
func hasCount(object gjson.Result) bool {
	for _, value := range object.ForEach {
		if value.Num > 0 {
			return true
		}
	}
	return false
}
