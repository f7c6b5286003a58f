package simulate

import (
	"context"
	"fmt"
	"runtime"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"
	"google.golang.org/protobuf/proto"

	"github.com/tokentill/tokentill/internal/config"
	"github.com/tokentill/tokentill/internal/engine/enginetest"
	"github.com/tokentill/tokentill/internal/eventlog/eventlogtest"
	sqlitelog "github.com/tokentill/tokentill/internal/eventlog/sqlite"
	"github.com/tokentill/tokentill/internal/ledger"
	"github.com/tokentill/tokentill/internal/meter"
	"github.com/tokentill/tokentill/internal/policy"
	"github.com/tokentill/tokentill/internal/policy/budget"
	"github.com/tokentill/tokentill/internal/warehouse"
	"github.com/tokentill/tokentill/internal/warehouse/clickhouse"
	sqlitewarehouse "github.com/tokentill/tokentill/internal/warehouse/sqlite"
	"github.com/tokentill/tokentill/internal/warehouse/warehousetest"
	pb "github.com/tokentill/tokentill/proto/tokentill/v1"
	"github.com/tokentill/tokentill/rollup"
)

var november = time.Date(2026, 11, 1, 0, 0, 0, 0, time.UTC)

func parse(t testing.TB, yaml string) config.File {
	file, err := config.Parse([]byte(yaml))
	require.NoError(t, err)
	return file
}

// stored returns a warehouse of an engine, and a function that puts events in it.
func stored(t testing.TB, engine string) (warehouse.Warehouse, func([]*pb.Event)) {
	if engine == "clickhouse" {
		store, err := clickhouse.New(enginetest.ClickHouse(t), enginetest.Namespace(t), nil)
		require.NoError(t, err)
		t.Cleanup(func() { require.NoError(t, store.Close()) })
		var position int64
		return store, func(events []*pb.Event) {
			records := warehousetest.RecordsFrom(position, events...)
			position += int64(len(events))
			require.NoError(t, store.Store(t.Context(), records))
			require.NoError(t, store.Rollup(t.Context(), records))
		}
	}
	reportsDB := eventlogtest.OpenDB(t)
	log, err := sqlitelog.New(t.Context(), eventlogtest.OpenDB(t), reportsDB)
	require.NoError(t, err)
	store, err := sqlitewarehouse.New(t.Context(), log, reportsDB)
	require.NoError(t, err)
	var running errgroup.Group
	t.Cleanup(func() { require.NoError(t, running.Wait()) })
	running.Go(func() error { return rollup.RunStandalone(t.Context(), log, store.Rollup) })
	return store, func(events []*pb.Event) {
		require.NoError(t, log.Append(t.Context(), events))
		require.NoError(t, log.Await(t.Context(), rollup.Group))
	}
}

// newService has the server's prices, at which 1,000 input tokens of gpt-4o cost $1.
func newService(t testing.TB, store warehouse.Warehouse) *Service {
	rules := parse(t, "prices: [{provider: openai, model: gpt-4o, input: 1000, output: 1000}]").Rules
	clock := ledger.New(nil, func() time.Time { return november.AddDate(0, 1, 0) })
	return New(Options{
		Environments: []*budget.Environment{budget.NewEnvironment("prod", "", clock, func() *policy.Rules { return rules })},
		Warehouse:    store, AwaitStored: func(context.Context) error { return nil },
	})
}

func call(consumer string, at time.Time, tokens int64) *pb.Event {
	event := warehousetest.Charge(consumer, at, tokens)
	event.Call.Caller.Consumer, event.Charge.Lines[0].NanoUsd = consumer, tokens*1e6
	event.Estimate = &pb.Estimate{InputTokens: tokens}
	return event
}

