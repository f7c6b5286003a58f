package llm

import (
	"cmp"
	"encoding/base64"
	"slices"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/tokentill/tokentill/internal/meter"
	"github.com/tokentill/tokentill/internal/meter/wellformed"
	pb "github.com/tokentill/tokentill/proto/tokentill/v1"
)

// Reply reads a reply as it passes: whole or streamed, decompressed, and cut at any byte. It tells
// the framing from the first bytes, keeps no text, and takes memory that does not grow with the
// reply. It is not safe for concurrent use.
type Reply struct {
	api     API
	dialect dialect
	scanner scanner
	framing framing
	// isWhole is true if the reply is one JSON document.
	isWhole bool

	// fromHeader is the usage that came before the body, if any did.
	report, fromHeader report
	stored             Stored
	svgUsage           gjson.Result
	// hidesOutput is true if the reply does not show how much was written: it is not text, or the call was cancelled.
	hidesOutput bool
	tier        *string
	hints
	model string
	// toolsListed is the most uses that one document listed, and toolsStreamed the sum of those that came one by one.
	toolsListed, toolsStreamed               toolUses
	toolUsage                                gjson.Result
	searchResults, fetchResults              int64
	usesWebTool, usesShell, paysForToolInput bool
	// searchesAreFree is true for Gemini, which does not bill what its search and maps add to the prompt.
	searchesAreFree bool
	// marksReasoning is true for an API that opens a block wherever the model reasons, and reasons once it has.
	marksReasoning, reasons bool
	// isFreeRefusal is true after a refusal in a category that is free unless there was output.
	isFreeRefusal          bool
	hasOutput, isTruncated bool
	// finished is true once the output has ended, and final if the usage came no earlier.
	finished, final bool
	// isCurrent is true if the usage could be final, as no output has come since.
	isCurrent    bool
	failed       bool
	outputTokens int64
}

// NewReply returns a reader for one reply. For an unknown API it finds nothing.
func NewReply(api API) *Reply {
	r := &Reply{
		dialect: dialects[api], searchesAreFree: api == GeminiGenerateContent, marksReasoning: api == AnthropicMessages,
		api: api, hidesOutput: api.hidesOutput(),
	}
	r.scanner = scanner{root: cmp.Or(r.dialect.shape, &shape{}), emit: r.take}
	return r
}

// NewReplyOf is NewReply for a call to a model, which the reply need not name.
func NewReplyOf(api API, model string) *Reply {
	reply := NewReply(api)
	if api == OpenAIChat && isSearchModel(model) {
		reply.searchClass = meter.WebSearch
	}
	return reply
}

// NewReply returns a reader for the reply to the request. It does not keep the request in memory.
func (r *Request) NewReply() *Reply {
	reply := NewReply(r.api)
	reply.hints = r.hints
	return reply
}

// Again returns a reader for another copy of the same reply.
func (r *Reply) Again() *Reply {
	again := NewReply(r.api)
	again.hints = r.hints
	return again
}

// Write implements io.Writer. It never fails: what cannot be read reports no usage.
func (r *Reply) Write(p []byte) (int, error) {
	const spaceOrByteOrderMark = whiteSpace + "\ufeff"
	rest := p
	for ; r.framing == nil && len(rest) > 0; rest = rest[1:] {
		if strings.IndexByte(spaceOrByteOrderMark, rest[0]) < 0 {
			r.start(rest[0])
			break
		}
	}
	if r.framing != nil {
		r.framing.write(rest)
	}
	return len(p), nil
}

// HasOutput says whether any of the model's text has come.
func (r *Reply) HasOutput() bool { return r.outputTokens > 0 }

// IsFinished says whether the model has ended its output, so that only the usage is still to come.
func (r *Reply) IsFinished() bool { return r.finished }

func (r *Reply) start(first byte) {
	switch first {
	case '{', '[':
		r.framing, r.isWhole = &r.scanner, first == '{'
	case 0, 1: // the top byte of a message's length
		r.framing = &eventStream{take: r.takePayload}
	default:
		r.framing = &serverSentEvents{to: &r.scanner, done: func() { r.final = r.isCurrent }}
	}
}

