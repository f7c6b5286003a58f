package warehouse

import (
	"cmp"
	"context"
	"crypto/x509"
	"embed"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"sync/atomic"
	"time"

	"github.com/ClickHouse/clickhouse-go/v2"
	"golang.org/x/sync/singleflight"

	"github.com/tokentill/tokentill/internal/eventlog"
	"github.com/tokentill/tokentill/internal/meter"
)

var (
	//go:embed clickhouse/migrations clickhouse/query.sql clickhouse/events.sql clickhouse/tally.sql clickhouse/open_holds.sql
	clickHouseFiles embed.FS
	//go:embed clickhouse/store.sql
	storeSQL string
)

// clickHouseSettings are relied on, whatever the server's version and profile would choose.
var clickHouseSettings = clickhouse.Settings{
	"async_insert":                    0, // an acknowledged insert is in the table
	"insert_deduplicate":              0, // rows are deduplicated by key, never by block
	"max_partitions_per_insert_block": 0, // imported history can touch any number of months
	// Every key holds the time that its table is partitioned by.
	"do_not_merge_across_partitions_select_final": 1,
}

// ClickHouse is the warehouse of a cluster. It creates and migrates its database on first use.
type ClickHouse struct {
	server   clickhouse.Options // as in the URL, whose database serves only to create ours
	database string
	cluster  string // empty unless the tables are replicated
	conn     clickhouse.Conn

	life      context.Context // ends at Close
	end       context.CancelFunc
	migrating singleflight.Group
	migrated  atomic.Bool
}

// NewClickHouse does not connect. The database is named after the namespace. Authorities, if
// not nil, are trusted in place of the system's. With cluster=NAME in the address, the tables are replicated.
func NewClickHouse(address, namespace string, authorities *x509.CertPool) (*ClickHouse, error) {
	server, err := clickhouse.ParseDSN(address)
	if _, quotesPassword := errors.AsType[*url.Error](err); quotesPassword {
		err = errors.New("not a URL such as clickhouse://user:password@host:9000")
	}
	if err != nil {
		return nil, fmt.Errorf("clickhouse: %w", err)
	}
	if server.TLS != nil {
		server.TLS.RootCAs = authorities
	} else if authorities != nil {
		return nil, errors.New("clickhouse: an authority is of no use without secure=true in the URL")
	}
	server.DialTimeout = cmp.Or(server.DialTimeout, 5*time.Second)
	maps.Copy(server.Settings, clickHouseSettings)

	c := &ClickHouse{server: *server, database: namespace}
	if _, replicated := server.Settings["cluster"]; replicated {
		parsed, _ := url.Parse(address) // the driver has done so, but has put the name in lower case
		if c.cluster = parsed.Query().Get("cluster"); c.cluster == "" {
			return nil, errors.New("clickhouse: cluster= needs the name of a cluster")
		}
		delete(server.Settings, "cluster")
		maps.Copy(server.Settings, replicaSettings)
	}
	if c.conn, err = clickhouse.Open(c.databaseOptions()); err != nil {
		return nil, fmt.Errorf("clickhouse: %w", err)
	}
	c.life, c.end = context.WithCancel(context.Background())
	return c, nil
}

func (c *ClickHouse) databaseOptions() *clickhouse.Options {
	options := c.server
	options.Auth.Database = c.database
	return &options
}

// Close closes the connections.
func (c *ClickHouse) Close() error {
	c.end()
	return c.conn.Close()
}

// Check returns an error unless ClickHouse answers, and has tables that this build knows.
func (c *ClickHouse) Check(ctx context.Context) error {
	if err := c.ensureSchema(ctx); err != nil {
		return err
	}
	return c.noticeLoss(c.conn.Exec(ctx, "SELECT 1 FROM events LIMIT 0"))
}

// Store implements Warehouse.
func (c *ClickHouse) Store(ctx context.Context, records []eventlog.Record) error {
	if err := c.ensureSchema(ctx); err != nil {
		return err
	}
	batch, err := c.conn.PrepareBatch(ctx, storeSQL)
	if err != nil {
		return fmt.Errorf("store events: %w", err)
	}
	defer batch.Close()
	for _, record := range records {
		row, err := eventRow(record)
		if err == nil {
			err = batch.Append(row...)
		}
		if err != nil {
			return fmt.Errorf("store the event at position %d: %w", record.Position, err)
		}
	}
	if err := batch.Send(); err != nil {
		return fmt.Errorf("store events: %w", err)
	}
	return nil
}

// eventRow returns the values of the columns in store.sql.
func eventRow(record eventlog.Record) ([]any, error) {
	event, call := record.Event, record.Event.GetCall()
	body, err := record.Body()
	if err != nil {
		return nil, err
	}
	var models, measures []string
	var quantities, costs []int64
	for _, fact := range factsOf(event) {
		models, measures = append(models, fact.model), append(measures, string(fact.measure))
		quantities, costs = append(quantities, fact.Quantity), append(costs, int64(fact.Cost))
	}
	identity, dimensions := meter.Identity(call), dimensionsOf(call)
	row := append(make([]any, 0, 25),
		quarterOf(event), uint8(event.GetKind()), identity[:], record.Position, meter.CallTime(call), call.GetId(),
		event.GetImported(), event.GetUncounted(), event.GetEpoch(), event.GetSequence(), body,
		models, measures, quantities, costs,
		call.GetModel(), dimensions[:], call.GetLabels(),
	)
	for _, column := range columnsOf(call) {
		row = append(row, column)
	}
	return row, nil
}
