package warehouse

import (
	"bytes"
	"cmp"
	"slices"
	"time"

	"github.com/tokentill/tokentill/internal/meter"
	pb "github.com/tokentill/tokentill/proto/tokentill/v1"
)

// EventQuery says which events to read.
type EventQuery struct {
	// From and To are on whole quarter-hours.
	From, To time.Time
	// Hours, if set, keeps the calls of the UTC hours that start at these times, which ascend.
	Hours []time.Time
	Kinds []pb.EventKind
	// Filters are as in Query. An event matches each model that it has a fact for.
	Filters map[meter.Dimension]string
	// Measure, if set, keeps the events that add to it.
	Measure Measure
	// ID, if set, keeps the events of that call, and its repricings.
	ID string
	// Before, if set, resumes after an event that was yielded earlier.
	Before *EventKey
}

// EventKey sorts events, and so is the cursor of a list: by time, then by identity, then by kind.
type EventKey struct {
	AtUnixMicros int64
	Identity     meter.Digest
	Kind         pb.EventKind
}

// KeyOf returns an event's key.
func KeyOf(event *pb.Event) EventKey {
	return EventKey{event.GetCall().GetAtUnixMicros(), meter.Identity(event.GetCall()), event.GetKind()}
}

// Less says whether the key sorts before the other.
func (k EventKey) Less(other EventKey) bool {
	return cmp.Or(cmp.Compare(k.AtUnixMicros, other.AtUnixMicros), bytes.Compare(k.Identity[:], other.Identity[:]),
		cmp.Compare(k.Kind, other.Kind)) < 0
}

// HasHourOf says whether Hours keeps the calls at a time.
func (q EventQuery) HasHourOf(at time.Time) bool {
	_, listed := slices.BinarySearchFunc(q.Hours, at.Truncate(time.Hour), time.Time.Compare)
	return listed || len(q.Hours) == 0
}

// Matches applies the filters, the measure and the id to an event.
func (q EventQuery) Matches(event *pb.Event) bool {
	for dimension, value := range q.Filters {
		if dimension != meter.Model && dimension.Of(event.GetCall()) != value {
			return false
		}
	}
	if q.ID != "" && q.ID != event.GetCall().GetId() && q.ID != event.GetAdjustment().GetRepricedCallId() {
		return false
	}
	model, byModel := q.Filters[meter.Model]
	return slices.ContainsFunc(FactsOf(event), func(f Fact) bool {
		return (!byModel || f.Model == model) && (q.Measure == "" || f.Measure == q.Measure)
	})
}
