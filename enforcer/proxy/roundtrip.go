package proxy

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tokentill/tokentill/enforcer/exchange"
	"github.com/tokentill/tokentill/internal/api/auth"
	"github.com/tokentill/tokentill/internal/config/traffic"
)

const maxErrorBytes = 256 << 10

// A stream holds its buffer for long and has little to put in it at a time. A whole reply is the opposite.
var streamBuffers, wholeBuffers = buffersOf(8 << 10), buffersOf(64 << 10)

func buffersOf(bytes int) *sync.Pool {
	return &sync.Pool{New: func() any { return new(make([]byte, bytes)) }}
}

// roundTrip is one request on its way to a provider, and the reply on its way back.
type roundTrip struct {
	*Proxy
	w        http.ResponseWriter
	r        *http.Request
	control  *http.ResponseController
	endpoint exchange.Endpoint
	// unsent counts the readers of the request's body that are not known to have been sent whole.
	unsent atomic.Int32
}

// run returns a refusal only if it has written nothing.
func (t *roundTrip) run(key auth.Principal) *exchange.Refusal {
	if _, refusal := t.keyFor(t.endpoint.Unchanged(nil)); refusal != nil {
		return refusal
	}
	buffer, refusal := t.options.Broker.BodyBuffer(t.endpoint, key.ID, t.r.ContentLength,
		exchange.ContentEncoding(t.r.Header))
	if refusal != nil {
		t.skipBody()
		return refusal
	}
	defer buffer.Free()
	body, refusal := buffer.Read(t.r.Context(), newPacedReader(t.r.Body, t.control))
	if refusal != nil {
		buffer.Free()
		t.skipBody()
		return refusal
	}

	call, refusal := t.options.Broker.Begin(t.r.Context(), exchange.SenderOf(key, t.r.Header), t.endpoint, body)
	if refusal != nil {
		return refusal
	}
	if call == nil {
		attempt := t.send(t.r.Context(), t.r.Method, new(t.endpoint.Unchanged(body)))
		buffer.Free()
		return t.answer(attempt, nil, nil)
	}
	call.Retrieve = t.retrieve
	defer call.End()
	if t.r.Context().Err() != nil {
		return nil // the client has left before anything was sent
	}
	departure := t.watchDeparture(call.Streams)
	defer func() {
		departure.stop()
		call.Abandoned = departure.gaveUp.Load()
	}()
	attempt := t.deliver(departure.upstream, call)
	call.FreeRequest()
	if t.unsent.Load() == 0 {
		buffer.Recycle()
	}
	buffer.Free()
	return t.answer(attempt, call, departure)
}

// deliver sends the call, and if its provider fails, sends it to the backup.
func (t *roundTrip) deliver(ctx context.Context, call *exchange.Call) *attempt {
	send := func() *attempt {
		a := t.send(ctx, t.r.Method, &call.Leg)
		// A provider bills a request that it took, even if the connection then breaks.
		call.Billable = a.succeeded() || a.response == nil && a.sent.Load()
		return a
	}
	a := send()
	failed := a.providerFailed()
	if a.succeeded() && call.MayFailOver() && a.peekForError(call.NewReply()) {
		failed, call.Billable = true, false
	}
	if failed && t.r.Context().Err() == nil && call.FailOver(ctx) {
		a.close()
		a = send()
	}
	return a
}

// answer passes the attempt's reply on. call and departure are nil for a free route.
func (t *roundTrip) answer(a *attempt, call *exchange.Call, departure *departure) *exchange.Refusal {
	defer a.close()
	if call != nil {
		setHeaders(t.w.Header(), call.Headers())
	}
	if a.response == nil {
		return a.refusal
	}
	if a.response.StatusCode == http.StatusSwitchingProtocols && t.opensWebSocket() {
		call.Billable = true
		return t.tunnel(a)
	}
	if refusal := exchange.ReplaceUnsafeReply(a.provider, a.response.StatusCode); refusal != nil {
		slog.Warn(refusal.GetMessage())
		return refusal
	}
	a.copyHeaders(t.w.Header())
	if !a.succeeded() {
		return t.passError(a)
	}
	client := flushingWriter{t.w, t.control}
	relay := &exchange.Relay{Writer: client}
	if call != nil {
		relay = call.Relay(tolerantWriter{client, call, departure}, a.response.Header, false)
	}
	if relay.Edits {
		dropFraming(t.w.Header())
	}
	t.w.WriteHeader(a.response.StatusCode)
	if a.response.ContentLength < 0 {
		_, _ = client.Write(nil) // a stream's first event may be long in coming
	}
	buffers := streamBuffers
	if call != nil && !call.Streams {
		buffers = wholeBuffers
	}
	buffer := buffers.Get().(*[]byte)
	defer buffers.Put(buffer)
	_, err := io.CopyBuffer(relay, a.response.Body, *buffer)
	if errors.Join(err, relay.Close()) != nil || departure != nil && departure.left.Load() {
		panic(http.ErrAbortHandler) // the only way to tell the client that its reply is not whole
	}
	return nil
}

// retrieve implements exchange.Call.Retrieve. It runs after the client has been answered.
func (t *roundTrip) retrieve(ctx context.Context, leg exchange.Leg, body io.Writer) (status int) {
	a := t.send(ctx, http.MethodGet, &leg)
	defer a.close()
	if a.response == nil {
		return 0
	}
	plain, err := exchange.Decompress(a.response.Body, exchange.ContentEncoding(a.response.Header))
	if err == nil && a.succeeded() {
		_, _ = io.Copy(body, plain) // what is missing is asked for again
	}
	return a.response.StatusCode
}

// passError passes a provider's error on, without its key.
func (t *roundTrip) passError(a *attempt) *exchange.Refusal {
	dropFraming(t.w.Header())
	plain, err := exchange.Decompress(a.response.Body, exchange.ContentEncoding(a.response.Header))
	var body []byte
	if err == nil {
		body, err = io.ReadAll(http.MaxBytesReader(nil, io.NopCloser(plain), maxErrorBytes))
	}
	if err != nil {
		return exchange.Refuse(int32(a.response.StatusCode), "provider_error",
			fmt.Sprintf("The provider %s answered with an error that cannot be read", a.provider))
	}
	t.write(a.response.StatusCode, []byte(a.redact(string(body))))
	return nil
}

func (t *roundTrip) refuse(refusal *exchange.Refusal) {
	response := t.endpoint.ErrorResponse(refusal, t.r.Header)
	setHeaders(t.w.Header(), response.Headers)
	t.write(int(response.Status), response.Body)
}

func (t *roundTrip) write(status int, body []byte) {
	// net/http drains an unread body, and must not wait for it for ever.
	_ = t.control.SetReadDeadline(time.Now().Add(uploadTimeout))
	t.w.Header().Set("Content-Length", strconv.Itoa(len(body)))
	t.w.WriteHeader(status)
	_, _ = flushingWriter{t.w, t.control}.Write(body)
}

// skipBody discards a refused body, as many clients read no response until they have sent it all.
func (t *roundTrip) skipBody() {
	if t.r.Header.Get("Expect") == "" {
		_ = t.control.SetReadDeadline(time.Now().Add(uploadTimeout))
		_, _ = io.CopyN(io.Discard, t.r.Body, traffic.LargestBodyBytes)
	}
}

func setHeaders(header http.Header, values map[string]string) {
	for name, value := range values {
		header.Set(name, value)
	}
}

func dropFraming(header http.Header) {
	header.Del("Content-Length")
	header.Del("Content-Encoding")
}
