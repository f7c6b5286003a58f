package clickhouse

import (
	"context"
	"encoding/hex"
	"iter"
	"maps"
	"slices"
	"time"

	"github.com/ClickHouse/clickhouse-go/v2"
	"google.golang.org/protobuf/proto"

	"github.com/tokentill/tokentill/internal/meter"
	"github.com/tokentill/tokentill/internal/warehouse"
	"github.com/tokentill/tokentill/internal/warehouse/internal/sqlquery"
	pb "github.com/tokentill/tokentill/proto/tokentill/v1"
)

var (
	// dialect is for the totals, whose labels are JSON. That is parsed once for each distinct set, and written again,
	// as Go and ClickHouse escape it differently.
	dialect = sqlquery.Dialect{
		Templates: sqlquery.Parse(sqlFiles),
		Text:      "{%s:String}",
		List:      "(SELECT arrayJoin(JSONExtract({%s:String}, 'Array(String)')))",
		Label:     "JSONExtractString(labels, {%s:String})",
		AllLabels: "toJSONString(mapSort(JSONExtract(labels, 'Map(String, String)')))",
	}
	// callsDialect is for the events' own labels, which are a map.
	callsDialect = sqlquery.Dialect{
		Templates: dialect.Templates, Text: dialect.Text, List: dialect.List,
		Label: "labels[{%s:String}]", AllLabels: "toJSONString(mapSort(labels))",
	}
)

// source is the tables that a template reads, and how it spells their labels.
type source struct {
	dialect sqlquery.Dialect
	tables  []string
}

var (
	ofTotals = source{dialect, []string{"totals"}}
	ofEvents = source{callsDialect, []string{"events"}}
	// ofBoth has the events' labels as the totals have them.
	ofBoth = source{dialect, []string{"events", "totals"}}
)

// splitPeriods lists, by grain, the starts of the periods that the plan reads from a finer grain instead. ClickHouse
// can match such a list against its index, and so read all buckets in one statement.
func splitPeriods(edges []time.Time) map[string][]int64 {
	split := map[string][]int64{}
	for i, end := range edges[1:] {
		for _, span := range warehouse.Plan(edges[i], end, warehouse.DayGrains) {
			for _, coarser := range warehouse.DayGrains {
				if coarser.Table() == span.Table {
					break
				}
				first, last := coarser.Start(span.From), coarser.Start(span.To.Add(-time.Second))
				split[coarser.Table()] = append(split[coarser.Table()], first.Unix(), last.Unix())
			}
		}
	}
	return split
}

func (w *Warehouse) Query(ctx context.Context, query warehouse.Query) iter.Seq2[warehouse.Row, error] {
	ctx, own, err := withOwnEdges(ctx, query)
	if err != nil {
		return sqlquery.Iterate(func(func(warehouse.Row) bool) error { return err })
	}
	edges, split := startsOf(query.SharedEdges(), warehouse.Quarter), splitPeriods(query.Edges)
	splitDays, splitHours := slices.Compact(split["days"]), slices.Compact(split["hours"])
	plan := map[string]any{"SplitsDays": len(splitDays) > 0, "SplitsHours": len(splitHours) > 0, "Own": own}
	return w.readRows(ctx, ofTotals, "query.sql", query, plan, edges,
		clickhouse.Named("split_days", splitDays), clickhouse.Named("split_hours", splitHours))
}

// readRows runs a template that sums into the buckets between the edges, given in seconds since 1970.
func (w *Warehouse) readRows(
	ctx context.Context, of source, name string, query warehouse.Query, plan any, edges []int64, arguments ...any,
) iter.Seq2[warehouse.Row, error] {
	from, to := clickhouse.Named("from", edges[0]), clickhouse.Named("to", edges[len(edges)-1])
	return sqlquery.Iterate(func(yield func(warehouse.Row) bool) error {
		join := func(results sqlquery.Cursor) error { return sqlquery.JoinRows(results, query, yield) }
		return w.read(ctx, of, name, query, plan, join,
			append(arguments, from, to, clickhouse.Named("edges", edges))...)
	})
}

