package proxy

import (
	"context"
	"io"
	"sync/atomic"
	"time"

	"github.com/tokentill/tokentill/enforcer/exchange"
	"github.com/tokentill/tokentill/internal/ops/retry"
)

// Patience is how long the proxy goes on reading a reply after its client has left, to get its real usage.
type Patience struct {
	// Stream is short, as the provider stops billing a stream once it is cancelled.
	Stream time.Duration
	// Usage is added for a stream whose output has ended.
	Usage time.Duration
	// Whole is for a reply that is not streamed, which the provider finishes and bills in any case.
	Whole time.Duration
}

var defaultPatience = Patience{Stream: 5 * time.Second, Usage: 30 * time.Second, Whole: 10 * time.Minute}

// departure lets an upstream request outlive its client for a bounded time.
type departure struct {
	*Proxy
	streams bool
	// upstream is the context of the requests to providers.
	upstream context.Context
	cancel   context.CancelFunc
	// stopWatching ends the watch on the client's request, which also ends when the calls are cut off.
	stopWatching func() bool
	left         atomic.Bool
	// gaveUp is true once the upstream request is cancelled because its client has left.
	gaveUp atomic.Bool
	// finished is true once the model has ended its output.
	finished atomic.Bool
}

// watchDeparture watches for the client to leave, until stop is called.
func (t *roundTrip) watchDeparture(streams bool) *departure {
	d := &departure{Proxy: t.Proxy, streams: streams}
	d.upstream, d.cancel = context.WithCancel(context.WithoutCancel(t.r.Context()))
	d.stopWatching = context.AfterFunc(t.r.Context(), d.leave)
	return d
}

func (d *departure) stop() {
	d.stopWatching()
	d.cancel()
}

// leave says that the client has gone. It is idempotent.
func (d *departure) leave() {
	if d.calls.Err() != nil { // it is the server that is leaving
		d.cancel()
	} else if !d.left.Swap(true) {
		go d.linger()
	}
}

func (d *departure) linger() {
	defer d.cancel()
	defer context.AfterFunc(d.calls, d.cancel)()
	if patience := d.options.Patience; !d.streams {
		_ = retry.Sleep(d.upstream, patience.Whole)
	} else if retry.Sleep(d.upstream, patience.Stream) == nil && d.finished.Load() {
		_ = retry.Sleep(d.upstream, patience.Usage)
	}
	d.gaveUp.Store(d.upstream.Err() == nil)
}

// tolerantWriter writes a call's reply to its client, and discards it once the client has left.
type tolerantWriter struct {
	client io.Writer
	call   *exchange.Call
	*departure
}

func (w tolerantWriter) Write(piece []byte) (int, error) {
	w.finished.Store(w.call.IsFinished())
	if w.left.Load() {
		return len(piece), nil
	}
	if _, err := w.client.Write(piece); err != nil {
		w.leave()
	}
	return len(piece), nil
}
