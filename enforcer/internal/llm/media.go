package llm

import (
	"cmp"
	"math"
	"strconv"

	"github.com/tidwall/gjson"

	"github.com/tokentill/tokentill/internal/meter"
	"github.com/tokentill/tokentill/internal/price"
	pb "github.com/tokentill/tokentill/proto/tokentill/v1"
)

// The units of speech, besides tokens.
const (
	character meter.Class = "character"
	second    meter.Class = "second"
)

const (
	maxImages, maxFrames = 100, 100
	// defaultFrames is how many a GIF has unless its request says.
	defaultFrames = 9
	// OpenAI's prices for a minute imply about these rates of tokens, for speech of 15 characters a second.
	heardTokensPerSecond, transcriptTokensPerSecond = 17, 4
	spokenTokensPerCharacter                        = 1.5
	slowestSpeech                                   = 0.25
	// maxSeconds is longer than any recording that a provider takes.
	maxSeconds = 24 * 60 * 60
)

// PriceAt lets the request look up its model's price. A model that makes images or speech, or that hears it, is held
// and charged in tokens unless its price is by the piece.
func (r *Request) PriceAt(tariff func() *pb.Tariff) {
	if r.pieces.Class == "" || !price.IsByThePiece(tariff()) {
		return
	}
	pieces := &pb.Usage{}
	meter.AddQuantity(pieces, r.pieces.Class, r.pieces.Count)
	r.AlsoUses, r.Embedding, r.MaxOutputTokens = []*pb.ModelUsage{{Usage: pieces}}, true, nil
	if r.pieces.Class != second { // only the provider knows how long a recording is
		r.billed = pieces
	}
}

// readImages reads a generation, or an edit in JSON or in a form.
func (r *reader) readImages(top object) {
	r.Model, r.Stream, r.Embedding = top.text("model"), top.flag("stream"), true
	r.add(r.measureText(top.get("prompt").String()))
	images, _ := top.count("n", maxImages)
	r.pieces = meter.Quantity{Class: image, Count: max(images, 1)}

	frames := int64(1)
	if top.text("output_format") == "gif" {
		frames, _ = top.count("frame_count", maxFrames)
		frames = cmp.Or(frames, defaultFrames)
	}
	each := cmp.Or(map[string]int64{"low": imageToolTokens / 12, "medium": imageToolTokens / 3}[top.text("quality")],
		imageToolTokens)
	r.alsoUse("", meter.ImageOutput, r.pieces.Count*frames*each)
	if r.form != nil {
		r.alsoUse("", meter.ImageInput, int64(len(r.form.files()))*imageTokens)
	} else {
		r.alsoUse("", meter.ImageInput, top.get("images").Get("#").Int()*imageTokens)
	}
}

func (r *reader) readSpeech(top object) {
	r.Model, r.Stream, r.Embedding = top.text("model"), top.text("stream_format") == "sse", true
	text := top.text("input")
	r.add(r.measureText(text).plus(r.measureText(top.text("instructions"))))
	r.pieces = meter.Quantity{Class: character, Count: countCharacters(text)}
	speed := max(cmp.Or(top.get("speed").Num, 1), slowestSpeech)
	r.alsoUse("", meter.AudioOutput, int64(float64(r.pieces.Count)*spokenTokensPerCharacter/speed))
}

// readTranscription reads a translation too.
func (r *reader) readTranscription(top object) {
	r.Model, r.Stream, r.Embedding = top.text("model"), top.flag("stream"), true
	if r.form == nil || len(r.form.files()) == 0 {
		r.fail("file", "is required, in a multipart form")
		return
	}
	r.add(r.measureText(top.get("prompt").String()))
	r.pieces.Class = second
	for _, file := range r.form.files() {
		r.pieces.Count = min(r.pieces.Count+secondsOf(file), maxSeconds)
	}
	r.alsoUse("", meter.AudioInput, r.pieces.Count*heardTokensPerSecond)
	r.alsoUse("", meter.Output, r.pieces.Count*transcriptTokensPerSecond)
}