// take adds one document, which is an event or the whole reply, to what is known.
func (r *Reply) take(d *document) {
	r.failed = r.failed || d.failed
	r.finished = r.finished || d.finished || r.isWhole && !d.isTruncated
	r.tier = cmp.Or(d.tier, r.tier)
	r.model, r.isTruncated = cmp.Or(d.model, r.model), d.isTruncated
	r.hasOutput = r.hasOutput || d.hasOutput
	r.isFreeRefusal = r.isFreeRefusal || d.refused && isFreeRefusal(d.refusalCategory)
	if len(r.report.declined) < wellformed.MaxOtherModels {
		r.report.declined = append(slices.Clip(r.report.declined), d.declined...)
	}
	r.takeTools(d)
	r.stored.take(d.stored)
	r.hidesOutput = r.hidesOutput || d.cancelled
	if d.svgUsage.IsObject() {
		r.svgUsage = d.svgUsage
	}
	if d.textTokens > 0 && !d.isMedia {
		r.outputTokens = min(r.outputTokens+d.textTokens, maxCount)
		r.isCurrent, r.final = false, false
	}
	if !d.usage.IsObject() {
		return
	}
	if report := r.dialect.read(d.usage, r.report); report.usage != nil {
		r.report, r.tier = report, cmp.Or(report.tier, r.tier)
		r.isCurrent = !d.isInterim
		r.final = r.isCurrent && (r.finished || !d.hasChoices && r.dialect.endsWithUsage)
	}
}

// takePayload reads one message of an AWS event stream. Converse's are its events. InvokeModel's wrap the
// model's own events in base64, and the last one adds Bedrock's count.
func (r *Reply) takePayload(payload []byte) {
	wrapped := gjson.GetBytes(payload, "bytes")
	r.failed = r.failed || gjson.GetBytes(payload, "message").Type == gjson.String
	if wrapped.Type == gjson.String {
		payload, _ = base64.StdEncoding.DecodeString(wrapped.Str) // what cannot be decoded reports no usage
	}
	r.scanner.write(payload)
	r.scanner.flush()
	if metrics := gjson.GetBytes(payload, "amazon-bedrock-invocationMetrics"); metrics.IsObject() && !r.final {
		if report := readBedrockUsage(metrics, r.report); report.usage != nil {
			r.report, r.final = report, true
		}
	}
}

// Result returns what has been written so far. More may be written afterwards.
func (r *Reply) Result() Result {
	seen := *r
	if d, isOpen := r.scanner.unfinished(); isOpen {
		seen.take(&d)
	}
	if !seen.final && seen.fromHeader.usage != nil {
		seen.report, seen.final = seen.fromHeader, true
	}
	result := Result{
		Usage: seen.report.usage.CloneVT(), OtherModels: seen.report.others, ServiceTier: seen.tier,
		Options: seen.report.options, CostUSD: seen.report.costUSD,
		Final: seen.final && !seen.report.isDoubtful, Failed: seen.failed, OutputTokens: seen.outputTokens,
		OutputUnseen: seen.framing == nil || seen.isWhole && seen.isTruncated || seen.hidesOutput,
	}
	if model := cmp.Or(seen.report.model, seen.model); isName(model) {
		result.Model = strings.Clone(model)
	}
	result.ShowsNoReasoning = seen.marksReasoning && !seen.reasons && seen.outputTokens > 0
	counted := meter.InputTokens(result.Usage)+result.Usage.GetOutputTokens() > 0
	// Some servers fill the counts with zeros, which no reply with output can have used.
	if (seen.outputTokens > 0 || seen.hidesOutput && len(result.Usage.GetExtra()) == 0 && result.CostUSD == nil) &&
		!counted && len(result.OtherModels) == 0 {
		result.Final = false
	}
	hasOutput := seen.outputTokens > 0 || seen.hasOutput
	result.OnlyError = seen.failed && !hasOutput && (!result.Final || !counted)
	switch {
	case result.OnlyError:
	case seen.isFreeRefusal && result.Final && !hasOutput && result.Usage.GetOutputTokens() == 0 &&
		len(result.OtherModels) == 0:
		result.Usage, result.CostUSD = &pb.Usage{}, new("0")
	default:
		seen.addTools(&result)
		seen.addMedia(&result)
	}
	return result
}
