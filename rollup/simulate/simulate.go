// Package simulate says what a configuration would have done to a month's stored calls. It reads them in order of time
// (history.go), and decides each with the enforcer's own policy code on the ledger's own state machine, whose clock is
// the call's time (run.go). It writes nothing. Its memory grows with the subjects, and not with the calls.
package simulate

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc"
	"google.golang.org/grpc/status"

	"github.com/tokentill/tokentill/internal/api/apierr"
	"github.com/tokentill/tokentill/internal/config/admin"
	"github.com/tokentill/tokentill/internal/invalid"
	"github.com/tokentill/tokentill/internal/meter"
	"github.com/tokentill/tokentill/internal/meter/display"
	"github.com/tokentill/tokentill/internal/meter/wellformed"
	"github.com/tokentill/tokentill/internal/policy"
	"github.com/tokentill/tokentill/internal/policy/budget"
	"github.com/tokentill/tokentill/internal/warehouse"
	pb "github.com/tokentill/tokentill/proto/tokentill/v1"
	"github.com/tokentill/tokentill/rollup/recount"
)

const (
	maxRunning       = 2
	progressInterval = 200 * time.Millisecond
	// settleTimeout bounds the wait for the latest calls to reach the warehouse.
	settleTimeout = 5 * time.Second
)

// Options are what simulations read.
type Options struct {
	// Environments starts with the default.
	Environments []*budget.Environment
	Warehouse    warehouse.Warehouse
	Horizon      meter.Horizon
	// ProposeAsLead returns the server's rules with a configuration in place of an organisation's own entries.
	ProposeAsLead func(ctx context.Context, org string, config *pb.Config) (*policy.Rules, error)
	// AwaitStored returns once the warehouse has the events that the log has.
	AwaitStored func(context.Context) error
}

// Service implements pb.SimulationServiceServer.
type Service struct {
	pb.UnimplementedSimulationServiceServer
	options Options
	running chan struct{}
}

// New returns the service.
func New(options Options) *Service {
	return &Service{options: options, running: make(chan struct{}, maxRunning)}
}

// Simulate implements pb.SimulationServiceServer.
func (s *Service) Simulate(ctx context.Context, request *pb.SimulateRequest) (*pb.SimulateResponse, error) {
	return s.simulate(ctx, request, func(*pb.SimulationProgress) error { return nil })
}

// SimulateWithProgress implements pb.SimulationServiceServer.
func (s *Service) SimulateWithProgress(
	request *pb.SimulateRequest, stream grpc.ServerStreamingServer[pb.SimulationProgress],
) error {
	result, err := s.simulate(stream.Context(), request, stream.Send)
	if err != nil {
		return err
	}
	return stream.Send(&pb.SimulationProgress{Done: result.GetRequests(), Total: result.GetRequests(), Result: result})
}

func (s *Service) simulate(
	ctx context.Context, request *pb.SimulateRequest, report func(*pb.SimulationProgress) error,
) (*pb.SimulateResponse, error) {
	month, environment, err := s.parse(request)
	if err != nil {
		return nil, err
	}
	proposals, err := s.propose(ctx, environment, request)
	if err != nil {
		return nil, err
	}
	select {
	case s.running <- struct{}{}:
		defer func() { <-s.running }()
	default:
		return nil, apierr.Unavailable.Errorf("%d simulations are running, which is the limit; try again", maxRunning)
	}
	brief, cancel := context.WithTimeout(ctx, settleTimeout)
	defer cancel()
	isBehind := s.options.AwaitStored(brief) != nil

	store, org := s.options.Warehouse, cmp.Or(request.GetOrg(), request.GetCallsOfOrg())
	if org != "" {
		store = oneOrg{store, org}
	}
	source := recount.Source{Environment: environment.Name(), Warehouse: store, Horizon: s.options.Horizon}
	var runs []*run
	for _, rules := range proposals {
		if org != "" {
			rules = rules.WithoutGatewayBudgets()
		}
		used, err := source.UsedBefore(ctx, rules, month.Start())
		if err != nil {
			return nil, apierr.Unavailable.Wrap(err)
		}
		runs = append(runs, newRun(rules, environment.Credit.Account, used, month.Start()))
	}
	past, err := newHistory(ctx, store, environment.Name(), month)
	if err != nil {
		return nil, apierr.Unavailable.Wrap(err)
	}
	var spent spend
	if err := replay(ctx, past, runs, &spent, report); err != nil {
		return nil, apierr.Unavailable.Wrap(err)
	}
	result := runs[0].result(request.GetMonth())
	spent.addTo(result)
	s.noteEnvironments(result, environment)
	if len(runs) > 1 {
		result.Baseline = runs[1].result(request.GetMonth())
		s.noteEnvironments(result.GetBaseline(), environment)
	}
	if org != "" {
		result.Caveats = append(result.Caveats,
			"Only this organisation's calls are tried. Gateways' budgets, which all organisations share, are left out.")
	}
	if isBehind {
		result.Caveats = append(result.Caveats, "The warehouse is behind, so the latest calls may be missing.")
	}
	return result, nil
}

