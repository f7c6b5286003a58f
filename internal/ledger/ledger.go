package ledger

import (
	"cmp"
	"context"
	"fmt"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"go.opentelemetry.io/otel/trace"
)

const (
	maxQueuedRequests = 1 << 15
	maxBatchOps       = 256
)

// Ledger batches the ops of concurrent callers into single calls of its Store's Apply, and tracks the Store's clock.
type Ledger struct {
	Store
	queue      chan *request
	localClock func() time.Time
	// skew is how far the Store's clock was ahead of localClock at its last answer.
	skew atomic.Int64
	// ops is the batch that Run has in flight, kept for its memory.
	ops []Op
	// requests is the Ledger's own, as a channel or a timer cannot pass from one of synctest's bubbles to another.
	requests sync.Pool
}

type request struct {
	ops      []Op
	deadline time.Time
	rank     int
	// claimed is set once, by whichever comes first: Run, to send the ops, or Do, to abandon them unsent.
	claimed atomic.Bool
	// done has room for the one signal that Run sends.
	done    chan struct{}
	late    *time.Timer
	results []Result
	err     error
}

func newRequest() any { return &request{done: make(chan struct{}, 1), late: time.NewTimer(time.Hour)} }

// rankOf orders a batch: holds, then settlements, and then the rest.
func rankOf(ops []Op, deadline time.Time) int {
	switch {
	case len(ops) == 0:
	case ops[0].Kind == Hold && ops[len(ops)-1].Kind == Hold:
		return 0
	case ops[0].IsUsualSettlement(deadline):
		return 1
	}
	return 2
}

// size is the request's work, in ops. A Read of many counters counts as many, so that no batch holds the store
// for long.
func (r *request) size() int {
	if len(r.ops) == 1 && r.ops[0].Kind == Read {
		return max(len(r.ops[0].Counters)/4, 1)
	}
	return len(r.ops)
}

// New returns a Ledger. Do and Send need its Run to be running.
func New(store Store, localClock func() time.Time) *Ledger {
	return &Ledger{
		Store: store, queue: make(chan *request, maxQueuedRequests), localClock: localClock,
		requests: sync.Pool{New: newRequest},
	}
}

// Now estimates the store's time. If it is in the wrong minute, a Hold returns Stale, which corrects the estimate.
func (l *Ledger) Now() time.Time {
	return time.UnixMicro(l.localClock().Add(time.Duration(l.skew.Load())).UnixMicro()).UTC()
}

// Status implements Store, and updates the estimate behind Now.
func (l *Ledger) Status(ctx context.Context) (Status, error) {
	status, err := l.Store.Status(ctx)
	if err == nil {
		l.skew.Store(int64(status.Now.Sub(l.localClock())))
	}
	return status, err
}

// Do applies the ops in order, and waits for their results until the deadline.
func (l *Ledger) Do(ctx context.Context, deadline time.Time, ops ...Op) ([]Result, error) {
	if call := trace.SpanFromContext(ctx); call.IsRecording() {
		_, span := call.TracerProvider().Tracer("tokentill").Start(ctx, "ledger")
		defer span.End()
	}
	r := l.requests.Get().(*request)
	r.ops, r.deadline = ops, deadline
	select {
	case l.queue <- r:
	default:
		return nil, fmt.Errorf("%w: its queue is full", ErrUnsent)
	}
	r.late.Reset(time.Until(deadline))

	err := context.DeadlineExceeded
	select {
	case <-r.done:
		r.late.Stop()
		results, err := r.results, r.err
		*r = request{done: r.done, late: r.late}
		l.requests.Put(r) // one that is given up on cannot be used again, as Run may still have it
		return results, err
	case <-r.late.C:
	case <-ctx.Done():
		err = ctx.Err()
	}
	if r.claimed.CompareAndSwap(false, true) {
		return nil, fmt.Errorf("%w: %w", ErrUnsent, err)
	}
	return nil, err
}

// Send queues an op without waiting for it. It drops the op if the queue is half full, to leave room for Do.
func (l *Ledger) Send(op Op) {
	if len(l.queue) < maxQueuedRequests/2 {
		select {
		case l.queue <- &request{ops: []Op{op}, deadline: time.Now().Add(time.Second), done: make(chan struct{}, 1)}:
		default:
		}
	}
}

// Run applies what is queued, a batch at a time, until ctx ends. Requests queue up while the previous batch is in
// flight. A second batch in flight would make both smaller, which costs what it gains.
func (l *Ledger) Run(ctx context.Context) error {
	for {
		select {
		case <-ctx.Done():
			return nil
		case first := <-l.queue:
			l.gather()
			l.apply(ctx, l.nextBatch(first))
		}
	}
}

// gather lets the goroutines that are ready to run add their requests, as most of a small batch's cost is fixed. It
// never sleeps.
func (l *Ledger) gather() {
	if len(l.ops) <= 1 { // calls come one at a time, and yielding would only wake another thread
		return
	}
	for queued := -1; queued < len(l.queue) && len(l.queue) < maxBatchOps; {
		queued = len(l.queue)
		runtime.Gosched()
	}
}

// nextBatch returns r and the requests queued behind it, without those that were abandoned.
func (l *Ledger) nextBatch(r *request) (batch []*request) {
	size := 0
	for {
		if r.claimed.CompareAndSwap(false, true) {
			r.rank, batch = rankOf(r.ops, r.deadline), append(batch, r)
			size += r.size()
		}
		if size >= maxBatchOps || len(l.queue) == 0 {
			return batch
		}
		r = <-l.queue
	}
}

func (l *Ledger) apply(ctx context.Context, batch []*request) {
	if len(batch) == 0 {
		return
	}
	// Concurrent requests may run in any order. Redis applies them most cheaply in this one.
	slices.SortStableFunc(batch, func(a, b *request) int { return cmp.Compare(a.rank, b.rank) })
	ops := l.ops[:0]
	var deadline time.Time
	for _, r := range batch {
		ops = append(ops, r.ops...)
		if r.deadline.After(deadline) {
			deadline = r.deadline
		}
	}
	l.ops = ops
	ctx, cancel := context.WithDeadline(ctx, deadline)
	defer cancel()

	results, err := l.Apply(ctx, ops)
	if len(results) > 0 {
		l.skew.Store(int64(results[0].Now.Sub(l.localClock())))
	}
	for _, r := range batch {
		r.err = err
		if err == nil {
			r.results, results = results[:len(r.ops)], results[len(r.ops):]
		}
		r.done <- struct{}{}
	}
}
