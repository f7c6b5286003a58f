// Package sqlite is the event log of a standalone deployment. It is in the ledger's file, so that a counter and its
// event commit in one transaction. Events are kept in compressed blocks, and a table of their keys drops copies and
// finds them by time, so the log is also the store of events that the warehouse reads. The groups' positions are in
// the reports file, so that a consumer never takes the lock that calls wait on.
package sqlite

import (
	"context"
	"database/sql"
	"embed"
	"errors"
	"fmt"
	"io/fs"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tokentill/tokentill/internal/engine/sqlitedb"
	"github.com/tokentill/tokentill/internal/eventlog"
	"github.com/tokentill/tokentill/internal/ops/retry"
)

const (
	batchSize = 10_000
	// idleDelay is how long a consumer that has caught up waits before it reads again.
	idleDelay = 100 * time.Millisecond
)

//go:embed events positions
var migrationFiles embed.FS

// Log implements eventlog.Log.
type Log struct {
	codec
	events     *sqlitedb.DB
	positions  *sqlitedb.DB
	statements statements
	tail       atomic.Pointer[tail]
	groupLocks sync.Map // group name to *sync.Mutex: a group's consumers take batches in turn
	unsaved    sync.Map // group name to int64: see advance
	setAside   atomic.Int64
}

// New keeps events in ledgerDB and positions in reportsDB, and migrates its tables in both.
func New(ctx context.Context, ledgerDB, reportsDB *sqlitedb.DB) (*Log, error) {
	for owner, db := range map[string]*sqlitedb.DB{"events": ledgerDB, "positions": reportsDB} {
		migrations, err := fs.Sub(migrationFiles, owner)
		if err != nil {
			return nil, err
		}
		if err := db.Migrate(ctx, owner, migrations); err != nil {
			return nil, err
		}
	}
	blocks, err := newCodec()
	if err != nil {
		return nil, err
	}
	l := &Log{codec: blocks, events: ledgerDB, positions: reportsDB}
	if l.statements, err = prepare(ctx, ledgerDB.Writer); err != nil {
		return nil, err
	}
	if err := l.adoptEvents(ctx); err != nil {
		return nil, fmt.Errorf("compress the stored events: %w", err)
	}
	return l, nil
}

func (l *Log) Consume(ctx context.Context, consumer eventlog.Consumer, handle eventlog.Handler) error {
	eventlog.KeepConsuming(ctx, consumer.Group, func() error {
		for {
			more, err := l.consumeBatch(ctx, consumer, handle)
			if err == nil && !more {
				err = retry.Sleep(ctx, idleDelay)
			}
			if err != nil {
				return err
			}
		}
	})
	return nil
}

func (l *Log) consumeBatch(
	ctx context.Context, consumer eventlog.Consumer, handle eventlog.Handler,
) (more bool, err error) {
	lock, _ := l.groupLocks.LoadOrStore(consumer.Group, &sync.Mutex{})
	lock.(*sync.Mutex).Lock()
	defer lock.(*sync.Mutex).Unlock()

	after, end, err := l.pending(ctx, consumer)
	if err != nil || after >= end {
		return false, err
	}
	records, through, invalid, err := l.read(ctx, consumer, after, end)
	if err != nil {
		return false, err
	}
	if len(records) > 0 {
		if err := handle(ctx, records); err != nil {
			return false, err
		}
	}
	err = l.advance(ctx, consumer, through)
	if err == nil && consumer.SetsAside {
		l.setAside.Add(invalid)
	}
	return through < end, err
}

// advance moves a group's position. A group with a MaxBacklog does not wait for the file, which another writer can
// hold for seconds: it continues from memory, and after a crash gets some events again.
func (l *Log) advance(ctx context.Context, consumer eventlog.Consumer, position int64) error {
	waiting, stopWaiting := context.WithCancel(ctx)
	defer stopWaiting()
	if consumer.MaxBacklog > 0 {
		l.unsaved.Store(consumer.Group, position)
		defer time.AfterFunc(10*time.Millisecond, stopWaiting).Stop()
	}
	conn, err := l.positions.Writer.Conn(waiting)
	if errors.Is(err, context.Canceled) {
		return ctx.Err() // nil if only the wait was given up
	} else if err != nil {
		return err
	}
	defer conn.Close()
	_, err = conn.ExecContext(ctx, "INSERT OR REPLACE INTO positions VALUES (?, ?)", consumer.Group, position)
	return err
}

// pending returns the positions between which the consumer may read.
func (l *Log) pending(ctx context.Context, consumer eventlog.Consumer) (after, end int64, err error) {
	if after, err = l.position(ctx, consumer.Group); err != nil {
		return 0, 0, err
	}
	if end, err = l.End(ctx); err != nil {
		return 0, 0, err
	}
	if after > end {
		return 0, 0, fmt.Errorf("the group is at position %d of a log that ends at %d: "+
			"the reports file is newer than the ledger file; keep both, and restore the ledger", after, end)
	}
	if consumer.MaxBacklog > 0 {
		after = max(after, end-consumer.MaxBacklog)
	}
	if consumer.Behind != "" {
		end, err = l.position(ctx, consumer.Behind)
	}
	return after, end, err
}

func (l *Log) Await(ctx context.Context, group string) error {
	_, end, err := l.pending(ctx, eventlog.Consumer{Group: group})
	if err != nil {
		return err
	}
	return eventlog.PollUntil(ctx, func() (bool, error) {
		position, err := l.position(ctx, group)
		return position >= end, err
	})
}

func (l *Log) Progress(ctx context.Context, group string) (handled, end int64, err error) {
	return l.pending(ctx, eventlog.Consumer{Group: group})
}

// SetAside implements eventlog.Log. Invalid rows are only counted, and stay in the table.
func (l *Log) SetAside() int64 { return l.setAside.Load() }

func (l *Log) position(ctx context.Context, group string) (position int64, err error) {
	if latest, known := l.unsaved.Load(group); known {
		return latest.(int64), nil
	}
	const query = "SELECT position FROM positions WHERE consumer_group = ?"
	err = l.positions.Reader.QueryRowContext(ctx, query, group).Scan(&position)
	if errors.Is(err, sql.ErrNoRows) {
		return 0, nil
	}
	return position, err
}

// End returns the position of the last event, or 0.
func (l *Log) End(ctx context.Context) (position int64, err error) {
	err = l.events.Reader.QueryRowContext(ctx, `SELECT coalesce((
		SELECT number * ? + count FROM event_blocks ORDER BY number DESC LIMIT 1), 0)`, blockSize).Scan(&position)
	return position, err
}
