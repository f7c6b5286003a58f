package sqlite

import (
	"cmp"
	"context"
	"database/sql"
	"fmt"

	"github.com/tokentill/tokentill/internal/ledger"
	"github.com/tokentill/tokentill/internal/ledger/memory"
	"github.com/tokentill/tokentill/internal/meter"
)

const (
	// journalSlack is how far past twice the last checkpoint's size the journal grows before the next.
	journalSlack = 2 << 20
	// minCheckpointStep lets a checkpoint end under light traffic too.
	minCheckpointStep = 64
	// deletedPerCommit bounds the rows that one commit deletes, as calls wait for it.
	deletedPerCommit = 4
)

// journal stores a machine as a queue of rows, each with the changes of one commit. So a commit writes one row, however
// many counters and calls it changed, and a start replays them all.
//
// A fuzzy checkpoint bounds the queue. It lists the machine's counters and calls, and the next commits each write some
// of those again, as they then are. After the last, the rows from before it say nothing that later ones do not. They
// are deleted from the oldest, so none is left that a deleted one had overridden.
type journal struct {
	insert      *sql.Stmt // closed with the file
	first, last int64
	// size is the bytes of the rows since the checkpoint began, and live those that it has written.
	size, live int64
	// began is the last row before the checkpoint, and obsolete the same for the last one that is finished.
	began, obsolete int64
	// The checkpoint has yet to write these.
	counters []meter.Counter
	calls    []meter.Digest
}

// append writes a commit's changes.
func (j *journal) append(ctx context.Context, tx *sql.Tx, m *memory.Machine, changes memory.Changes) error {
	body := encodeChanges(m, changes)
	if j.began == j.obsolete && j.size > 2*j.live+journalSlack {
		j.began, j.size, j.live = j.last, 0, 0
		j.counters, j.calls = m.Keys()
	}
	if j.began > j.obsolete {
		count := max(2*(len(changes.Levels)+len(changes.Calls)), minCheckpointStep)
		again := encodeChanges(m, j.checkpoint(m, count))
		body, j.live = append(body, again...), j.live+int64(len(again)) // protobuf joins their lists
	}
	j.last, j.size = j.last+1, j.size+int64(len(body))
	if _, err := tx.StmtContext(ctx, j.insert).ExecContext(ctx, j.last, body); err != nil {
		return err
	}
	if j.first > j.obsolete {
		return nil
	}
	j.first = min(j.first+deletedPerCommit, j.obsolete+1)
	_, err := tx.ExecContext(ctx, "DELETE FROM journal WHERE number < ?", j.first)
	return err
}

// checkpoint returns the next counters and calls that are still there, out of up to count of each.
func (j *journal) checkpoint(m *memory.Machine, count int) memory.Changes {
	next := memory.Changes{Levels: map[meter.Counter]meter.Level{}, Calls: map[meter.Digest]*memory.Call{}}
	counters, calls := min(count, len(j.counters)), min(count, len(j.calls))
	for _, counter := range j.counters[:counters] {
		if m.Has(counter) {
			next.Levels[counter] = m.Level(counter)
		}
	}
	for _, key := range j.calls[:calls] {
		if c := m.Call(key); c != nil {
			next.Calls[key] = c
		}
	}
	j.counters, j.calls = j.counters[counters:], j.calls[calls:]
	if len(j.counters)+len(j.calls) == 0 {
		j.counters, j.calls, j.obsolete = nil, nil, j.began
	}
	return next
}

// replay returns the machine that the journal has. Its time grows with the open windows and the remembered calls, and
// not with history.
func (j *journal) replay(ctx context.Context, tx *sql.Tx, last ledger.Position) (*memory.Machine, error) {
	m := memory.New(last)
	err := eachRow(ctx, tx, "SELECT number, changes FROM journal ORDER BY number", func(rows *sql.Rows) error {
		var body sql.RawBytes
		if err := rows.Scan(&j.last, &body); err != nil {
			return err
		}
		j.first, j.size = cmp.Or(j.first, j.last), j.size+int64(len(body))
		if err := applyChanges(m, body); err != nil {
			return fmt.Errorf("row %d of the journal is damaged; restore a backup: %w", j.last, err)
		}
		return nil
	})
	m.SortRuns()
	return m, err
}

func eachRow(ctx context.Context, tx *sql.Tx, query string, read func(*sql.Rows) error) error {
	rows, err := tx.QueryContext(ctx, query)
	if err != nil {
		return err
	}
	defer rows.Close()
	for rows.Next() {
		if err := read(rows); err != nil {
			return err
		}
	}
	return rows.Err()
}