// readModeration reads a request that OpenAI does not bill, and reports no usage for.
func (r *reader) readModeration(top object) {
	r.Model, r.Embedding, r.billed = cmp.Or(top.text("model"), "omni-moderation-latest"), true, &pb.Usage{}
	r.add(r.measure("input", top.get("input"), 0))
}

// mediaShape is that of a reply whose output is not text to count.
func mediaShape() *shape {
	return shapeOf(kept{
		"usage": keepUsage, "error": noteError,
		"svg_usage": func(d *document, usage gjson.Result) { d.svgUsage = usage },
		"duration": func(d *document, seconds gjson.Result) { // all that a translation says
			if !d.usage.IsObject() {
				d.usage = gjson.Parse(`{"seconds":` + seconds.Raw + `}`)
			}
		},
	})
}

func readImageUsage(usage gjson.Result, _ report) report {
	used, cost := imageToolUsage(usage, 0, true), countsOf(usage).statedCost()
	if meter.InputTokens(used)+used.GetExtra()[string(meter.ImageOutput)] == 0 && cost == nil {
		return report{}
	}
	return report{usage: used, costUSD: cost}
}

func readSpeechUsage(usage gjson.Result, earlier report) report {
	r := readResponsesUsage(usage, earlier)
	if r.usage != nil {
		r.usage.AudioOutputTokens = r.usage.GetOutputTokens()
	}
	return r
}

func readTranscriptionUsage(usage gjson.Result, earlier report) report {
	if seconds := usage.Get("seconds").Float(); seconds > 0 && seconds <= maxSeconds {
		used := &pb.Usage{}
		meter.AddQuantity(used, second, int64(math.Ceil(seconds)))
		return report{usage: used, costUSD: countsOf(usage).statedCost()}
	}
	r := readResponsesUsage(usage, earlier)
	if r.usage != nil {
		text := countsOf(usage).optional("input_token_details.text_tokens")
		r.usage.AudioInputTokens = max(r.usage.GetInputTokens()-text, 0)
	}
	return r
}

// addMedia adds to a result what only the request says, and the model that wrote an SVG image.
func (r *Reply) addMedia(result *Result) {
	if isUnread := r.api == ""; r.billed != nil && (r.framing != nil || isUnread) && !r.failed {
		if !result.Final {
			result.Usage = &pb.Usage{}
		}
		for class, count := range r.billed.GetExtra() {
			meter.AddQuantity(result.Usage, meter.Class(class), count)
		}
		result.Final = true
	}
	author := r.svgUsage.Get("model").Str
	if written := readResponsesUsage(r.svgUsage, report{}).usage; written != nil && isName(author) {
		result.OtherModels = append(result.OtherModels, &pb.ModelUsage{Model: author, Usage: written})
	}
}

// geminiEmbeddingsShape adds up the counts that Vertex AI gives for each embedding, unless it gives a usage for all.
func geminiEmbeddingsShape() *shape {
	add := func(d *document, count gjson.Result) {
		if !d.usage.IsObject() || d.usage.Get("isSum").Bool() {
			sum := d.usage.Get("promptTokenCount").Int() + count.Int()
			d.usage = gjson.Parse(`{"isSum":true,"promptTokenCount":` + strconv.FormatInt(sum, 10) + `}`)
		}
	}
	return shapeOf(kept{
		"usageMetadata": keepUsage, "error": noteError,
		"predictions.embeddings.statistics.token_count": add, "embeddings.statistics.token_count": add,
	})
}

// readGeminiEmbeddingUsage takes images apart, as an embedding model has a rate of its own for them.
func readGeminiEmbeddingUsage(usage gjson.Result, earlier report) report {
	r := readGeminiUsage(usage, earlier)
	if r.usage != nil {
		c, text := countsOf(usage), r.usage.GetInputTokens()-r.usage.GetAudioInputTokens()
		images := c.take(&text, c.optional(`promptTokensDetails.#(modality=="IMAGE").tokenCount`))
		r.usage.InputTokens -= images
		meter.AddQuantity(r.usage, meter.ImageInput, images)
	}
	return r
}
