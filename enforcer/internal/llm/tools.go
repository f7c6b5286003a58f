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

// The units of the tools that providers run themselves, besides web searches.
const (
	fileSearch      meter.Class = "file_search"
	codeInterpreter meter.Class = "code_interpreter"
	codeExecution   meter.Class = "code_execution"
	imageSearch     meter.Class = "image_search"
	mapsSearch      meter.Class = "maps_search"
	image           meter.Class = "image"
)

const (
	// imageTool is the type of OpenAI's image tool, and stands for its model where that is not known.
	imageTool = meter.UnnamedImageModel
	// imageToolTokens is about what one large image of high quality takes.
	imageToolTokens = 6000
	// geminiImageTokens is what one of Gemini's images takes, and adviceTokens about what an advisor writes.
	geminiImageTokens, adviceTokens = 1290, 2048
	// webResultTokens is about what one search or fetch adds to the input.
	webResultTokens = 10_000
)

// paidTools has a row for each tool that is billed by use.
var paidTools = [...]struct {
	class meter.Class
	// requested starts the type of the tool in a request, and shown is the type of an output item that uses it.
	requested, shown string
	// once is true if any number of uses in a call is billed as one.
	once bool
}{
	{class: meter.WebSearch, requested: "web_search"},
	{class: meter.WebSearchPreview, requested: "web_search_preview"},
	{class: fileSearch, requested: "file_search", shown: "file_search_call"},
	{class: codeInterpreter, requested: "code_interpreter", shown: "code_interpreter_call", once: true},
	{class: codeExecution, requested: "code_execution", shown: "bash_code_execution_tool_result", once: true},
	{class: image, shown: "image_generation_call"},
	{class: imageSearch},
	{class: mapsSearch},
}

// toolUses counts the uses of each of paidTools.
type toolUses [len(paidTools)]int64

func (u *toolUses) of(class meter.Class) *int64 {
	for i, tool := range paidTools {
		if tool.class == class {
			return &u[i]
		}
	}
	panic("no paid tool has the class " + class)
}

// countTool counts an output item by its type.
func countTool(d *document, itemType gjson.Result) {
	kind := itemType.Str
	d.hasOutput = d.hasOutput || strings.HasSuffix(kind, "_call") || strings.Contains(kind, "tool_")
	d.reasons = d.reasons || strings.HasSuffix(kind, "thinking")
	d.usesWebTool = d.usesWebTool || strings.HasPrefix(kind, "web_")
	d.usesShell = d.usesShell || kind == "shell_call"
	switch kind {
	case "web_search_tool_result":
		d.searchResults++
	case "web_fetch_tool_result":
		d.fetchResults++
	}
	for i, tool := range paidTools {
		if tool.shown != "" && (kind == tool.shown ||
			tool.class == codeExecution && kind == "code_execution_tool_result") {
			d.tools[i]++
		}
	}
}

// isSearchModel says whether a model is one of Chat's that are billed a search for each call, and report none.
func isSearchModel(model string) bool {
	return strings.Contains(model, "-search-preview") || strings.Contains(model, "-search-api")
}

// alsoUse notes something that a request asks for and may be billed. model is "" for the request's own.
func (r *reader) alsoUse(model string, class meter.Class, count int64) {
	i := slices.IndexFunc(r.AlsoUses, func(also *pb.ModelUsage) bool { return also.GetModel() == model })
	if i < 0 && len(r.AlsoUses) == wellformed.MaxOtherModels {
		r.fail("tools", "name more than %d models", wellformed.MaxOtherModels)
		return
	}
	if i < 0 {
		i, r.AlsoUses = len(r.AlsoUses), append(r.AlsoUses, &pb.ModelUsage{
			Model: strings.Clone(model), Usage: &pb.Usage{},
		})
	}
	meter.AddQuantity(r.AlsoUses[i].GetUsage(), class, count)
}