func TestASimulationSaysWhoWouldBeStoppedFromWhenAndWhatThatSaves(t *testing.T) {
	for _, engine := range []string{"sqlite", "clickhouse"} {
		t.Run(engine, func(t *testing.T) {
			t.Parallel()
			store, add := stored(t, engine)
			events := []*pb.Event{call("ada", november.AddDate(0, 0, -5), 3000), call("ada", november.AddDate(0, 0, -20), 9000)}
			for day := range 20 {
				at := november.AddDate(0, 0, day)
				events = append(events, call("ada", at, 1000), call("bob", at.Add(time.Hour), 100*int64(day+1)))
			}
			add(events)
			proposed := parse(t, `
prices: [{provider: openai, model: cheap, input: 100, output: 100}]
plans:
  - {name: capped, limits: [{window: month, usd: 10}]}
  - {name: thrifty, on_exceed: downgrade, limits: [{window: day, usd: 1.80}]}
assignments: [{scope: consumer, id: ada, plan: capped, anchor: 2026-01-15}, {scope: consumer, id: bob, plan: thrifty}]
gateways: [{name: chat, downgrade: {gpt-4o: cheap}}]`)
			service := newService(t, store)
			result, err := service.Simulate(t.Context(), &pb.SimulateRequest{Config: proposed.Config, Month: "2026-11"})
			require.NoError(t, err)

			var lines []string
			for _, s := range result.GetSubjects() {
				lines = append(lines, fmt.Sprintln(s.GetId(), s.GetRefusedRequests(), s.GetRedirectedRequests(), s.GetSavedUsd(),
					s.GetFirstAt().AsTime().Day(), s.GetFirstCause()))
			}
			// Ada's period began in October, when she spent $3 of it.
			require.Equal(t, []string{"ada 7 0 7 8 usd per month\n", "bob 0 2 3.51 19 usd per day\n"}, lines)
			require.Equal(t, "40 10.51 41", fmt.Sprint(result.GetRequests(), " ", result.GetSavedUsd(), " ", result.GetCostUsd()))
			daily := result.GetSpend()[slices.IndexFunc(result.GetSpend(), func(d *pb.SpendDistribution) bool {
				return d.GetScope() == "consumer" && d.GetWindow() == "day"
			})]
			require.Equal(t, "40 1 1.8 2\n", fmt.Sprintln(daily.GetSamples(), daily.GetMedianUsd(), daily.GetP95Usd(), daily.GetMaxUsd()))

			both, err := service.Simulate(t.Context(), &pb.SimulateRequest{Config: &pb.Config{}, Baseline: proposed.Config, Month: "2026-11"})
			require.NoError(t, err)
			result.Spend = nil
			require.Equal(t, result.String(), both.GetBaseline().String())
			require.Zero(t, both.GetRefusedRequests())
			_, err = service.Simulate(t.Context(), &pb.SimulateRequest{
				Config: &pb.Config{}, Baseline: &pb.Config{Plans: []*pb.Plan{{}}}, Month: "2026-11",
			})
			require.ErrorContains(t, err, "baseline: ")

			service.options.Horizon = func() time.Time { return november.AddDate(0, 0, 1) }
			_, err = service.Simulate(t.Context(), &pb.SimulateRequest{Config: proposed.Config, Month: "2026-11"})
			require.ErrorContains(t, err, "are deleted")
		})
	}
}

func TestASimulationOfOneOrganisationIsTheSameWhateverTheOthersDid(t *testing.T) {
	rules := parse(t, `
prices: [{provider: openai, model: gpt-4o, input: 1000, output: 1000}]
plans: [{name: capped, limits: [{window: month, usd: 5}]}]
assignments: [{scope: consumer, id: "*", plan: capped, anchor: 2026-01-15}]
gateways: [{name: chat, limits: [{window: month, usd: 1}]}]`).Rules
	for _, engine := range []string{"sqlite", "clickhouse"} {
		t.Run(engine, func(t *testing.T) {
			t.Parallel()
			store, add := stored(t, engine)
			service := newService(t, store)
			service.options.ProposeAsLead = func(context.Context, string, *pb.Config) (*policy.Rules, error) { return rules, nil }
			afterCallsOf := func(org string) (result *pb.SimulateResponse, total int64) {
				var events []*pb.Event
				for day := -2; day < 5; day++ {
					event := call(org, november.AddDate(0, 0, day), 1000)
					event.Call.Caller.Org, event.Call.Caller.Consumer = org, "ada"
					events = append(events, event)
				}
				add(events)
				result, err := service.simulate(t.Context(), &pb.SimulateRequest{Config: &pb.Config{}, Month: "2026-11", Org: "acme"},
					func(progress *pb.SimulationProgress) error {
						total = progress.GetTotal()
						return nil
					})
				require.NoError(t, err)
				return result, total
			}
			alone, total := afterCallsOf("acme")
			// Ada had $3 left of her period. The gateway's $1 would have refused four.
			require.Equal(t, "5 2 2\n", fmt.Sprintln(alone.GetRequests(), alone.GetRefusedRequests(), alone.GetSavedUsd()))
			amongOthers, totalAmongOthers := afterCallsOf("globex")
			require.Equal(t, alone.String(), amongOthers.String())
			require.Equal(t, total, totalAmongOthers)
		})
	}
}

