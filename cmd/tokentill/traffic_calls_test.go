package main

import (
	"bytes"
	"compress/gzip"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/tokentill/tokentill/internal/engine/enginetest"
)

// trafficCall is a request of BenchmarkTraffic's, and the pieces of its reply.
type trafficCall struct {
	name, provider, path string
	body                 []byte
	reply                []string
}

// answer paces a stream, so that its events arrive one by one.
func (c trafficCall) answer(w http.ResponseWriter, r *http.Request) {
	_, _ = io.Copy(io.Discard, r.Body)
	for name, value := range map[string]string{
		"Content-Type": "application/json", "X-Request-Id": "req_1", "Openai-Processing-Ms": "250",
		"Openai-Organization": "acme", "X-Ratelimit-Remaining-Tokens": "100000", "X-Content-Type-Options": "nosniff",
	} {
		w.Header().Set(name, value)
	}
	if len(c.reply) == 1 {
		if strings.HasPrefix(c.reply[0], "\x1f\x8b") {
			w.Header().Set("Content-Encoding", "gzip")
		}
		_, _ = io.WriteString(w, c.reply[0])
		return
	}
	w.Header().Set("Content-Type", "text/event-stream")
	for _, event := range c.reply {
		_, _ = io.WriteString(w, "data: "+event+"\n\n")
		_ = http.NewResponseController(w).Flush()
		time.Sleep(time.Millisecond)
	}
}

// fill puts values into a JSON template, each at its %s.
func fill(template string, values ...any) json.RawMessage {
	for i, value := range values {
		var encoded bytes.Buffer
		encoder := json.NewEncoder(&encoded)
		encoder.SetEscapeHTML(false)
		_ = encoder.Encode(value) // they are strings and JSON
		values[i] = bytes.TrimSpace(encoded.Bytes())
	}
	return fmt.Appendf(nil, template, values...)
}

// textOf returns a function that reads on in some of the project's own files, round and round.
func textOf(b *testing.B, pattern string) func(bytes int) string {
	paths, err := filepath.Glob(filepath.Join(enginetest.Root(), pattern))
	require.NoError(b, err)
	require.NotEmpty(b, paths)
	var unread []byte
	var next int
	return func(bytes int) string {
		for ; len(unread) < bytes; next++ {
			text, err := os.ReadFile(paths[next%len(paths)])
			require.NoError(b, err)
			unread = append(unread, text...)
		}
		text := unread[:bytes]
		unread = unread[bytes:]
		return strings.ToValidUTF8(string(text), "")
	}
}

// trafficAPI has the templates of one API. A turn takes the model's words, a tool's arguments and its result.
type trafficAPI struct {
	provider, path, request, tool, turn, reply string
}

var trafficAPIs = map[string]trafficAPI{
	"chat": {
		"openai", "/v1/chat/completions", `{"model":"big","max_tokens":500,"tools":%s,"messages":%s}`,
		`{"type":"function","function":{"name":"read","description":%s,"parameters":%s}}`,
		`{"role":"assistant","content":%s,"tool_calls":[{"id":"call_1","type":"function","function":{"name":"read","arguments":%s}}]},{"role":"tool","tool_call_id":"call_1","content":%s}`,
		`{"id":"c","object":"chat.completion","model":"big","choices":[{"index":0,"message":{"role":"assistant","content":%s},"finish_reason":"stop"}],"usage":{"prompt_tokens":1000,"completion_tokens":100,"total_tokens":1100}}`,
	},
	"responses": {
		"openai", "/v1/responses", `{"model":"big","max_output_tokens":500,"store":false,"tools":%s,"input":%s}`,
		`{"type":"function","name":"read","description":%s,"parameters":%s}`,
		`{"role":"assistant","content":[{"type":"output_text","text":%s}]},{"type":"function_call","call_id":"call_1","name":"read","arguments":%s},{"type":"function_call_output","call_id":"call_1","output":%s}`,
		`{"id":"r","status":"completed","output":[{"type":"message","content":[{"type":"output_text","text":%s}]}],"usage":{"input_tokens":1000,"output_tokens":100}}`,
	},
	"anthropic": {
		"anthropic", "/v1/messages", `{"model":"big","max_tokens":500,"tools":%s,"messages":%s}`,
		`{"name":"read","description":%s,"input_schema":%s}`,
		`{"role":"assistant","content":[{"type":"text","text":%s},{"type":"tool_use","id":"call_1","name":"read","input":{"command":%s}}]},{"role":"user","content":[{"type":"tool_result","tool_use_id":"call_1","content":%s}]}`,
		`{"id":"m","type":"message","content":[{"type":"text","text":%s}],"stop_reason":"end_turn","usage":{"input_tokens":1000,"output_tokens":100}}`,
	},
	"gemini": {
		"gemini", "/v1beta/models/big:generateContent",
		`{"generationConfig":{"maxOutputTokens":500},"tools":[{"functionDeclarations":%s}],"contents":%s}`,
		`{"name":"read","description":%s,"parameters":%s}`,
		`{"role":"model","parts":[{"text":%s},{"functionCall":{"name":"read","args":{"command":%s}}}]},{"role":"user","parts":[{"functionResponse":{"name":"read","response":{"output":%s}}}]}`,
		`{"candidates":[{"content":{"parts":[{"text":%s}]},"finishReason":"STOP"}],"usageMetadata":{"promptTokenCount":1000,"candidatesTokenCount":100,"totalTokenCount":1100}}`,
	},
}

