package simulate

import (
	"cmp"
	"maps"
	"time"

	"github.com/tokentill/tokentill/internal/credit"
	"github.com/tokentill/tokentill/internal/ledger"
	"github.com/tokentill/tokentill/internal/ledger/memory"
	"github.com/tokentill/tokentill/internal/meter"
	"github.com/tokentill/tokentill/internal/policy"
	"github.com/tokentill/tokentill/internal/price"
	pb "github.com/tokentill/tokentill/proto/tokentill/v1"
)

// run is one simulation in progress. Each call is settled before the next is decided, so nothing is ever held.
type run struct {
	rules    *policy.Rules
	accounts policy.Accounts
	ledger   *memory.Machine
	now      time.Time

	totals   totals
	subjects map[policy.Subject]*effect
}

func newRun(rules *policy.Rules, accounts policy.Accounts, used map[meter.Counter]meter.Amount, start time.Time) *run {
	r := &run{rules: rules, ledger: memory.New(ledger.Position{}), subjects: map[policy.Subject]*effect{}}
	if accounts != nil {
		r.accounts = func(subject policy.Subject) *credit.Account { return accounts(subject).Historical() }
	}
	for counter, amount := range used {
		r.ledger.SetLevel(counter, meter.Level{Used: amount}, start)
	}
	return r
}

// take replays a call by the event that ended it.
func (r *run) take(event *pb.Event) {
	call := event.GetCall()
	r.now = meter.CallTime(call)
	r.ledger.Advance(r.now)
	cost := costOf(event.GetCharge())
	r.totals.cost += cost
	switch kind := event.GetKind(); {
	case kind == pb.EventKind_EVENT_KIND_ADJUSTED:
		r.ledger.Add(r.rules.Counters(call), meter.Charged(event.GetCharge()))
	case event.GetCancelled(): // its gateway never used the admission
	case kind == pb.EventKind_EVENT_KIND_DENIED && !canBeDecided(event):
		r.totals.undecided += 1 + event.GetRepeats()
	default:
		// Once one of a summary's refusals is refused again, so are the rest.
		for left := 1 + event.GetRepeats(); left > 0; {
			left -= r.decide(event, cost, left)
		}
	}
}

func costOf(charge *pb.Charge) meter.NanoUSD { return meter.NanoUSD(meter.Charged(charge)[meter.USD]) }

// canBeDecided is false for a summary of refusals of several models, and for a refusal that was the store's fault.
func canBeDecided(denied *pb.Event) bool {
	return denied.GetCall().GetModel() != "" && denied.GetDecision().GetReason() != "store_unavailable"
}

// decide replays one of some identical calls, or all of them if they are refused, and returns how many.
func (r *run) decide(event *pb.Event, cost meter.NanoUSD, copies int64) int64 {
	call, request := r.asAsked(event)
	admission, err := r.rules.Admit(call, request)
	var decision policy.Decision
	if err == nil {
		admission.UseCredit(r.accounts)
		decision, err = admission.Decide(r.ledger.Level)
	}
	if err != nil { // at the proposed prices it would cost more than any call may
		r.totals.undecided += copies
		return copies
	}
	wasRefused := event.GetKind() == pb.EventKind_EVENT_KIND_DENIED
	if decision.Refusal != nil {
		r.ledger.Add(decision.SpentRuns(), meter.Amount{})
		r.note(call, decision, copies, cost)
		return copies
	}
	charge := event.GetCharge()
	if wasRefused {
		r.totals.newlyAdmitted++
		charge = &pb.Charge{Lines: []*pb.Line{
			{Model: call.GetModel(), Class: string(meter.Input), Quantity: request.GetInputTokens()},
		}}
	}
	if route, ran := decision.Route, event.GetCall(); wasRefused || route.Provider != ran.GetProvider() ||
		route.Model != ran.GetModel() {
		charge = repriced(charge, ran, route)
	}
	saved := cost - costOf(charge)
	if wasRefused {
		saved = 0
	}
	r.note(call, decision, 1, saved)
	r.settle(call, decision.Route, charge)
	return 1
}

