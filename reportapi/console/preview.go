package console

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"slices"
	"time"

	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/tokentill/tokentill/internal/api/apierr"
	"github.com/tokentill/tokentill/internal/meter"
	"github.com/tokentill/tokentill/internal/meter/display"
	"github.com/tokentill/tokentill/internal/policy"
	pb "github.com/tokentill/tokentill/proto/tokentill/v1"
)

const (
	// liveDays is how recent a call must be for its gateway to count as in use.
	liveDays = 30
	// trialWait is how long a preview waits for all its simulations.
	trialWait = 30 * time.Second
	// maxWarnings bounds those of a preview, as a rollback can restore thousands of entries.
	maxWarnings = 20
)

// preview is what some changes to the configuration would do, for the user to see before they are made.
type preview struct {
	Warnings []string
	Trials   []trial
	// Org, if set, is the only organisation whose calls were tried, as the changes can affect no other.
	Org string
	// Digest goes with the form, and shows that the user has seen the preview of just these changes.
	Digest string
}

// trial is one environment's month of calls under the configuration as it is, and as it would be.
type trial struct{ Now, Then *pb.SimulateResponse }

// Environment returns the one that was tried, if there are several.
func (t trial) Environment() string {
	if len(t.Then.GetOtherEnvironments()) == 0 {
		return ""
	}
	return t.Then.GetEnvironment()
}

// Subjects returns those whose calls the change would treat otherwise.
func (t trial) Subjects() []*pb.SimulatedSubject {
	now := map[[3]string]*pb.SimulatedSubject{}
	key := func(s *pb.SimulatedSubject) [3]string { return [3]string{s.GetScope(), s.GetOrg(), s.GetId()} }
	for _, subject := range t.Now.GetSubjects() {
		now[key(subject)] = subject
	}
	changed := slices.DeleteFunc(slices.Clone(t.Then.GetSubjects()), func(s *pb.SimulatedSubject) bool {
		return proto.Equal(s, now[key(s)])
	})
	return changed[:min(len(changed), topCount)]
}

func (p *preview) isEmpty() bool { return len(p.Warnings)+len(p.Trials) == 0 }

func (p *preview) warn(format string, arguments ...any) {
	if len(p.Warnings) < maxWarnings {
		p.Warnings = append(p.Warnings, fmt.Sprintf(format, arguments...))
	}
}

func digestOf(request *pb.ApplyConfigRequest) string {
	data, _ := proto.MarshalOptions{Deterministic: true}.Marshal(request) // a form's text is valid UTF-8
	return fmt.Sprintf("%x", sha256.Sum256(data))
}

// preview takes the changes of a dry run.
func (pc *pageContext) preview(changes []*pb.EntryChange) *preview {
	p := &preview{}
	if slices.ContainsFunc(changes, decidesCalls) && pc.may(pb.SimulationService_Simulate_FullMethodName) {
		if export, err := pc.admin.ExportConfig(pc.ctx, &pb.ExportConfigRequest{}); err != nil {
			p.warn("What this would do to calls is unknown: %s", status.Convert(err).Message())
		} else {
			now := rulesOf(export.GetConfig())
			then := withChanges(now, changes)
			p.checkGateways(pc, now, then)
			if slices.ContainsFunc(changes, func(c *pb.EntryChange) bool { return isInUse(c, then) }) {
				p.Org = onlyOrgAffected(changes, then)
				p.try(pc, now, then)
			}
		}
	}
	for _, change := range changes {
		for _, warning := range change.GetAfter().GetWarnings() {
			if len(changes) > 2 { // a save has one change, or two if it renames
				warning = change.GetName() + ": " + warning
			}
			p.warn("%s", warning)
		}
	}
	return p
}

func decidesCalls(change *pb.EntryChange) bool {
	switch contentOf(entryOf(change)).(type) {
	case *pb.Price, *pb.Channel, *pb.AlertRule:
		return false
	default:
		return true
	}
}

// isInUse is false for a plan that nobody is on, and for what decides no call.
func isInUse(change *pb.EntryChange, config *pb.Config) bool {
	plan := entryOf(change).GetPlan()
	return decidesCalls(change) && (plan == nil || slices.ContainsFunc(config.GetAssignments(),
		func(a *pb.Assignment) bool { return a.GetPlan() == plan.GetName() }))
}

// onlyOrgAffected returns the organisation that all the changes are assignments of, or "". Organisations affect each
// other through a gateway's budget, so there must be none.
func onlyOrgAffected(changes []*pb.EntryChange, config *pb.Config) string {
	org := orgAssigned(changes[0])
	hasBudget := func(g *pb.Gateway) bool { return len(g.GetLimits())+len(g.GetOverrides()) > 0 }
	if slices.ContainsFunc(changes, func(c *pb.EntryChange) bool { return orgAssigned(c) != org }) ||
		slices.ContainsFunc(config.GetGateways(), hasBudget) {
		return ""
	}
	return org
}

