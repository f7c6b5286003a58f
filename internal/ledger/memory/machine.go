// Package memory is the ledger as a deterministic state machine, with no I/O and no clock of its own. Apply takes a
// batch of ops and returns their results with the Changes, which ledger/sqlite commits before it answers. The Redis
// store's lua/apply.lua implements the same transitions; this is the easier of the two to read.
package memory

import (
	"slices"
	"time"

	"github.com/tokentill/tokentill/internal/ledger"
	"github.com/tokentill/tokentill/internal/meter"
	pb "github.com/tokentill/tokentill/proto/tokentill/v1"
)

// Machine is one environment's ledger in memory. It is not safe for concurrent use.
type Machine struct {
	position ledger.Position
	levels   map[meter.Span]map[string]meter.Level
	calls    map[meter.Digest]*Call
	// holds indexes the calls that are held, so that the search for overdue ones skips the rest.
	holds map[meter.Digest]*Call
	// noneDueBefore is a lower bound on the holds' deadlines. Until then the search is skipped.
	noneDueBefore int64
	// ended has the other calls, ordered by when they can be forgotten.
	ended endings
	// noneClosesBefore is a lower bound on when the spans close, in seconds since 1970.
	noneClosesBefore int64
	// runs has the names of the counters that are forgotten when idle.
	runs    runs
	now     time.Time
	changes Changes
}

// Changes is what one batch changed, and so what must be stored before its results are given out.
type Changes struct {
	Levels map[meter.Counter]meter.Level
	// Calls has nil for one that was forgotten.
	Calls           map[meter.Digest]*Call
	DeletedSpans    []meter.Span
	DeletedCounters []meter.Counter
	// Events are copies of the ops' events, stamped with their epoch, sequence number and time.
	Events []*pb.Event
}

// New returns an empty ledger whose last event was at position.
func New(position ledger.Position) *Machine {
	return &Machine{
		position: position, levels: map[meter.Span]map[string]meter.Level{},
		calls: map[meter.Digest]*Call{}, holds: map[meter.Digest]*Call{},
	}
}

// SetSequence sets the sequence number of the last event, as when it is loaded from storage.
func (m *Machine) SetSequence(sequence int64) { m.position.Sequence = sequence }

// Apply runs the ops in order, at the time now.
func (m *Machine) Apply(ops []ledger.Op, now time.Time) ([]ledger.Result, Changes) {
	m.now = now
	m.changes = Changes{
		Levels: make(map[meter.Counter]meter.Level, len(ops)), Calls: make(map[meter.Digest]*Call, len(ops)),
		Events: make([]*pb.Event, 0, len(ops)),
	}
	m.dropClosedSpans()
	m.forgetIdleRuns()
	results := make([]ledger.Result, len(ops))
	for i := range ops {
		op := &ops[i]
		switch op.Kind {
		case ledger.Read, ledger.Hold:
			results[i] = m.admit(op)
		case ledger.AppendEvent:
			m.post(op.Counters, meter.Level{})
			results[i].Outcome = m.append(op)
		case ledger.Correct:
			results[i].Outcome = m.correct(op)
		case ledger.Restore:
			results[i].Outcome = ledger.Closed // no epoch of this ledger is ever being refilled
		default:
			results[i].Outcome = m.transition(op)
		}
	}
	for i := range results {
		results[i].Now, results[i].Position = now, m.position
	}
	// Old calls are deleted in batches that must be stored anyway, at twice the rate at which calls can end.
	m.forgetOldest(2 * max(len(m.changes.Events), len(m.changes.Calls)))
	return results, m.changes
}

// admit applies a Read or a Hold.
func (m *Machine) admit(op *ledger.Op) ledger.Result {
	levels := make([]meter.Level, 0, len(op.Counters)+len(op.Watched))
	for _, counter := range op.AllCounters() {
		levels = append(levels, m.Level(counter))
	}
	c := m.find(op.Key)
	switch {
	case c == nil:
	case c.State != ledger.Held:
		return ledger.Result{Outcome: ledger.Ended}
	case c.Fingerprint != op.Fingerprint:
		return ledger.Result{Outcome: ledger.Mismatch}
	default:
		c.Repeated = true
		m.put(op.Key, c)
		return ledger.Result{Outcome: ledger.Repeat, Levels: levels, Ticket: c.Reservation.Ticket}
	}
	if !meter.Minute.Span(m.now).Has(op.At) {
		return ledger.Result{Outcome: ledger.Stale}
	}
	if op.Kind == ledger.Read {
		return ledger.Result{Outcome: ledger.Done, Levels: levels}
	}
	for _, condition := range op.Conditions {
		if !condition.IsMet(levels[condition.Counter]) {
			return ledger.Result{Outcome: ledger.ConditionFailed, Levels: levels}
		}
	}

	m.post(op.Counters, meter.Level{Used: meter.Amount{meter.Requests: 1}, Held: heldPart(op.Amount, 1)})
	m.put(op.Key, &Call{
		State: ledger.Held, At: op.At.UnixMicro(), Until: m.now.Add(op.Lifetime).UnixMicro(),
		Fingerprint: op.Fingerprint, Reservation: &Reservation{op.Counters, op.Amount, op.Ticket},
	})
	return ledger.Result{Outcome: m.append(op), Levels: levels}
}

