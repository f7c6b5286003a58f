// Package sqlite is the ledger of a standalone deployment. It runs each batch of ops through a memory.Machine, and
// answers only once the changed counters, holds and events are on disk in one transaction. The event log is a table
// in the same file, so there is no outbox, and the counters cannot be lost without their events.
package sqlite

import (
	"context"
	"database/sql"
	"embed"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"strings"
	"sync"
	"time"

	"github.com/tokentill/tokentill/internal/engine/sqlitedb"
	"github.com/tokentill/tokentill/internal/ledger"
	"github.com/tokentill/tokentill/internal/ledger/memory"
	"github.com/tokentill/tokentill/internal/meter"
	pb "github.com/tokentill/tokentill/proto/tokentill/v1"
)

//go:embed migrations
var migrations embed.FS

// EventWriter appends events to the log within a transaction on the ledger's own file.
type EventWriter func(ctx context.Context, tx *sql.Tx, events []*pb.Event) error

// Store implements ledger.Store.
type Store struct {
	db          *sqlitedb.DB
	writeEvents EventWriter
	clock       func() time.Time

	// mu is held through each commit, so that uncommitted changes are never read.
	mu sync.Mutex
	// machine is nil after a failed commit, when memory is ahead of the file and must be reloaded.
	machine *memory.Machine
	journal journal
}

// New migrates and loads the ledger in db, which must be the environment's own.
func New(
	ctx context.Context, db *sqlitedb.DB, environment string, writeEvents EventWriter, clock func() time.Time,
) (*Store, error) {
	files, err := fs.Sub(migrations, "migrations")
	if err != nil {
		return nil, err
	}
	if err := db.Migrate(ctx, "ledger", files); err != nil {
		return nil, err
	}
	var owner string
	err = db.Writer.QueryRowContext(ctx, `INSERT INTO ledger (rowid, environment, epoch, sequence) VALUES (1, ?, ?, 0)
		ON CONFLICT DO UPDATE SET epoch = epoch RETURNING environment`, environment, clock().UnixMicro()).Scan(&owner)
	if err != nil {
		return nil, err
	}
	if owner != environment {
		return nil, fmt.Errorf("this data folder belongs to the environment %q, not %q", owner, environment)
	}
	s := &Store{db: db, writeEvents: writeEvents, clock: clock}
	if s.journal.insert, err = db.Writer.PrepareContext(ctx, "INSERT INTO journal VALUES (?, ?)"); err != nil {
		return nil, err
	}
	return s, s.locked(ctx, func(*memory.Machine) {})
}

// locked calls use with the lock held, and first loads the machine if there is none.
func (s *Store) locked(ctx context.Context, use func(*memory.Machine)) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.machine == nil {
		if err := s.load(context.WithoutCancel(ctx)); err != nil {
			s.machine = nil
			return fmt.Errorf("load the ledger: %w", err)
		}
	}
	use(s.machine)
	return nil
}

func (s *Store) load(ctx context.Context) error {
	return s.db.Write(ctx, func(tx *sql.Tx) error {
		// The journal has any later sequence number. This one is from before the journal kept it.
		var last ledger.Position
		err := tx.QueryRowContext(ctx, "SELECT epoch, sequence FROM ledger").Scan(&last.Epoch, &last.Sequence)
		if err = errors.Join(err, adoptTables(ctx, tx)); err == nil {
			s.journal = journal{insert: s.journal.insert}
			s.machine, err = s.journal.replay(ctx, tx, last)
		}
		return err
	})
}

// commit writes one batch's changes, if it made any, in one transaction. Once begun, it finishes even if ctx ends.
func (s *Store) commit(ctx context.Context, changes memory.Changes) error {
	if len(changes.Events)+len(changes.Calls)+len(changes.Levels)+len(changes.DeletedSpans)+
		len(changes.DeletedCounters) == 0 {
		return nil
	}
	ctx = context.WithoutCancel(ctx)
	err := s.db.Write(ctx, func(tx *sql.Tx) error {
		if err := s.journal.append(ctx, tx, s.machine, changes); err != nil {
			return err
		}
		return s.writeEvents(ctx, tx, changes.Events)
	})
	if err != nil {
		s.machine = nil
	}
	return err
}

func (s *Store) Apply(ctx context.Context, ops []ledger.Op) (results []ledger.Result, err error) {
	var commitErr error
	err = s.locked(ctx, func(m *memory.Machine) {
		var changes memory.Changes
		results, changes = m.Apply(ops, time.UnixMicro(s.clock().UnixMicro()).UTC())
		commitErr = s.commit(ctx, changes)
	})
	if commitErr != nil {
		return nil, fmt.Errorf("commit the ledger: %w", commitErr)
	}
	return results, err
}

func (s *Store) Overdue(ctx context.Context, limit int) (tickets [][]byte, err error) {
	err = s.locked(ctx, func(m *memory.Machine) { tickets = m.Overdue(s.clock().UnixMicro(), limit) })
	return tickets, err
}

func (s *Store) HeldBefore(ctx context.Context, at time.Time) (count int, err error) {
	err = s.locked(ctx, func(m *memory.Machine) { count = m.HeldBefore(at) })
	return count, err
}

func (s *Store) ListOpen(
	ctx context.Context, at time.Time, prefix string,
) (levels map[meter.Counter]meter.Level, err error) {
	err = s.locked(ctx, func(m *memory.Machine) { levels = m.Open(at, prefix) })
	return levels, err
}

// List implements ledger.Store. It filters outside the lock, which calls wait on.
func (s *Store) List(ctx context.Context, span meter.Span, prefix string) (levels map[string]meter.Level, err error) {
	err = s.locked(ctx, func(m *memory.Machine) { levels = m.Levels(span) })
	maps.DeleteFunc(levels, func(name string, _ meter.Level) bool { return !strings.HasPrefix(name, prefix) })
	return levels, err
}

func (s *Store) Snapshot(
	ctx context.Context, at time.Time,
) (position ledger.Position, levels map[meter.Counter]meter.Level, err error) {
	err = s.locked(ctx, func(m *memory.Machine) { position, levels = m.Position(), m.Open(at, "") })
	return position, levels, err
}

// Status implements ledger.Store. This ledger is never closed.
func (s *Store) Status(ctx context.Context) (status ledger.Status, err error) {
	err = s.locked(ctx, func(m *memory.Machine) {
		last := m.Position()
		status = ledger.Status{Position: last, Now: s.clock(), Relayed: last.Sequence, Holds: int64(m.OpenHolds())}
	})
	return status, err
}

// RelayedThrough implements ledger.Store. An event is in the log before its op is answered, so this is now.
func (s *Store) RelayedThrough(context.Context) (time.Time, error) { return s.clock(), nil }