// orgAssigned is "" for a change that is not to an assignment within one organisation.
func orgAssigned(change *pb.EntryChange) string {
	switch a := entryOf(change).GetAssignment(); {
	case a.GetScope() != policy.OrgScope:
		return a.GetOrg()
	case a.GetId() == policy.EveryID:
		return ""
	default:
		return a.GetId()
	}
}

// rulesOf leaves out what a simulation takes from the server, or has no use for.
func rulesOf(config *pb.Config) *pb.Config {
	config.Prices, config.Channels, config.Alerts, config.Issuers = nil, nil, nil, nil
	return config
}

func withChanges(config *pb.Config, changes []*pb.EntryChange) *pb.Config {
	changed := proto.CloneOf(config)
	for _, change := range changes {
		if !decidesCalls(change) {
			continue
		}
		list := listFor(changed, contentOf(entryOf(change)))
		for i := 0; change.GetBefore() != nil && i < list.Len(); i++ {
			if proto.Equal(list.Get(i).Message().Interface(), contentOf(change.GetBefore())) {
				list.Set(i, list.Get(list.Len()-1))
				list.Truncate(list.Len() - 1)
				break
			}
		}
		if after := change.GetAfter(); after != nil {
			list.Append(protoreflect.ValueOfMessage(contentOf(after).ProtoReflect()))
		}
	}
	return changed
}

// checkGateways warns of each gateway in use whose calls would be invalid, as it has no policy while another has.
func (p *preview) checkGateways(pc *pageContext, now, then *pb.Config) {
	admits := func(config *pb.Config, name string) bool {
		return name == "" || len(config.GetGateways()) == 0 ||
			slices.ContainsFunc(config.GetGateways(), func(g *pb.Gateway) bool { return g.GetName() == name })
	}
	sameName := func(a, b *pb.Gateway) bool { return a.GetName() == b.GetName() }
	if slices.EqualFunc(now.GetGateways(), then.GetGateways(), sameName) {
		return
	}
	recent := view{From: pc.Now.AddDate(0, 0, -liveDays).Format(time.DateOnly)}
	report, _ := pc.reports.GetUsage(pc.ctx, recent.usage("", "gateway"))
	if report.GetTotals() == nil {
		p.warn("The gateways in use cannot be read. Once one has a policy, calls through the others fail with 400.")
	}
	for _, row := range report.GetRows() {
		if admits(now, row.GetGateway()) && !admits(then, row.GetGateway()) {
			p.warn("Every call through the gateway %q would fail with 400, as it would have no policy while "+
				"another has. It had %s in the last %d days. Give it a policy too, even an empty one.",
				row.GetGateway(), plural(row.GetTotals().GetRequests(), "call"), liveDays)
		}
	}
}

// try simulates last month, and this one for the traffic that is newer, in each environment.
func (p *preview) try(pc *pageContext, now, then *pb.Config) {
	ctx, cancel := context.WithTimeout(pc.ctx, trialWait)
	defer cancel()
	api, start := pb.NewSimulationServiceClient(pc.conn), meter.Month.Start(pc.Now)
	for _, first := range []time.Time{start.AddDate(0, -1, 0), start} {
		month := first.Format(display.APIMonthLayout)
		simulate := func(environment string) (*pb.SimulateResponse, error) {
			reply, err := api.Simulate(ctx, &pb.SimulateRequest{
				Config: then, Baseline: now, Month: month, Environment: environment, CallsOfOrg: p.Org,
			})
			p.add(trial{reply.GetBaseline(), reply})
			return reply, err
		}
		own, err := simulate("")
		for _, other := range own.GetOtherEnvironments() {
			_, otherErr := simulate(other)
			err = cmp.Or(err, otherErr)
		}
		switch {
		case ctx.Err() != nil:
			p.warn("%s has too many calls to try here. `tokentill simulate` has no time limit.", display.Month(month))
			return
		case apierr.Unsupported.Is(err):
			p.warn("This process does not run rollup, so it cannot try the change on past calls.")
			return
		case err != nil:
			p.warn("%s cannot be tried: %s", display.Month(month), status.Convert(err).Message())
		}
	}
}

// add keeps a trial that had calls to try.
func (p *preview) add(t trial) {
	if more := t.Then.GetRefusedRequests() - t.Now.GetRefusedRequests(); more > 0 {
		where := display.Month(t.Then.GetMonth())
		if t.Environment() != "" {
			where += " in " + t.Environment()
		}
		p.warn("It would have refused %s in %s.", plural(more, "more call"), where)
	}
	if t.Then.GetRequests() > 0 {
		p.Trials = append(p.Trials, t)
	}
}

func plural(n int64, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return display.Count(n) + " " + noun + "s"
}