// read runs one of the templates, and passes its results to use, which may stop early.
func (w *Warehouse) read(
	ctx context.Context, of source, name string, query warehouse.Query, plan any, use func(sqlquery.Cursor) error,
	arguments ...any,
) error {
	statement, texts, err := of.dialect.Render(name, query, plan)
	if err != nil {
		return err
	}
	for name, text := range texts {
		arguments = append(arguments, clickhouse.Named(name, text))
	}
	return w.query(ctx, of.tables, statement, use, arguments...)
}

func (w *Warehouse) Events(ctx context.Context, query warehouse.EventQuery) iter.Seq2[*pb.Event, error] {
	filters := maps.Clone(query.Filters)
	model, byModel := filters[meter.Model]
	delete(filters, meter.Model) // it is matched against each fact's model
	quarters := []int64{}
	for _, hour := range query.Hours {
		for at := hour; at.Sub(hour) < time.Hour; at = at.Add(warehouse.Quarter) {
			quarters = append(quarters, at.Unix())
		}
	}
	plan := struct{ Model, Measure, ID, Quarters bool }{byModel, query.Measure != "", query.ID != "", len(quarters) > 0}
	readPage := func(before warehouse.EventKey, limit int) (events []*pb.Event, next warehouse.EventKey, err error) {
		collect := func(results sqlquery.Cursor) error {
			return scanEvents(results, func(event *pb.Event) { events = append(events, event) })
		}
		err = w.read(ctx, ofEvents, "events.sql", warehouse.Query{Filters: filters}, plan, collect,
			clickhouse.Named("first_quarter", query.From.Unix()),
			clickhouse.Named("last_quarter", time.UnixMicro(before.AtUnixMicros).Unix()),
			clickhouse.Named("at", before.AtUnixMicros), clickhouse.Named("kind", uint8(before.Kind)),
			clickhouse.Named("identity", hex.EncodeToString(before.Identity[:])),
			clickhouse.Named("kinds", sqlquery.KindNumbers(query)), clickhouse.Named("limit", limit),
			clickhouse.Named("model", model), clickhouse.Named("measure", string(query.Measure)),
			clickhouse.Named("id", query.ID), clickhouse.Named("quarters", quarters))
		if len(events) == 0 {
			return nil, sqlquery.Start(query), err
		}
		return events, warehouse.KeyOf(events[len(events)-1]), err
	}
	return sqlquery.Events(query, readPage, func(times []int64) ([]*pb.Event, error) {
		return w.eventsAt(ctx, times, nil)
	})
}

// maxTimes keeps a list of times within ClickHouse's limit on the size of a parameter.
const maxTimes = 2000

// eventsAt returns the events that can void or be void, of the calls made at these Unix microseconds. Given marks, it
// returns only those that are in the totals.
func (w *Warehouse) eventsAt(ctx context.Context, times []int64, state marks) (events []*pb.Event, err error) {
	collect := func(results sqlquery.Cursor) error {
		return scanEvents(results, func(event *pb.Event) { events = append(events, event) })
	}
	for times := range slices.Chunk(times, maxTimes) {
		quarters := make([]int64, len(times))
		for i, at := range times {
			quarters[i] = time.UnixMicro(at).Truncate(warehouse.Quarter).Unix()
		}
		err := w.read(ctx, ofEvents, "instants.sql", warehouse.Query{}, state != nil, collect,
			clickhouse.Named("quarters", slices.Compact(quarters)), clickhouse.Named("times", times),
			clickhouse.Named("next", state.watermarks()))
		if err != nil {
			return nil, err
		}
	}
	return events, nil
}

// startsOf returns the distinct starts of the periods that hold the ascending times, in seconds since 1970.
func startsOf(times []time.Time, period time.Duration) []int64 {
	starts := make([]int64, len(times))
	for i, t := range times {
		starts[i] = t.Truncate(period).Unix()
	}
	return slices.Compact(starts)
}

// scanEvents reads results that are each an event's body, and then any other columns, which it scans into others.
func scanEvents(results sqlquery.Cursor, visit func(*pb.Event), others ...any) error {
	for results.Next() {
		body, event := "", &pb.Event{}
		if err := results.Scan(append([]any{&body}, others...)...); err != nil {
			return err
		}
		if err := proto.Unmarshal([]byte(body), event); err != nil {
			return err
		}
		visit(event)
	}
	return results.Err()
}