// transition applies an op that changes the state of an existing call.
func (m *Machine) transition(op *ledger.Op) ledger.Outcome {
	c := m.find(op.Key)
	switch {
	case c != nil && c.At != op.At.UnixMicro():
		return ledger.Unknown // the id now belongs to a later call
	case op.Kind == ledger.Settle:
		return m.settle(op, c)
	case c == nil:
		return ledger.Unknown
	case op.Kind == ledger.Release:
		return m.release(op, c)
	case op.Kind == ledger.Expire && c.State == ledger.Held && c.Until <= m.now.UnixMicro():
		return m.expire(op, c)
	case op.Kind == ledger.Extend && c.State == ledger.Held:
		c.Until = m.now.Add(op.Lifetime).UnixMicro()
		m.put(op.Key, c)
		return m.append(op)
	case op.Kind == ledger.Cancel && c.Reservation != nil && !c.Repeated:
		m.takeBack(op, c)
		m.use(op, ledger.Share{Counters: c.Reservation.Counters, Amount: meter.Amount{meter.Requests: -1}})
		m.put(op.Key, nil)
		return m.append(op)
	default:
		return ledger.Ended
	}
}

func (m *Machine) settle(op *ledger.Op, c *Call) ledger.Outcome {
	if c == nil && !m.now.Before(op.At.Add(op.Lifetime)) {
		return ledger.Unknown
	}
	shares := append(slices.Clip(op.Shares), ledger.Share{Counters: countersToCharge(op, c), Amount: op.Amount})
	if c == nil || c.State != ledger.Settled {
		for _, share := range shares {
			m.use(op, share)
		}
		return m.finish(op, c, ledger.Settled)
	}
	if op.Event == nil {
		// This replays an event that went straight to the log with no sequence number. A recount cannot tell whether
		// its snapshot includes the call, so raise the revisions to make it start again.
		for _, share := range shares {
			m.use(op, ledger.Share{Counters: share.Counters})
		}
	}
	if c.Fingerprint != op.Fingerprint {
		return ledger.Mismatch
	}
	return ledger.Repeat
}

func (m *Machine) release(op *ledger.Op, c *Call) ledger.Outcome {
	if c.State == ledger.Held || c.State == ledger.Expired {
		return m.finish(op, c, ledger.Released)
	}
	if op.Event == nil { // as in settle: the event may void an expiry that a recount's snapshot still includes
		m.use(op, ledger.Share{Counters: op.Counters})
	}
	if c.State == ledger.Settled {
		return ledger.Ended
	}
	return ledger.Repeat
}

func (m *Machine) expire(op *ledger.Op, c *Call) ledger.Outcome {
	outcome := m.finish(op, c, ledger.Expired)
	if op.Amount != (meter.Amount{}) {
		counters, expired := countersToCharge(op, c), m.calls[op.Key]
		m.use(op, ledger.Share{Counters: counters, Amount: op.Amount})
		expired.Repeated, expired.Reservation = c.Repeated, &Reservation{Counters: counters, Amount: op.Amount}
	}
	return outcome
}

func (m *Machine) correct(op *ledger.Op) ledger.Outcome {
	counter := op.Counters[0]
	switch {
	case op.Expected.Epoch != m.position.Epoch:
		return ledger.Closed
	case counter.Span.Closes <= m.now.Unix():
		return ledger.Stale
	case m.Level(counter).Revision != op.Expected.Revision:
		return ledger.ConditionFailed
	case op.Amount != meter.Amount{}:
		m.use(op, ledger.Share{Counters: op.Counters, Amount: op.Amount})
	}
	return ledger.Done
}

// use adds to the used amounts. A replay or a late charge also raises the revisions; see ledger.LateAfter.
func (m *Machine) use(op *ledger.Op, share ledger.Share) {
	change := meter.Level{Used: share.Amount}
	if op.Event == nil || m.now.Sub(op.At) > ledger.LateAfter {
		change.Revision = 1
	}
	m.post(share.Counters, change)
}

// countersToCharge returns the op's counters and the call's, as a limit that was removed while the call was in flight
// may be restored.
func countersToCharge(op *ledger.Op, c *Call) []meter.Counter {
	counters := slices.Clip(op.Counters)
	if c != nil && c.Reservation != nil {
		for _, counter := range c.Reservation.Counters {
			if !slices.Contains(counters, counter) {
				counters = append(counters, counter)
			}
		}
	}
	return counters
}

func (m *Machine) finish(op *ledger.Op, c *Call, state ledger.CallState) ledger.Outcome {
	m.takeBack(op, c)
	at := op.At.UnixMicro()
	until := max(m.now.UnixMicro(), at) + op.Lifetime.Microseconds()
	m.put(op.Key, &Call{State: state, At: at, Fingerprint: op.Fingerprint, Until: until})
	return m.append(op)
}

// takeBack returns a call's hold, or what its expiry charged. That charge also leaves the counters of limits that were
// added since, as a recount gives them their window's earlier usage.
func (m *Machine) takeBack(op *ledger.Op, c *Call) {
	switch {
	case c == nil || c.Reservation == nil:
	case c.State == ledger.Held:
		m.post(c.Reservation.Counters, meter.Level{Held: heldPart(c.Reservation.Amount, -1)})
	default:
		m.use(op, ledger.Share{Counters: countersToCharge(op, c), Amount: heldPart(c.Reservation.Amount, -1)})
	}
}

// heldPart returns the amount times sign, without its requests, which are used at once and never held.
func heldPart(amount meter.Amount, sign int64) meter.Amount {
	for unit := range amount {
		amount[unit] *= sign
	}
	amount[meter.Requests] = 0
	return amount
}

func (m *Machine) append(op *ledger.Op) ledger.Outcome {
	if op.Event != nil {
		m.position.Sequence++
		// A caller that timed out may be sending the same event to the log, so the original is not changed.
		event := op.Event.CloneVT()
		event.Epoch, event.Sequence, event.WrittenUnixMicros = m.position.Epoch, m.position.Sequence, m.now.UnixMicro()
		m.changes.Events = append(m.changes.Events, event)
	}
	return ledger.Done
}
