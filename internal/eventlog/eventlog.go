// Package eventlog is the seam between the enforcer, which appends events, and the services that
// follow them: Kafka in a cluster, SQLite in standalone.
package eventlog

import (
	"context"

	"google.golang.org/protobuf/proto"

	pb "github.com/tokentill/tokentill/proto/tokentill/v1"
)

// The consumer groups.
const (
	IngestGroup = "ingest"
	RollupGroup = "rollup"
	AlertsGroup = "alerts"
)

// Log is a durable list of events. It may hold and deliver an event more than once.
type Log interface {
	// Append returns nil only once every event is durable. It returns when ctx ends, though
	// the events may still be written afterwards.
	Append(ctx context.Context, events []*pb.Event) error

	// Consume passes batches to handle until ctx ends, and moves the group's position past a
	// batch only after handle returns nil. It retries a failing log or handler for ever, and
	// logs why. It never passes an event that is newer than this build, nor anything after it.
	// The end of ctx is not an error.
	Consume(ctx context.Context, consumer Consumer, handle func(context.Context, []Record) error) error

	// Await returns once the group has handled all that the log held when Await was called.
	// It waits for a slow group as long as ctx lasts, but fails within seconds if the log cannot be read,
	// and with ErrWarehouseLost while what the group had stored is gone.
	Await(ctx context.Context, group string) error

	// Progress returns how many records the group has handled, and how many the log has.
	Progress(ctx context.Context, group string) (handled, end int64, err error)

	// SetAside counts the records that this process has found to be no event, or none that can be
	// stored. Consumers pass over those, and one group counts them.
	SetAside() int64
}

// Consumer says who is reading. Consumers of one group share its work.
type Consumer struct {
	Group string
	// Behind names a group that must have handled an event before this one is given it.
	Behind string
	// MaxBacklog, unless it is 0, is for a group that cares only for the present. It may skip to this
	// many events from the end of the log, or of each partition.
	MaxBacklog int64
	// OnlyUncounted lets the log pass over the events that went through a ledger, and so not decode them.
	OnlyUncounted bool
	// Gist, unless it is nil, returns as a map key all that the group needs to know of an event. A batch
	// may then have one event of each gist, and so stand for far more of a backlog.
	Gist func(*pb.Event) any
}

// Record is an event and its place in the log.
type Record struct {
	// Position orders the copies of one event: the earliest has the lowest.
	Position int64
	Event    *pb.Event
	body     []byte
}

// Body returns the encoded event: the log's own bytes, where it has kept them.
func (r Record) Body() ([]byte, error) {
	if r.body != nil {
		return r.body, nil
	}
	return proto.Marshal(r.Event)
}
