package simulate

import (
	"maps"
	"slices"

	"github.com/tokentill/tokentill/internal/meter"
	"github.com/tokentill/tokentill/internal/policy"
	pb "github.com/tokentill/tokentill/proto/tokentill/v1"
)

// maxExactValues is how many distinct amounts a histogram keeps before it rounds them.
const maxExactValues = 20_000

var windows = [...]meter.Window{meter.Minute, meter.Hour, meter.Day, meter.Week, meter.Month}

// spend finds how much subjects spend in a window. It takes calls in order of time, so it keeps only each subject's
// present windows, and a histogram of those that have closed.
type spend struct {
	open map[policy.Subject]*openWindows
	// closed is by scope, in the order of meter.Scopes.
	closed [5][len(windows)]histogram
	// spans are the windows of the last call.
	spans [len(windows)]meter.Span
}

type openWindows struct {
	scope int
	opens [len(windows)]int64
	sums  [len(windows)]meter.NanoUSD
}

func (s *spend) take(event *pb.Event) {
	call, at, cost := event.GetCall(), meter.CallTime(event.GetCall()), costOf(event.GetCharge())
	if cost == 0 {
		return
	}
	if !s.spans[0].Has(at) {
		for i, window := range windows {
			s.spans[i] = window.Span(at)
		}
	}
	if s.open == nil {
		s.open = map[policy.Subject]*openWindows{}
	}
	callers := policy.SubjectsOf(call.GetCaller())
	for scope, subject := range append(callers[:], policy.Subject{Scope: policy.GatewayScope, ID: call.GetGateway()}) {
		if subject.ID == "" {
			continue
		}
		open := s.open[subject]
		if open == nil {
			open = &openWindows{scope: scope}
			s.open[subject] = open
		}
		for i, span := range s.spans {
			if open.opens[i] != span.Opens {
				s.closed[scope][i].add(open.sums[i])
				open.opens[i], open.sums[i] = span.Opens, 0
			}
			open.sums[i] += cost
		}
	}
}

// addTo ends the count, and puts it in a result.
func (s *spend) addTo(result *pb.SimulateResponse) {
	result.Spend = s.distributions()
	if s.isRounded() {
		result.Caveats = append(result.Caveats, "Some medians and percentiles are rounded to three digits.")
	}
}

// distributions closes every window.
func (s *spend) distributions() (all []*pb.SpendDistribution) {
	for _, open := range s.open {
		for i, sum := range open.sums {
			s.closed[open.scope][i].add(sum)
		}
	}
	clear(s.open)
	for scope := range s.closed {
		for i, h := range s.closed[scope] {
			if h.samples > 0 {
				all = append(all, &pb.SpendDistribution{
					Scope: string(meter.Scopes[scope]), Window: windows[i].String(), Samples: h.samples,
					MedianUsd: h.percentile(50).String(), P95Usd: h.percentile(95).String(), MaxUsd: h.most.String(),
				})
			}
		}
	}
	return all
}

func (s *spend) isRounded() bool {
	for scope := range s.closed {
		if slices.ContainsFunc(s.closed[scope][:], func(h histogram) bool { return h.rounds }) {
			return true
		}
	}
	return false
}

// histogram counts positive amounts: exactly while there are few, and then rounded to three significant digits.
type histogram struct {
	counts  map[meter.NanoUSD]int64
	samples int64
	most    meter.NanoUSD
	rounds  bool
}

func (h *histogram) add(amount meter.NanoUSD) {
	if amount <= 0 {
		return
	}
	if h.counts == nil || !h.rounds && len(h.counts) == maxExactValues {
		exact := h.counts
		h.counts, h.rounds = map[meter.NanoUSD]int64{}, exact != nil
		for each, count := range exact {
			h.counts[threeDigits(each)] += count
		}
	}
	h.samples, h.most = h.samples+1, max(h.most, amount)
	if h.rounds {
		amount = threeDigits(amount)
	}
	h.counts[amount]++
}

func threeDigits(amount meter.NanoUSD) meter.NanoUSD {
	unit := meter.NanoUSD(1)
	for amount/unit >= 1000 {
		unit *= 10
	}
	return (amount + unit/2) / unit * unit
}

// percentile is the least amount that so many in a hundred do not exceed.
func (h *histogram) percentile(percent int64) meter.NanoUSD {
	rank := (h.samples*percent + 99) / 100
	for _, amount := range slices.Sorted(maps.Keys(h.counts)) {
		if rank -= h.counts[amount]; rank <= 0 {
			return min(amount, h.most)
		}
	}
	return h.most
}