// trafficCalls returns the usual calls, and then some that are ten times larger. Their prose is the manual, and their
// code is the project's.
func trafficCalls(b *testing.B) []trafficCall {
	prose, code := textOf(b, "docs/*.md"), textOf(b, "internal/*/*.go")
	chat := func(name string, content any) trafficCall {
		api := trafficAPIs["chat"]
		return trafficCall{
			name, api.provider, api.path,
			fill(`{"model":"big","max_tokens":500,"messages":[{"role":"user","content":%s}]}`, content),
			[]string{string(fill(api.reply, prose(400)))},
		}
	}
	agent := func(name string, api trafficAPI, bytes int) trafficCall {
		var tools []json.RawMessage
		for range 20 {
			tools = append(tools, fill(api.tool, prose(700),
				fill(`{"type":"object","properties":{"path":{"type":"string","description":%s},"limit":{"type":"integer"}},"required":["path"]}`, prose(150))))
		}
		var turns []string
		for size := 20_000; size < bytes; size += len(turns[len(turns)-1]) {
			turns = append(turns, string(fill(api.turn, prose(200), string(fill(`{"path":%s}`, code(100))), code(3000))))
		}
		return trafficCall{
			name, api.provider, api.path, fill(api.request, tools, json.RawMessage("["+strings.Join(turns, ",")+"]")),
			[]string{string(fill(api.reply, prose(400)))},
		}
	}
	stream := func(name string, chunks int) trafficCall {
		const chunk = `{"id":"chatcmpl-1","object":"chat.completion.chunk","created":1790000000,"model":"big","service_tier":"default","choices":[`
		call := chat(name, prose(4000))
		call.body, call.reply = append([]byte(`{"stream":true,`), call.body[1:]...), nil
		for range chunks {
			call.reply = append(call.reply,
				string(fill(chunk+`{"index":0,"delta":{"content":%s},"finish_reason":null}],"usage":null}`, prose(5))))
		}
		call.reply = append(call.reply, chunk+`{"index":0,"delta":{},"finish_reason":"stop"}],"usage":null}`,
			chunk+`],"usage":{"prompt_tokens":1000,"completion_tokens":300,"total_tokens":1300}}`, "[DONE]")
		return call
	}
	picture := make([]byte, 3_000_000)
	_, _ = rand.NewChaCha8([32]byte{}).Read(picture)
	zipped, compressed := chat("usual/4KB-gzip-reply", prose(4000)), new(strings.Builder)
	compressor := gzip.NewWriter(compressed)
	_, _ = io.WriteString(compressor, zipped.reply[0]) // a builder takes everything
	require.NoError(b, compressor.Close())
	zipped.reply = []string{compressed.String()}
	vector := `{"embedding":[` + strings.Repeat("-0.012345678,", 1535) + `0.5]}`
	embeddings := trafficCall{
		"large/4MB-embeddings-reply", "openai", "/v1/embeddings",
		[]byte(`{"model":"big","input":[` + strings.Repeat(`[`+strings.Repeat("1234,", 499)+`1],`, 199) + `[1]]}`),
		[]string{`{"data":[` + strings.Repeat(vector+",", 199) + vector + `],"usage":{"prompt_tokens":100000}}`},
	}
	japanese := strconv.QuoteToASCII(textOf(b, "enforcer/internal/llm/tokens/testdata/japanese.txt")(2_000_000))
	calls := []trafficCall{
		zipped, embeddings, chat("large/4MB-escaped-japanese", json.RawMessage(japanese)),
		chat("usual/4KB", prose(4000)), chat("usual/400KB-text", prose(400_000)),
		agent("usual/400KB-agent", trafficAPIs["chat"], 400_000), stream("usual/300-chunks", 300),
		chat("large/4MB-text", prose(4_000_000)), stream("large/3000-chunks", 3000),
		chat("large/4MB-image", fill(`[{"type":"image_url","image_url":{"url":%s}}]`,
			"data:image/png;base64,"+base64.StdEncoding.EncodeToString(picture))),
	}
	for _, bytes := range []int{4000, 400_000} {
		size := fmt.Sprint(bytes/1000, "KB")
		calls = append(calls, trafficCall{
			"cloud/" + size + "-bedrock", "bedrock", "/model/big/converse",
			fill(`{"inferenceConfig":{"maxTokens":500},"messages":[{"role":"user","content":[{"text":%s}]}]}`, prose(bytes)),
			[]string{string(fill(`{"output":{"message":{"content":[{"text":%s}]}},"usage":{"inputTokens":1000,"outputTokens":100}}`, prose(400)))},
		}, trafficCall{
			"cloud/" + size + "-vertex", "vertex", "/v1/publishers/google/models/big:generateContent",
			fill(`{"generationConfig":{"maxOutputTokens":500},"contents":[{"role":"user","parts":[{"text":%s}]}]}`, prose(bytes)),
			[]string{string(fill(trafficAPIs["gemini"].reply, prose(400)))},
		})
	}
	for _, name := range []string{"chat", "responses", "anthropic", "gemini"} {
		calls = append(calls, agent("large/4MB-agent-"+name, trafficAPIs[name], 4_000_000))
	}
	return calls
}
