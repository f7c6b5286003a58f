package simulate

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/tokentill/tokentill/internal/meter"
	"github.com/tokentill/tokentill/internal/meter/display"
	"github.com/tokentill/tokentill/internal/policy"
	pb "github.com/tokentill/tokentill/proto/tokentill/v1"
)

const maxSubjects = 10_000

// effect is what the configuration would have done to some calls.
type effect struct {
	refused, redirected, warned int64
	saved                       meter.NanoUSD
	first                       time.Time
	firstCause                  string
}

type totals struct {
	effect
	requests, newlyAdmitted, recorded, undecided int64
	cost                                         meter.NanoUSD
}

func (e *effect) add(verdict pb.Verdict, calls int64, saved meter.NanoUSD) {
	e.saved += saved
	switch verdict {
	case pb.Verdict_VERDICT_DENY:
		e.refused += calls
	case pb.Verdict_VERDICT_DOWNGRADE, pb.Verdict_VERDICT_FAILOVER:
		e.redirected += calls
	case pb.Verdict_VERDICT_WARN:
		e.warned += calls
	}
}

// note adds a decision on some identical calls to the totals, and to the subject whose limit it met.
func (r *run) note(call *pb.Call, decision policy.Decision, calls int64, saved meter.NanoUSD) {
	r.totals.requests += calls
	r.totals.add(decision.Verdict, calls, saved)
	if decision.Verdict == pb.Verdict_VERDICT_ALLOW {
		return
	}
	subject := callerOf(call)
	limit, isBudget := decision.Cause()
	if isBudget {
		subject = limit.Subject()
	}
	if r.subjects[subject] == nil {
		r.subjects[subject] = &effect{first: r.now, firstCause: decision.Reason}
		if isBudget {
			r.subjects[subject].firstCause = limit.String()
		}
	}
	r.subjects[subject].add(decision.Verdict, calls, saved)
}

// callerOf returns the consumer, or else the first subject that the call names.
func callerOf(call *pb.Call) policy.Subject {
	subjects := policy.SubjectsOf(call.GetCaller())
	for _, subject := range append(subjects[1:], subjects[0]) {
		if subject.ID != "" {
			return subject
		}
	}
	return policy.Subject{Scope: policy.GatewayScope, ID: call.GetGateway()}
}

func (r *run) result(month string) *pb.SimulateResponse {
	t := r.totals
	result := &pb.SimulateResponse{
		Requests: t.requests, RefusedRequests: t.refused, RedirectedRequests: t.redirected, WarnedRequests: t.warned,
		NewlyAdmittedRequests: t.newlyAdmitted, CostUsd: t.cost.String(), SavedUsd: t.saved.String(),
		Month: month, SubjectCount: int32(len(r.subjects)), Caveats: r.caveats(),
	}
	subjects := slices.SortedFunc(maps.Keys(r.subjects), func(a, b policy.Subject) int {
		x, y := r.subjects[a], r.subjects[b]
		return cmp.Or(cmp.Compare(y.refused, x.refused), cmp.Compare(y.redirected, x.redirected),
			cmp.Compare(y.warned, x.warned),
			cmp.Compare(a.Scope, b.Scope), cmp.Compare(a.Org, b.Org), cmp.Compare(a.ID, b.ID))
	})
	for _, subject := range subjects[:min(len(subjects), maxSubjects)] {
		e := r.subjects[subject]
		result.Subjects = append(result.Subjects, &pb.SimulatedSubject{
			Scope: subject.Scope, Org: subject.Org, Id: subject.ID,
			RefusedRequests: e.refused, RedirectedRequests: e.redirected, WarnedRequests: e.warned,
			SavedUsd: e.saved.String(), FirstAt: timestamppb.New(e.first), FirstCause: e.firstCause,
		})
	}
	return result
}

func (r *run) caveats() []string {
	caveats := []string{
		"It cannot know what callers would have done after a refusal, or what a cheaper model or a lower maximum " +
			"would have written. Each call keeps the usage that it had.",
		"Each call is settled before the next, so no budget is busy with calls in flight.",
		"Prompts are not stored, so max_request_chars and truncation are not tried, and an estimate leaves out tools.",
	}
	for _, each := range []struct {
		calls int64
		text  string
	}{
		{r.totals.newlyAdmitted, "Calls that were refused and would now run (%s) are charged only their input, " +
			"as their output is unknown. saved_usd leaves them out."},
		{r.totals.recorded, "Calls that were recorded or imported (%s) are decided as if reserved at their real size."},
		{r.totals.undecided, "Some calls (%s) are left out: they were refused in an outage or stored only as a " +
			"count, or would cost more than any call may."},
	} {
		if each.calls > 0 {
			caveats = append(caveats, fmt.Sprintf(each.text, display.Count(each.calls)))
		}
	}
	return caveats
}
