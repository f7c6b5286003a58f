// Package rollup is the service that keeps the hourly tables, and the counters, true to the stored events.
package rollup

import (
	"context"

	"github.com/tokentill/tokentill/internal/eventlog"
	"github.com/tokentill/tokentill/internal/warehouse"
)

// Run totals the log's events until ctx ends. It outlasts failures of either side, and any number
// of them can run at once. It stays behind the group that stores the events: eventlog.IngestGroup
// in a cluster, and "" in standalone, where an event is stored once it is in the log.
func Run(ctx context.Context, log eventlog.Log, store warehouse.Warehouse, behind string) error {
	return log.Consume(ctx, eventlog.Consumer{Group: eventlog.RollupGroup, Behind: behind, Gist: warehouse.RollupGist}, store.Rollup)
}
