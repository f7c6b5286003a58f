package sqlite

import (
	"context"
	"database/sql"
	"slices"
	"time"

	"github.com/tokentill/tokentill/internal/ops/retry"
)

const (
	// deleteBatch bounds how long a deletion holds the lock that calls wait on, and deletePause lets them through.
	deleteBatch = 1000
	deletePause = 5 * time.Millisecond
)

// DeleteBefore deletes the events of the calls before a time, and takes no more of them, as nothing could tell whether
// they are copies. The others keep their positions.
func (l *Log) DeleteBefore(ctx context.Context, horizon time.Time) error {
	_, err := l.events.Writer.ExecContext(ctx, "UPDATE event_deletions SET horizon = ?1 WHERE horizon < ?1",
		horizon.UnixMicro())
	for more := true; err == nil && more; {
		err = l.events.Write(ctx, func(tx *sql.Tx) error {
			positions, err := deleteKeys(ctx, tx, horizon)
			if more = len(positions) == deleteBatch; err != nil || len(positions) == 0 {
				return err
			}
			return l.deleteBodies(ctx, tx, positions)
		})
		if err == nil && more {
			err = retry.Sleep(ctx, deletePause)
		}
	}
	return err
}

// Deleted counts the events that are deleted, and returns the position of the last.
func (l *Log) Deleted(ctx context.Context) (count, lastPosition int64, err error) {
	err = l.events.Reader.QueryRowContext(ctx, "SELECT count, last_position FROM event_deletions").
		Scan(&count, &lastPosition)
	return count, lastPosition, err
}

func deleteKeys(ctx context.Context, tx *sql.Tx, before time.Time) (positions []int64, err error) {
	rows, err := tx.QueryContext(ctx, `DELETE FROM event_keys WHERE (at, identity, kind) IN (
		SELECT at, identity, kind FROM event_keys WHERE at < ? LIMIT ?) RETURNING position`,
		before.UnixMicro(), deleteBatch)
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	for position := int64(0); rows.Next(); positions = append(positions, position) {
		if err := rows.Scan(&position); err != nil {
			return nil, err
		}
	}
	slices.Sort(positions)
	return positions, rows.Err()
}

// deleteBodies takes ascending positions. It removes a block that is left empty, except the last, which ends the log.
func (l *Log) deleteBodies(ctx context.Context, tx *sql.Tx, positions []int64) error {
	_, err := tx.ExecContext(ctx, "UPDATE event_deletions SET count = count + ?, last_position = max(last_position, ?)",
		len(positions), positions[len(positions)-1])
	if err != nil {
		return err
	}
	numbers := make([]int64, len(positions))
	for i, position := range positions {
		numbers[i] = blockOf(position)
	}
	var blocks []*block
	err = l.readBlocks(ctx, tx, func(b *block) error { blocks = append(blocks, b); return nil },
		"SELECT number, body FROM event_blocks WHERE number IN (SELECT value FROM json_each(?))", JSONList(numbers))
	for _, b := range blocks {
		for i := range b.bodies {
			if _, deleted := slices.BinarySearch(positions, b.first()+int64(i)); deleted {
				b.bodies[i] = nil
			}
		}
		if err == nil {
			_, err = tx.ExecContext(ctx, "UPDATE event_blocks SET body = ? WHERE number = ?",
				l.encodeBlock(nil, b), b.number)
		}
		if err == nil && !slices.ContainsFunc(b.bodies, func(body []byte) bool { return len(body) > 0 }) {
			_, err = tx.ExecContext(ctx,
				"DELETE FROM event_blocks WHERE number = ? AND number < (SELECT max(number) FROM event_blocks)",
				b.number)
		}
	}
	return err
}
