package bills

import (
	"cmp"
	"context"
	"time"

	"github.com/tokentill/tokentill/internal/meter"
	"github.com/tokentill/tokentill/internal/warehouse"
	pb "github.com/tokentill/tokentill/proto/tokentill/v1"
)

const (
	// longestCall is how long before midnight a call that ended after it is looked for.
	longestCall = time.Hour
	// assumedDuration is how long a recorded call, whose end is not known, may have run.
	assumedDuration = 10 * time.Minute
)

// chargedKinds are those of the events that charge a call.
var chargedKinds = []pb.EventKind{
	pb.EventKind_EVENT_KIND_RECONCILED, pb.EventKind_EVENT_KIND_RECORDED, pb.EventKind_EVENT_KIND_EXPIRED,
}

// readCalls reads the calls that were estimated, and the last of each day. It makes one query, as most of a small
// one's cost is fixed.
func (c *comparison) readCalls(ctx context.Context) error {
	days := c.dayStarts()
	query := warehouse.EventQuery{
		From: days[0], To: c.month.End(), Measure: warehouse.Requests, Kinds: chargedKinds,
	}
	for i, start := range days[:len(days)-1] {
		last := c.lastHoursToRead(i)
		if last > 0 && c.Horizon.HasPassed(start) {
			c.note("Estimated calls and calls that straddle midnight cannot be told apart where %s.", c.Horizon)
			continue
		}
		for ; last > 0; last -= time.Hour {
			query.Hours = append(query.Hours, days[i+1].Add(-last))
		}
	}
	if len(query.Hours) == 0 {
		return nil
	}
	for event, err := range c.Warehouse.Events(ctx, query) {
		if err != nil {
			return err
		}
		index := int(meter.CallTime(event.GetCall()).Sub(days[0]) / (24 * time.Hour))
		if event.GetCharge().GetEstimated() || mayEndAfter(event, days[index+1]) {
			c.addCall(index, event)
		}
	}
	return nil
}

// lastHoursToRead returns how much of the end of the day with an index has calls that may explain a difference.
func (c *comparison) lastHoursToRead(index int) (last time.Duration) {
	for _, a := range c.accounts {
		d := a.days[index]
		if d.hasLateCalls && len(d.bills)+len(a.days[index+1].bills) > 0 {
			last = longestCall
		}
		for _, counts := range d.calls {
			if counts.estimated > 0 && len(d.bills) > 0 {
				return 24 * time.Hour
			}
		}
	}
	return last
}

func mayEndAfter(event *pb.Event, midnight time.Time) bool {
	left := midnight.Sub(meter.CallTime(event.GetCall()))
	if event.GetKind() == pb.EventKind_EVENT_KIND_RECORDED {
		return left <= assumedDuration
	}
	return left <= longestCall && event.GetWrittenUnixMicros() >= midnight.UnixMicro()
}

// addCall notes a call that is estimated, or else late.
func (c *comparison) addCall(index int, event *pb.Event) {
	a := c.account(event.GetCall().GetProvider())
	if a == nil || a.days[index].omits(event.GetCall()) {
		return
	}
	isEstimated, model := event.GetCharge().GetEstimated(), event.GetCall().GetModel()
	if !isEstimated {
		at(a.days[index].calls, a.model(model)).late++
		at(a.days[index+1].calls, a.model(model)).early++
	}
	for _, line := range event.GetCharge().GetLines() {
		sum := at(a.days[index].items, item{a.model(cmp.Or(line.GetModel(), model)), meter.Class(line.GetClass())})
		used := warehouse.Sum{Quantity: line.GetQuantity(), Cost: meter.NanoUSD(line.GetNanoUsd())}
		switch {
		case line.GetUnpriced():
		case isEstimated:
			sum.estimated = sum.estimated.Plus(used)
		default:
			sum.late = sum.late.Plus(used)
		}
	}
}
