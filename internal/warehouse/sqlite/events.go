package sqlite

import (
	"cmp"
	"context"
	"database/sql"
	"iter"
	"time"

	"github.com/tokentill/tokentill/internal/eventlog"
	sqlitelog "github.com/tokentill/tokentill/internal/eventlog/sqlite"
	"github.com/tokentill/tokentill/internal/meter"
	"github.com/tokentill/tokentill/internal/warehouse"
	"github.com/tokentill/tokentill/internal/warehouse/internal/sqlquery"
	pb "github.com/tokentill/tokentill/proto/tokentill/v1"
)

// Events implements warehouse.Warehouse. The log has no index of dimensions, as that would slow every call, so the
// totals say in which hours to look.
func (w *Warehouse) Events(ctx context.Context, query warehouse.EventQuery) iter.Seq2[*pb.Event, error] {
	var hours []time.Time
	var kinds int64
	for _, kind := range query.Kinds {
		kinds |= 1 << kind
	}
	bits, mask := callerOf(query.Filters)
	containing := cmp.Or(query.ID, searchText(query.Filters))
	readPage := func(before warehouse.EventKey, limit int) (events []*pb.Event, next warehouse.EventKey, err error) {
		if len(hours) == 0 {
			hours, err = w.busyHours(ctx, query, before)
			if len(hours) == 0 || err != nil {
				return nil, sqlquery.Start(query), err
			}
		}
		if end := (warehouse.EventKey{AtUnixMicros: hours[0].Add(time.Hour).UnixMicro()}); end.Less(before) {
			before = end
		}
		next = warehouse.EventKey{AtUnixMicros: max(hours[0].UnixMicro(), query.From.UnixMicro())}
		if !query.HasHourOf(hours[0]) {
			hours = hours[1:]
			return nil, next, nil
		}
		collect := func(record eventlog.Record) bool {
			events = append(events, record.Event)
			return len(events) < limit
		}
		err = w.log.Scan(ctx, containing, collect, latestSQL, bits, mask, sql.Named("kinds", kinds),
			sql.Named("since", next.AtUnixMicros), sql.Named("at", before.AtUnixMicros),
			sql.Named("identity", before.Identity[:]), sql.Named("kind", int64(before.Kind)))
		if len(events) == limit {
			return events, warehouse.KeyOf(events[limit-1]), err
		}
		hours = hours[1:]
		return events, next, err
	}
	readSettlements := func(times []int64) (events []*pb.Event, err error) {
		err = w.log.Scan(ctx, "", collectInto(&events), settlementsSQL, sql.Named("times", sqlitelog.JSONList(times)))
		return events, err
	}
	return sqlquery.Events(query, readPage, readSettlements)
}

// busyHours returns the latest few hours before a key that may have matching events, newest first.
func (w *Warehouse) busyHours(
	ctx context.Context, query warehouse.EventQuery, before warehouse.EventKey,
) (hours []time.Time, err error) {
	last := time.UnixMicro(before.AtUnixMicros)
	if before == (warehouse.EventKey{AtUnixMicros: before.AtUnixMicros}) { // nothing at that time itself is left
		last = last.Add(-time.Microsecond)
	}
	var start int64
	// The totals may lack a label's value.
	filtered := warehouse.Query{Filters: warehouse.Query{Filters: query.Filters}.ColumnFilters()}
	collect := func() { hours = append(hours, time.Unix(start, 0)) }
	err = runTemplate(ctx, w.db.Reader, "busy_hours.sql", filtered, []any{&start}, collect,
		sql.Named("detail", detailFor(filtered)), sql.Named("first", query.From.Truncate(time.Hour).Unix()),
		sql.Named("last", last.Unix()),
		sql.Named("measure", string(query.Measure)), sql.Named("limit", sqlquery.FirstPageSize))
	return hours, err
}

// searchText returns a text that every event of a matching call contains: the longest, which is likely to be the
// rarest. A model is no such text, as a call's events can differ in the models that they used.
func searchText(filters map[meter.Dimension]string) (longest string) {
	for dimension, value := range filters {
		if len(value) > len(longest) && dimension != meter.Model {
			longest = value
		}
	}
	return longest
}

// callerOf returns the arguments with which a query passes over the keys of most other callers.
func callerOf(filters map[meter.Dimension]string) (bits, mask sql.NamedArg) {
	var allBits, allMasks int64
	for dimension, value := range filters {
		bits, mask := sqlitelog.CallerBits(dimension, value)
		allBits, allMasks = allBits|bits, allMasks|mask
	}
	return sql.Named("bits", allBits), sql.Named("mask", allMasks)
}