// asAsked rebuilds a call's reserve. One that was recorded had none, and is taken to have known its own size.
func (r *run) asAsked(event *pb.Event) (*pb.Call, *pb.ReserveRequest) {
	ran, decision, estimate := event.GetCall(), event.GetDecision(), event.GetEstimate()
	request := &pb.ReserveRequest{
		Gateway: ran.GetGateway(), Caller: ran.GetCaller(), Labels: ran.GetLabels(),
		Provider: ran.GetProvider(), Model: ran.GetModel(), InputTokens: estimate.GetInputTokens(),
		MaxOutputTokens: new(estimate.GetOutputTokens()),
	}
	if decision.GetRequestedModel() != "" && decision.GetReason() != "provider_failed" {
		request.Provider, request.Model = decision.GetRequestedProvider(), decision.GetRequestedModel()
	}
	if _, onCredit := ran.GetLabels()[meter.CreditLabel]; onCredit {
		request.Labels = maps.Clone(ran.GetLabels())
		delete(request.Labels, meter.CreditLabel)
	}
	if estimate == nil {
		r.totals.recorded++
		for _, line := range event.GetCharge().GetLines() {
			if class := meter.Class(line.GetClass()).CountsAs(); class == meter.Output {
				*request.MaxOutputTokens += line.GetQuantity()
			} else if class != "" {
				request.InputTokens += line.GetQuantity()
			}
		}
	}
	if event.GetExpiryUsage() != nil { // it came through the proxy or Envoy, which let a maximum be lowered
		request.MinOutputTokens = new(min(r.rules.DefaultOutputTokens(), request.GetMaxOutputTokens()))
	}
	return &pb.Call{
		AtUnixMicros: ran.GetAtUnixMicros(), Gateway: ran.GetGateway(), Caller: ran.GetCaller(),
		Labels: request.GetLabels(), Provider: request.GetProvider(),
		Model:       r.rules.Model(request.GetProvider(), request.GetModel()),
		ServiceTier: ran.GetServiceTier(), Options: ran.GetOptions(),
	}, request
}

// repriced returns what the same usage would have cost on another route. The models of its tools stay as they were.
func repriced(charge *pb.Charge, ran *pb.Call, route *policy.Route) *pb.Charge {
	usage, moved := &pb.Usage{}, &pb.Charge{}
	for _, line := range charge.GetLines() {
		switch class := meter.Class(line.GetClass()); {
		case cmp.Or(line.GetModel(), ran.GetModel()) != ran.GetModel():
			moved.Lines = append(moved.Lines, line)
		case !class.IsDerived() && class != meter.Request:
			meter.AddQuantity(usage, class, line.GetQuantity())
		}
	}
	lines, err := price.Lines(route.Tariff, route.Model, price.ServiceOf(ran), usage)
	if err != nil || charge == nil {
		return charge
	}
	moved.Lines = append(moved.Lines, lines...)
	return moved
}

// settle charges an admitted call. The use of a tool's model counts against that model's limits.
func (r *run) settle(call *pb.Call, route *policy.Route, charge *pb.Charge) {
	own := meter.Amount{meter.Requests: 1}
	for _, line := range charge.GetLines() {
		class, cost := meter.Class(line.GetClass()), meter.NanoUSD(line.GetNanoUsd())
		if cmp.Or(line.GetModel(), route.Model) == route.Model {
			own.AddUsage(class, line.GetQuantity(), cost)
			continue
		}
		var share meter.Amount
		share.AddUsage(class, line.GetQuantity(), cost)
		call.Provider, call.Model = route.Provider, line.GetModel()
		credit.Label(call, route.Draws)
		r.ledger.Add(r.rules.Counters(call), share)
	}
	r.ledger.Add(route.Counters, own)
}
