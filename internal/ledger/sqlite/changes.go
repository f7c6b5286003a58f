package sqlite

import (
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/tokentill/tokentill/internal/ledger"
	"github.com/tokentill/tokentill/internal/ledger/memory"
	"github.com/tokentill/tokentill/internal/meter"

	pb "github.com/tokentill/tokentill/proto/tokentill/v1"
)

// This file converts between a machine's changes and a row of the journal.

func encodeChanges(m *memory.Machine, changes memory.Changes) []byte {
	row := &pb.LedgerChanges{
		Sequence:        m.Position().Sequence,
		DroppedCounters: encodeCounters(changes.DeletedCounters),
		Levels:          make([]*pb.LedgerLevel, 0, len(changes.Levels)),
		Calls:           make([]*pb.LedgerCall, 0, len(changes.Calls)),
	}
	for _, span := range changes.DeletedSpans {
		row.DroppedSpans = append(row.DroppedSpans, encodeCounter(meter.Counter{Span: span}))
	}
	for counter, level := range changes.Levels {
		row.Levels = append(row.Levels, &pb.LedgerLevel{
			Counter: encodeCounter(counter), Used: level.Used[:], Held: level.Held[:], Revision: level.Revision,
			Touched: m.Touched(counter),
		})
	}
	for key, c := range changes.Calls {
		row.Calls = append(row.Calls, encodeCall(key, c))
	}
	body, _ := row.MarshalVT() // none of its fields can fail to encode
	return body
}

func encodeCounter(c meter.Counter) *pb.LedgerCounter {
	return &pb.LedgerCounter{Opens: c.Span.Opens, Closes: c.Span.Closes, Name: c.Name}
}

func encodeCounters(counters []meter.Counter) []*pb.LedgerCounter {
	encoded := make([]*pb.LedgerCounter, len(counters))
	for i, counter := range counters {
		encoded[i] = encodeCounter(counter)
	}
	return encoded
}

func encodeCall(key meter.Digest, c *memory.Call) *pb.LedgerCall {
	if c == nil {
		return &pb.LedgerCall{Key: key[:], Forgotten: true}
	}
	stored := &pb.LedgerCall{
		Key: key[:], State: uint32(c.State), At: c.At, Fingerprint: c.Fingerprint[:], Until: c.Until,
		Repeated: c.Repeated,
	}
	if r := c.Reservation; r != nil {
		stored.Amount, stored.Counters, stored.Ticket = r.Amount[:], encodeCounters(r.Counters), r.Ticket
	}
	return stored
}

func applyChanges(m *memory.Machine, body []byte) error {
	row := &pb.LedgerChanges{}
	if err := proto.Unmarshal(body, row); err != nil {
		return err
	}
	m.SetSequence(max(m.Position().Sequence, row.GetSequence())) // the rows made from older tables have none
	for _, span := range row.GetDroppedSpans() {
		m.DropSpan(counterOf(span).Span)
	}
	for _, counter := range row.GetDroppedCounters() {
		m.DropCounter(counterOf(counter))
	}
	for _, stored := range row.GetLevels() {
		m.SetLevel(counterOf(stored.GetCounter()), levelOf(stored), time.UnixMicro(stored.GetTouched()))
	}
	for _, stored := range row.GetCalls() {
		m.SetCall(digestOf(stored.GetKey()), callOf(stored))
	}
	return nil
}

func counterOf(stored *pb.LedgerCounter) meter.Counter {
	return meter.Counter{Span: meter.Span{Opens: stored.GetOpens(), Closes: stored.GetCloses()}, Name: stored.GetName()}
}

func levelOf(stored *pb.LedgerLevel) meter.Level {
	level := meter.Level{Revision: stored.GetRevision()}
	copy(level.Used[:], stored.GetUsed())
	copy(level.Held[:], stored.GetHeld())
	return level
}

func digestOf(stored []byte) (digest meter.Digest) {
	copy(digest[:], stored)
	return digest
}

func callOf(stored *pb.LedgerCall) *memory.Call {
	if stored.GetForgotten() {
		return nil
	}
	c := &memory.Call{
		State: ledger.CallState(stored.GetState()), At: stored.GetAt(), Fingerprint: digestOf(stored.GetFingerprint()),
		Until: stored.GetUntil(), Repeated: stored.GetRepeated(),
	}
	if len(stored.GetAmount()) > 0 {
		c.Reservation = &memory.Reservation{Ticket: stored.GetTicket()}
		copy(c.Reservation.Amount[:], stored.GetAmount())
		for _, counter := range stored.GetCounters() {
			c.Reservation.Counters = append(c.Reservation.Counters, counterOf(counter))
		}
	}
	return c
}
