package warehouse

import (
	"context"
	_ "embed" // for the statements
	"encoding/binary"
	"fmt"
	"slices"
	"time"

	"github.com/ClickHouse/clickhouse-go/v2"

	"github.com/tokentill/tokentill/internal/eventlog"
	"github.com/tokentill/tokentill/internal/meter"
	pb "github.com/tokentill/tokentill/proto/tokentill/v1"
)

// maxRollupStarts bounds the quarter-hours that one statement recomputes, and so its memory.
const maxRollupStarts = 2000

const day = 24 * time.Hour

var (
	//go:embed clickhouse/rollup_quarters.sql
	rollupQuartersSQL string
	//go:embed clickhouse/rollup_sums.sql
	rollupSumsSQL string
)

// The kinds that decide whether a call counts as expired.
var (
	expiredKind    = clickhouse.Named("expired", uint8(pb.EventKind_EVENT_KIND_EXPIRED))
	reconciledKind = clickhouse.Named("reconciled", uint8(pb.EventKind_EVENT_KIND_RECONCILED))
	releasedKind   = clickhouse.Named("released", uint8(pb.EventKind_EVENT_KIND_RELEASED))
)

// Rollup implements Warehouse. It recomputes the absolute totals of the quarter-hours, hours and
// days that the events touch, so that doing it again changes nothing.
func (c *ClickHouse) Rollup(ctx context.Context, records []eventlog.Record) error {
	if err := c.ensureSchema(ctx); err != nil {
		return err
	}
	times, prefixes := touchedBy(records)
	return c.recompute(ctx, times, prefixes)
}

// recompute writes the totals of the ascending quarter-hours, for the dimensions whose digests have one of the prefixes, or with none, for all.
func (c *ClickHouse) recompute(ctx context.Context, times []time.Time, prefixes []uint16) error {
	touched := clickhouse.Named("touched", prefixes)
	for quarters := range slices.Chunk(times, maxRollupStarts) {
		starts := clickhouse.Named("starts", startsOf(quarters, Quarter))
		if err := c.conn.Exec(ctx, rollupQuartersSQL, starts, touched, expiredKind, reconciledKind, releasedKind); err != nil {
			return fmt.Errorf("roll up quarter-hours: %w", err)
		}
		for _, step := range []struct {
			parts, sums string
			length      time.Duration
		}{{"quarter_hours", "hours", time.Hour}, {"hours", "days", day}} {
			if err := c.conn.Exec(ctx, rollupSumsSQL, clickhouse.Named("parts", step.parts), clickhouse.Named("sums", step.sums), touched,
				clickhouse.Named("seconds", int64(step.length/time.Second)), clickhouse.Named("starts", startsOf(quarters, step.length)),
			); err != nil {
				return fmt.Errorf("roll up %s: %w", step.sums, err)
			}
		}
	}
	return nil
}

// touch is the rows of the totals that an event may change. It is zero for none.
type touch struct {
	quarter    time.Time
	dimensions meter.Digest
}

func touchOf(event *pb.Event) touch {
	// A release has no facts, but may void those of an expiry.
	if len(factsOf(event)) == 0 && event.GetKind() != pb.EventKind_EVENT_KIND_RELEASED {
		return touch{}
	}
	return touch{quarterOf(event), dimensionsOf(event.GetCall())}
}

// RollupGist is equal for events of which Rollup needs only one.
func RollupGist(event *pb.Event) any { return touchOf(event) }

// touchedBy returns the quarter-hours of the events, and the first two bytes of their dimensions'
// digests. Only those rows are written again, so that a few calls do not rewrite everybody's day.
func touchedBy(records []eventlog.Record) (quarters []time.Time, prefixes []uint16) {
	for _, record := range records {
		if touched := touchOf(record.Event); touched != (touch{}) {
			quarters, prefixes = append(quarters, touched.quarter), append(prefixes, binary.LittleEndian.Uint16(touched.dimensions[:]))
		}
	}
	slices.SortFunc(quarters, time.Time.Compare)
	slices.Sort(prefixes)
	return slices.Compact(quarters), slices.Compact(prefixes)
}

// startsOf returns the distinct starts of the periods that hold the ascending times, in seconds since 1970.
func startsOf(times []time.Time, period time.Duration) []int64 {
	starts := make([]int64, len(times))
	for i, t := range times {
		starts[i] = t.Truncate(period).Unix()
	}
	return slices.Compact(starts)
}