// readTools finds the paid tools of a request to OpenAI or Anthropic.
func (r *reader) readTools(top object) {
	var uses toolUses
	hasWebTool := false
	for m := range r.children(top.get("tools")) {
		if !m.value.IsObject() {
			continue
		}
		tool := r.object("tools", m.value)
		kind := tool.text("type")
		hasWebTool = hasWebTool || strings.HasPrefix(kind, "web_")
		switch {
		case kind == imageTool:
			r.imageModel = strings.Clone(tool.text("model"))
			r.alsoUse(cmp.Or(r.imageModel, imageTool), meter.ImageOutput, imageToolTokens)
		case strings.HasPrefix(kind, "advisor"):
			r.advisors = append(r.advisors, tool.text("model"))
		case kind == "shell" && strings.HasPrefix(tool.child("environment").text("type"), "container"):
			r.hostsShell, *uses.of(codeInterpreter) = true, 1
		}
		for i, paid := range paidTools {
			if paid.requested != "" && strings.HasPrefix(kind, paid.requested) {
				uses[i] = 1
			}
		}
	}
	if *uses.of(meter.WebSearchPreview) > 0 { // its type starts with web_search too
		r.searchesArePreview, *uses.of(meter.WebSearch) = true, 0
	}
	if hasWebTool { // Anthropic does not bill code execution beside its web tools
		*uses.of(codeExecution) = 0
	}
	for i, count := range uses {
		if count > 0 {
			r.alsoUse("", paidTools[i].class, count)
		}
	}
}

// holdAdvice holds one consultation of each advisor, which reads the whole prompt.
func (r *reader) holdAdvice() {
	for _, model := range r.advisors {
		r.alsoUse(model, meter.Input, r.InputTokens)
		r.alsoUse(model, meter.Output, adviceTokens)
	}
}

// readSearchModel holds the search that each call to one of Chat's search models is billed.
func (r *reader) readSearchModel(top object) {
	if !isSearchModel(r.Model) {
		return
	}
	sizes := map[string]meter.Class{"low": meter.WebSearchLow, "high": meter.WebSearchHigh}
	r.searchClass = cmp.Or(sizes[top.child("web_search_options").text("search_context_size")], meter.WebSearch)
	r.alsoUse("", r.searchClass, 1)
}

// readPlugins holds a search for OpenRouter's web plugin beside a free model, which would otherwise pass a spent limit.
// The reply states the cost, so other models need no price for it.
func (r *reader) readPlugins(top object) {
	if !strings.Contains(r.Model, ":free") {
		return
	}
	for plugin := range top.items("plugins") {
		if plugin.Get("id").Str == "web" {
			r.alsoUse("", meter.WebSearch, 1)
			return
		}
	}
}

// readCacheLifetime finds OpenAI's 12-hour cache, in a request's options or in one of its breakpoints.
func (r *reader) readCacheLifetime(options object) {
	if options.text("ttl") == "12h" {
		r.alsoUse("", meter.CacheWrite12h, 1)
	}
}

func (r *reader) readGeminiTools(top object) {
	read := func(value gjson.Result) {
		if !value.IsObject() {
			return
		}
		tool := r.object("tools", value)
		if tool.has("googleSearch") || tool.has("googleSearchRetrieval") {
			r.alsoUse("", meter.WebSearch, 1)
		}
		if tool.child("googleSearch").child("searchTypes").has("imageSearch") {
			r.alsoUse("", imageSearch, 1)
		}
		if tool.has("googleMaps") {
			r.alsoUse("", mapsSearch, 1)
		}
	}
	for value := range top.items("tools") {
		read(value)
	}
	for modality := range top.child("generationConfig").items("responseModalities") {
		if strings.EqualFold(modality.Str, "image") {
			r.alsoUse("", meter.ImageOutput, geminiImageTokens)
		}
	}
}

// imageToolUsage returns what OpenAI's image tool used: its tokens if they are reported, or else its images. In an
// estimate those stand as tokens, which is what such models are priced by.
func imageToolUsage(reported gjson.Result, images int64, final bool) *pb.Usage {
	c, usage := countsOf(reported), &pb.Usage{}
	input, output := c.optional("input_tokens"), c.optional("output_tokens")
	if input+output == 0 && final {
		meter.AddQuantity(usage, image, images)
		return usage
	}
	output = cmp.Or(output, images*imageToolTokens)
	imageInput := c.take(&input, c.optional("input_tokens_details.image_tokens"))
	meter.AddQuantity(usage, meter.ImageCacheRead,
		c.take(&imageInput, c.optional("cached_tokens_details.cached_image_tokens")))
	meter.AddQuantity(usage, meter.ImageInput, imageInput)
	usage.CacheReadTokens = c.take(&input, c.optional("cached_tokens_details.cached_text_tokens"))
	usage.OutputTokens = c.take(&output, c.optional("output_tokens_details.text_tokens"))
	usage.InputTokens = input
	meter.AddQuantity(usage, meter.ImageOutput, output)
	return usage
}