func TestABusyQuarterHourIsReadInOrderInBoundedBatches(t *testing.T) {
	store, add := stored(t, "sqlite")
	var events []*pb.Event
	for n := range 50 {
		events = append(events, call(fmt.Sprint(n), november.Add(time.Duration(n/4)*time.Second), 1))
	}
	add(events)
	past, err := newHistory(t.Context(), store, "prod", meter.Month.Span(november))
	require.NoError(t, err)
	past.batchSize = 7
	var keys []warehouse.EventKey
	require.NoError(t, past.read(t.Context(), func(batch []*pb.Event) error {
		require.LessOrEqual(t, len(batch), 7)
		for _, event := range batch {
			require.True(t, len(keys) == 0 || keys[len(keys)-1].Less(warehouse.KeyOf(event)))
			keys = append(keys, warehouse.KeyOf(event))
		}
		return nil
	}))
	require.Len(t, keys, 50)
}

func TestAHistogramOfManyAmountsStaysSmallAndClose(t *testing.T) {
	var h histogram
	for n := range meter.NanoUSD(200_000) {
		h.add(1000 * (n + 1))
	}
	require.Less(t, len(h.counts), 5000)
	require.Equal(t, []meter.NanoUSD{100e6, 190e6, 200e6}, []meter.NanoUSD{h.percentile(50), h.percentile(95), h.most})
}

// BenchmarkMillionCalls simulates a month of 1,000 consumers, with a run for every 20 calls. Each call has its
// reserve and its settlement. The processor time is this process's, so it leaves out ClickHouse's.
func BenchmarkMillionCalls(b *testing.B) {
	const calls, batch = 1_000_000, 50_000
	proposed := parse(b, `
plans:
  - {name: person, limits: [{window: month, usd: 8}, {window: minute, requests: 60}, {window: total, usd: 2, per: session}]}
  - {name: team, limits: [{window: week, usd: 5000}]}
assignments: [{scope: consumer, id: "*", plan: person}, {scope: org, id: "*", plan: team, time_zone: Europe/Berlin}]`)
	for _, engine := range []string{"sqlite", "clickhouse"} {
		b.Run(engine, func(b *testing.B) {
			store, add := stored(b, engine)
			for first := 0; first < calls; first += batch {
				var events []*pb.Event
				for n := first; n < first+batch; n++ {
					ended := call(fmt.Sprint("c", n/20%1000), november.Add(time.Duration(n)*2500*time.Millisecond), 10)
					ended.Call.Labels, ended.Call.UntotalledLabels = map[string]string{"session": fmt.Sprint(n / 20)}, []string{"session"}
					ended.Decision, ended.TtlMillis = &pb.Decision{Verdict: pb.Verdict_VERDICT_ALLOW}, 600_000
					reserved := proto.CloneOf(ended)
					reserved.Kind, reserved.Charge = pb.EventKind_EVENT_KIND_RESERVED, nil
					events = append(events, reserved, ended)
				}
				add(events)
			}
			service, peak := newService(b, store), uint64(0)
			runtime.GC()
			before := processorSeconds()
			for b.Loop() {
				result, err := service.simulate(b.Context(), &pb.SimulateRequest{Config: proposed.Config, Month: "2026-11"},
					func(*pb.SimulationProgress) error {
						var memory runtime.MemStats
						runtime.ReadMemStats(&memory)
						peak = max(peak, memory.HeapAlloc)
						return nil
					})
				require.NoError(b, err)
				require.EqualValues(b, calls, result.GetRequests())
			}
			b.ReportMetric(float64(peak>>20), "peak-heap-MiB")
			b.ReportMetric((processorSeconds()-before)/float64(b.N), "processor-s/op")
		})
	}
}

func processorSeconds() float64 {
	var usage syscall.Rusage
	_ = syscall.Getrusage(syscall.RUSAGE_SELF, &usage) // it fails only for a bad argument
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano()).Seconds()
}
