package proxy

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptrace"
	"net/url"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/tokentill/tokentill/enforcer/exchange"
)

// attempt is a leg that was sent. It has either a response or a refusal.
type attempt struct {
	// key is the secret that the request carried, if any.
	provider, key string
	// sent says that the whole request has left, so that the provider may have taken it.
	sent     atomic.Bool
	response *http.Response
	refusal  *exchange.Refusal
}

func (a *attempt) succeeded() bool { return a.response != nil && a.response.StatusCode/100 == 2 }

func (a *attempt) providerFailed() bool {
	return a.response == nil || a.response.StatusCode == http.StatusTooManyRequests ||
		a.response.StatusCode >= http.StatusInternalServerError
}

func (a *attempt) close() {
	if a.response != nil {
		_ = a.response.Body.Close()
	}
}

func (a *attempt) redact(text string) string {
	if a.key == "" {
		return text
	}
	return strings.ReplaceAll(text, a.key, "[redacted]")
}

// send returns once the provider's headers are in. It never follows a redirect.
func (t *roundTrip) send(ctx context.Context, method string, leg *exchange.Leg) *attempt {
	a := &attempt{provider: leg.Provider}
	if a.key, a.refusal = t.keyFor(*leg); a.refusal != nil {
		return a
	}
	request := &http.Request{Method: method, URL: urlOf(leg), Header: t.headersFor(leg)}
	hasBody := len(leg.Body) > 0
	if hasBody {
		// The transport sends the body again if a connection was closed before the provider took it.
		request.GetBody = func() (io.ReadCloser, error) { return io.NopCloser(t.readerOf(leg.Body)), nil }
		request.Body, request.ContentLength = io.NopCloser(t.readerOf(leg.Body)), int64(len(leg.Body))
	}
	if a.key, a.refusal = t.logIn(ctx, request, leg, a.key); a.refusal != nil {
		return a
	}
	ctx = httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{
		// The transport starts again only if the provider cannot have taken the request.
		GetConn: func(string) { a.sent.Store(false) },
		WroteRequest: func(info httptrace.WroteRequestInfo) {
			a.sent.Store(info.Err == nil)
			if info.Err == nil && hasBody {
				t.unsent.Add(-1)
			}
		},
	})
	var err error
	a.response, err = t.transport.RoundTrip(request.WithContext(ctx)) //nolint:bodyclose // attempt.close does
	if err != nil {
		a.refusal = exchange.Refuse(http.StatusBadGateway, "provider_unreachable",
			fmt.Sprintf("The provider %s cannot be reached", leg.Provider))
		if ctx.Err() == nil {
			slog.Warn("a provider cannot be reached", "provider", leg.Provider, "error", a.redact(err.Error()))
		}
	}
	return a
}

func urlOf(leg *exchange.Leg) *url.URL {
	address := *leg.Upstream.BaseURL
	address.RawPath, address.RawQuery = address.EscapedPath()+leg.Path, leg.Query
	address.Path, _ = url.PathUnescape(address.RawPath) // both parts are escaped properly
	return &address
}

func (t *roundTrip) headersFor(leg *exchange.Leg) http.Header {
	header := make(http.Header, len(t.r.Header)+2)
	for name, values := range t.r.Header {
		if !isHopByHop(t.r.Header, name) && !exchange.IsPrivateHeader(name) && !isInboundOnly(name) {
			header[name] = values
		}
	}
	setHeaders(header, leg.Upstream.Headers)
	switch {
	case t.endpoint.IsPassthrough():
		header["Content-Type"] = t.r.Header["Content-Type"]
	case len(leg.Body) > 0:
		header.Set("Content-Type", leg.ContentType)
	}
	if t.endpoint.IsMetered() {
		header.Set("Accept-Encoding", "gzip")
	}
	if t.opensWebSocket() {
		setUpgrade(header)
	}
	return header
}

// isInboundOnly matches the headers that describe the incoming body or the network that it came through.
func isInboundOnly(name string) bool {
	return strings.HasPrefix(name, "Content-") || strings.HasPrefix(name, "X-Forwarded-") ||
		slices.Contains([]string{"Accept-Encoding", "Expect", "Forwarded", "X-Real-Ip"}, name)
}

// copyHeaders copies those of the reply that are the client's to see.
func (a *attempt) copyHeaders(to http.Header) {
	for name, values := range a.response.Header {
		if isHopByHop(a.response.Header, name) || name == "Set-Cookie" || name == "Alt-Svc" ||
			exchange.IsAccountHeader(name) ||
			strings.HasPrefix(name, "X-Tokentill-") {
			continue
		}
		for _, value := range values {
			to.Add(name, a.redact(value))
		}
	}
}

var hopByHop = []string{
	"Connection", "Keep-Alive", "Proxy-Authenticate", "Proxy-Authorization", "Proxy-Connection", "Te", "Trailer",
	"Transfer-Encoding", "Upgrade",
}

func isHopByHop(header http.Header, name string) bool {
	for _, list := range header["Connection"] {
		for listed := range strings.SplitSeq(list, ",") {
			if strings.EqualFold(strings.TrimSpace(listed), name) {
				return true
			}
		}
	}
	return slices.Contains(hopByHop, name)
}

// readerOf returns a reader of a body for the transport, which may go on reading it after the reply has started.
func (t *roundTrip) readerOf(body []byte) io.Reader {
	t.unsent.Add(1)
	if len(body) <= exchange.SmallBodyBytes {
		return bytes.NewReader(body) // the transport knows this kind, and sends it along with the headers
	}
	// It lets go of a large body once that is read, as the request is kept for as long as its reply lasts.
	return readerFunc(func(buffer []byte) (int, error) {
		if body == nil {
			return 0, io.EOF
		}
		n := copy(buffer, body)
		if body = body[n:]; len(body) == 0 {
			body = nil
		}
		return n, nil
	})
}
