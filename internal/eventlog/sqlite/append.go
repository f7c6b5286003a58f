package sqlite

import (
	"bytes"
	"context"
	"database/sql"
	"errors"
	"fmt"

	"github.com/tokentill/tokentill/internal/meter"
	pb "github.com/tokentill/tokentill/proto/tokentill/v1"
)

// statements are those of every commit. Compiling one takes longer than running it. They are closed with the file.
type statements struct{ readEnd, addKey, putBlock *sql.Stmt }

func prepare(ctx context.Context, db *sql.DB) (statements, error) {
	readEnd, readEndErr := db.PrepareContext(ctx, `SELECT horizon, coalesce(number, 0), body FROM event_deletions
		LEFT JOIN event_blocks ON number = (SELECT max(number) FROM event_blocks)`)
	addKey, addKeyErr := db.PrepareContext(ctx, "INSERT INTO event_keys VALUES (?, ?, ?, ?, ?) ON CONFLICT DO NOTHING")
	putBlock, err := db.PrepareContext(ctx, "REPLACE INTO event_blocks VALUES (?, ?, ?)")
	return statements{readEnd, addKey, putBlock}, errors.Join(readEndErr, addKeyErr, err)
}

func (l *Log) Append(ctx context.Context, events []*pb.Event) error {
	return l.events.Write(ctx, func(tx *sql.Tx) error { return l.Insert(ctx, tx, events) })
}

// Insert appends events as part of a transaction on the ledger's file. It drops a copy of an event that the log
// already holds, and an event from before those that were deleted.
func (l *Log) Insert(ctx context.Context, tx *sql.Tx, events []*pb.Event) error {
	if len(events) == 0 {
		return nil
	}
	// The driver sets up cancellation for every row, which is slow, and tx is already bound to a context.
	ctx = context.WithoutCancel(ctx)
	log, err := l.newAppender(ctx, tx)
	if err != nil {
		return fmt.Errorf("insert events: %w", err)
	}
	for _, event := range events {
		call := event.GetCall()
		identity := meter.Identity(call)
		body, err := event.MarshalVT()
		if err == nil && (log.horizon == 0 || call.GetAtUnixMicros() >= log.horizon) {
			err = log.add(ctx, key{call.GetAtUnixMicros(), identity[:], int64(event.GetKind()), callerOf(call)}, body)
		}
		if err != nil {
			return fmt.Errorf("insert an event: %w", err)
		}
	}
	if err := log.flush(ctx); err != nil {
		return err
	}
	l.tail.Store(log.tail)
	return nil
}

// tail is the last block, kept from one commit to the next so that it need not be decoded again.
type tail struct {
	last *block
	// stored is the block as it was written. The file has other bytes if that was rolled back, or events were deleted.
	stored []byte
}

// appender adds events to the end of the log, within one transaction.
type appender struct {
	codec
	*tail
	addKey, putBlock *sql.Stmt
	horizon          int64
	changed          bool
}

func (l *Log) newAppender(ctx context.Context, tx *sql.Tx) (*appender, error) {
	a := &appender{
		codec: l.codec, tail: l.tail.Swap(nil),
		addKey: tx.StmtContext(ctx, l.statements.addKey), putBlock: tx.StmtContext(ctx, l.statements.putBlock),
	}
	var number int64
	var stored []byte
	err := tx.StmtContext(ctx, l.statements.readEnd).QueryRowContext(ctx).Scan(&a.horizon, &number, &stored)
	if err == nil && (a.tail == nil || a.last.number != number || !bytes.Equal(a.stored, stored)) {
		a.tail = &tail{stored: stored}
		a.last, err = l.decodeBlock(number, stored)
	}
	return a, err
}

// key is a row of event_keys, without its position.
type key struct {
	at       int64
	identity []byte
	kind     int64
	caller   int64
}

// add keeps the body, unless the log has its key already.
func (a *appender) add(ctx context.Context, k key, body []byte) error {
	result, err := a.addKey.ExecContext(ctx, k.at, k.identity, k.kind, a.last.end()+1, k.caller)
	if err != nil {
		return err
	}
	if added, err := result.RowsAffected(); err != nil || added == 0 {
		return err
	}
	return a.addBody(ctx, body)
}

func (a *appender) addBody(ctx context.Context, body []byte) error {
	if len(a.last.bodies) == blockSize {
		if err := a.flush(ctx); err != nil {
			return err
		}
		a.last = &block{a.last.number + 1, a.last.bodies[:0]}
	}
	a.last.bodies, a.changed = append(a.last.bodies, body), true
	return nil
}

func (a *appender) flush(ctx context.Context) error {
	if !a.changed {
		return nil
	}
	a.changed, a.stored = false, a.encodeBlock(a.stored[:0], a.last)
	_, err := a.putBlock.ExecContext(ctx, a.last.number, len(a.last.bodies), a.stored)
	return err
}