// noteEnvironments says in a result which environment was tried, and which were not.
func (s *Service) noteEnvironments(result *pb.SimulateResponse, tried *budget.Environment) {
	result.Environment = tried.Name()
	for _, other := range s.options.Environments {
		if other != tried {
			result.OtherEnvironments = append(result.OtherEnvironments, other.Name())
		}
	}
	if others := strings.Join(result.GetOtherEnvironments(), ", "); others != "" {
		result.Caveats = append(result.Caveats, fmt.Sprintf(
			"Only the calls in %s are tried. Limits apply separately in the other environments: %s.",
			tried.Name(), others))
	}
}

// replay decides one batch of calls while the next is read.
func replay(
	ctx context.Context, past *history, runs []*run, spent *spend, report func(*pb.SimulationProgress) error,
) error {
	batches := make(chan []*pb.Event)
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error {
		defer close(batches)
		return past.read(ctx, func(batch []*pb.Event) error {
			select {
			case batches <- batch:
				return nil
			case <-ctx.Done():
				return ctx.Err()
			}
		})
	})
	group.Go(func() error {
		var reported time.Time
		for batch := range batches {
			var deciding sync.WaitGroup
			for _, r := range runs {
				deciding.Go(func() {
					for _, event := range batch {
						r.take(event)
					}
				})
			}
			for _, event := range batch {
				spent.take(event)
			}
			deciding.Wait()
			if done := runs[0].totals.requests; time.Since(reported) > progressInterval {
				reported = time.Now()
				if err := report(&pb.SimulationProgress{Done: done, Total: max(past.calls, done)}); err != nil {
					return err
				}
			}
		}
		return nil
	})
	return group.Wait()
}

func (s *Service) parse(request *pb.SimulateRequest) (month meter.Span, environment *budget.Environment, err error) {
	var names []string
	for _, each := range s.options.Environments {
		if name := request.GetEnvironment(); environment == nil && (name == "" || name == each.Name()) {
			environment = each
		}
		names = append(names, each.Name())
	}
	start, err := time.Parse(display.APIMonthLayout, request.GetMonth())
	switch {
	case environment == nil:
		err = apierr.Invalid.Errorf("environment: must be one of %s", strings.Join(names, ", "))
	case err != nil || start.Before(wellformed.EarliestCall):
		err = apierr.Invalid.Errorf("month: %.64q is not a month such as 2026-11", request.GetMonth())
	case start.After(environment.Now()):
		err = apierr.Invalid.Errorf("month: %s has not begun", request.GetMonth())
	case request.GetConfig() == nil:
		err = apierr.Invalid.Errorf("config: is required")
	case s.options.Horizon.HasPassed(start):
		err = apierr.WrongState.Errorf("a simulation needs the month's single calls, and %s", s.options.Horizon)
	case environment.Rules() == nil:
		err = apierr.Unavailable.Errorf("the server has not loaded its configuration yet")
	case request.GetOrg() != "" && request.GetCallsOfOrg() != "" && request.GetOrg() != request.GetCallsOfOrg():
		err = apierr.Invalid.Errorf("calls_of_org: must be the same as org")
	}
	return meter.Month.Span(start), environment, err
}

// propose returns the rules of the request's configuration, and then those of any baseline.
func (s *Service) propose(
	ctx context.Context, environment *budget.Environment, request *pb.SimulateRequest,
) (proposals []*policy.Rules, err error) {
	for _, config := range []*pb.Config{request.GetConfig(), request.GetBaseline()} {
		var rules *policy.Rules
		switch {
		case config == nil:
			continue
		case request.GetOrg() != "":
			rules, err = s.options.ProposeAsLead(ctx, request.GetOrg(), config)
		default:
			rules, err = environment.Rules().Propose(config)
		}
		if faults, isInvalid := errors.AsType[invalid.Fields](err); isInvalid {
			err = admin.BadRequest(faults)
		}
		if len(proposals) > 0 && apierr.Invalid.Is(err) {
			err = apierr.Invalid.Errorf("baseline: %s", status.Convert(err).Message())
		}
		if err != nil {
			return nil, err
		}
		proposals = append(proposals, rules)
	}
	return proposals, nil
}
