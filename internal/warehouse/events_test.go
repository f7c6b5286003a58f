package warehouse_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/tokentill/tokentill/internal/meter"
	"github.com/tokentill/tokentill/internal/warehouse"
	"github.com/tokentill/tokentill/internal/warehouse/warehousetest"
	pb "github.com/tokentill/tokentill/proto/tokentill/v1"
)

func TestEventsAreTheEarliestCopiesEachOnceWhateverTheFilter(t *testing.T) {
	onBoth(t, func(t *testing.T, store warehousetest.Store) {
		elsewhere := warehousetest.Charge("a", warehousetest.Noon, 999)
		elsewhere.Call.Caller.Consumer = "bob"
		warehousetest.Deliver(t, store, 1, warehousetest.Charge("a", warehousetest.Noon, 10),
			warehousetest.Charge("b", warehousetest.Noon.Add(warehouse.Quarter), 20),
			warehousetest.Charge("c", warehousetest.Noon.Add(-time.Microsecond), 30))
		warehousetest.Deliver(t, store, 4, elsewhere,
			warehousetest.Charge("b", warehousetest.Noon.Add(warehouse.Quarter), 20),
			warehousetest.Charge("d", warehousetest.Noon.Add(2*warehouse.Quarter), 40))
		for consumer, want := range map[string][]int64{"ada": {20, 10}, "bob": nil} {
			var tokens []int64
			for event, err := range store.Events(t.Context(), warehouse.EventQuery{
				From: warehousetest.Noon, To: warehousetest.Noon.Add(2 * warehouse.Quarter), Kinds: []pb.EventKind{
					reconciled,
				}, Filters: map[meter.Dimension]string{meter.Consumer: consumer},
			}) {
				require.NoError(t, err)
				tokens = append(tokens, event.GetCharge().GetLines()[0].GetQuantity())
			}
			require.Equal(t, want, tokens, consumer)
		}
	})
}

func TestEventsOfListedHoursComeNewestFirstOverSeveralPages(t *testing.T) {
	onBoth(t, func(t *testing.T, store warehousetest.Store) {
		query := warehouse.EventQuery{
			From: warehousetest.Noon, To: warehousetest.Noon.Add(200 * time.Hour), Kinds: []pb.EventKind{reconciled},
		}
		var events []*pb.Event
		var want, got []string
		for hour := range 200 {
			start := warehousetest.Noon.Add(time.Duration(hour) * time.Hour)
			first, last := fmt.Sprint("first of ", hour), fmt.Sprint("last of ", hour)
			events = append(events, warehousetest.Charge(first, start, 1),
				warehousetest.Charge(last, start.Add(time.Hour-time.Microsecond), 1))
			if hour%5 < 2 {
				query.Hours, want = append(query.Hours, start), append([]string{last, first}, want...)
			}
		}
		warehousetest.Deliver(t, store, 1, events...)
		for event, err := range store.Events(t.Context(), query) {
			require.NoError(t, err)
			got = append(got, event.GetCall().GetId())
		}
		require.Equal(t, want, got)
	})
}
