// Package proxy is a reverse proxy for clients of OpenAI, Anthropic, Gemini, Bedrock and Vertex AI. A client changes
// its base URL to /{provider} here and its key to a caller key, and its calls are limited and metered.
package proxy

import (
	"cmp"
	"context"
	"errors"
	"net"
	"net/http"
	"net/url"
	"strings"
	"sync/atomic"
	"time"

	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protojson"

	"github.com/tokentill/tokentill/enforcer/exchange"
	"github.com/tokentill/tokentill/internal/api/apierr"
	"github.com/tokentill/tokentill/internal/api/auth"
	"github.com/tokentill/tokentill/internal/config/traffic"
	"github.com/tokentill/tokentill/internal/ops/retry"
	pb "github.com/tokentill/tokentill/proto/tokentill/v1"
)

// Options are what a proxy works with.
type Options struct {
	Broker        *exchange.Broker
	Authenticator *auth.Authenticator
	// Keys answers /v1/me.
	Keys *auth.Keys
	// Getenv reads the variables that hold the providers' keys.
	Getenv func(string) string
	// Pairings are the keys that may be sent to an address besides those of the configuration file.
	Pairings []traffic.Pairing
	// Patience, if not zero, replaces the default.
	Patience Patience
	// Middleware, if not nil, is put in front of the proxy by Serve.
	Middleware func(http.Handler) http.Handler
}

// Proxy is an http.Handler.
type Proxy struct {
	options   Options
	transport *http.Transport
	clouds    clouds
	// calls ends when the calls in flight are cut off.
	calls  context.Context
	cutOff context.CancelFunc
	// inFlight counts the requests that are being handled.
	inFlight atomic.Int64
}

// New returns a proxy.
func New(options Options) *Proxy {
	transport := http.DefaultTransport.(*http.Transport).Clone()
	transport.MaxIdleConns, transport.MaxIdleConnsPerHost = 1024, 256
	transport.MaxResponseHeaderBytes, transport.DisableCompression = 1<<20, true
	transport.WriteBufferSize = 16 << 10 // most requests then leave in one write
	options.Patience = cmp.Or(options.Patience, defaultPatience)
	calls, cutOff := context.WithCancel(context.Background())
	return &Proxy{options: options, transport: transport, calls: calls, cutOff: cutOff}
}

// Serve answers until ctx ends. The calls in flight then have grace to finish, and the rest are cut off.
func (p *Proxy) Serve(ctx context.Context, listener net.Listener, grace time.Duration) error {
	const streams, streamWindow = 250, 64 << 10
	server := &http.Server{
		BaseContext: func(net.Listener) context.Context { return p.calls },
		Handler:     p, ReadHeaderTimeout: 10 * time.Second, IdleTimeout: 2 * time.Minute, MaxHeaderBytes: 64 << 10,
		// Bodies that wait for room must not use up the window of those on their connection that have it.
		HTTP2: &http.HTTP2Config{
			MaxConcurrentStreams: streams, MaxReceiveBufferPerStream: streamWindow,
			MaxReceiveBufferPerConnection: streams * streamWindow,
		},
	}
	if p.options.Middleware != nil {
		server.Handler = p.options.Middleware(p)
	}
	defer p.transport.CloseIdleConnections()
	defer server.Close()
	defer p.cutOff()
	failed := make(chan error, 1)
	go func() { failed <- server.Serve(listener) }()
	select {
	case err := <-failed:
		return err
	case <-ctx.Done():
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), grace)
	defer cancel()
	if err := server.Shutdown(ctx); err != nil && !errors.Is(err, context.DeadlineExceeded) {
		return err
	}
	// Shutdown waits only for connections. It misses a WebSocket, and a call whose client has left over HTTP/2.
	for p.inFlight.Load() > 0 && ctx.Err() == nil {
		_ = retry.Sleep(ctx, 10*time.Millisecond)
	}
	return nil
}

func (p *Proxy) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	p.inFlight.Add(1)
	defer p.inFlight.Add(-1)
	escaped, path, _ := strings.Cut(strings.TrimPrefix(r.URL.EscapedPath(), "/"), "/")
	provider, _ := url.PathUnescape(escaped) // the server has checked the escapes
	endpoint, unresolved := p.options.Broker.Resolve(provider, r.Method, "/"+path, r.URL.RawQuery)
	t := &roundTrip{Proxy: p, w: w, r: r, control: http.NewResponseController(w), endpoint: endpoint}

	key, refusal := exchange.Authenticate(p.options.Authenticator, r.Header, r.URL.Query().Get("key"))
	switch {
	case refusal != nil:
	case r.Method == http.MethodGet && r.URL.Path == "/v1/me":
		refusal = p.serveMe(auth.With(r.Context(), key), w, r.URL.Query().Get("consumer"))
	case unresolved.GetReason() == exchange.UnknownProvider:
		refusal = unresolved
		refusal.Message += "; a path here starts with its provider, as in /openai/v1/chat/completions"
	case unresolved != nil:
		refusal = unresolved
	default:
		refusal = t.run(key)
	}
	if refusal != nil {
		t.refuse(refusal)
	}
}

func (p *Proxy) serveMe(ctx context.Context, w http.ResponseWriter, consumer string) *exchange.Refusal {
	me, err := p.options.Keys.GetMe(ctx, &pb.GetMeRequest{Consumer: consumer})
	if apierr.Forbidden.Is(err) || apierr.Invalid.Is(err) {
		return exchange.RefuseConsumer(err)
	}
	if err != nil {
		return exchange.Refuse(http.StatusServiceUnavailable, "store_unavailable", status.Convert(err).Message())
	}
	// Its strings were validated.
	body, _ := protojson.MarshalOptions{UseProtoNames: true, EmitDefaultValues: true}.Marshal(me)
	w.Header().Set("Content-Type", "application/json")
	_, _ = w.Write(append(body, '\n'))
	return nil
}
