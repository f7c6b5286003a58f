package sqlite_test

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"testing"
	"testing/fstest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/tokentill/tokentill/internal/engine/sqlitedb"
	"github.com/tokentill/tokentill/internal/ledger"
	"github.com/tokentill/tokentill/internal/ledger/ledgertest"
	"github.com/tokentill/tokentill/internal/ledger/memory"
	"github.com/tokentill/tokentill/internal/ledger/sqlite"
	"github.com/tokentill/tokentill/internal/meter"
)

var (
	op   = ledgertest.Op
	noon = ledgertest.Noon
)

func TestStandaloneReopensWithItsCountersHoldsAndMemory(t *testing.T) {
	r := ledgertest.SQLite(t)
	r.Do(op(ledger.Hold, "open", 10), op(ledger.Hold, "done", 5), op(ledger.Settle, "done", 7))
	r.Reopen()
	require.Equal(t, "7 10 2", r.Level())
	require.Equal(t, []ledger.Outcome{ledger.Repeat, ledger.Repeat, ledger.Done},
		r.Do(op(ledger.Hold, "open", 10), op(ledger.Settle, "done", 7), op(ledger.Release, "open", 0)))
	require.Equal(t, "7 0 2", r.Level())
	require.EqualValues(t, 4, r.Take()[0].GetSequence())

	_, err := sqlite.New(t.Context(), r.DB, "other", nil, time.Now)
	require.ErrorContains(t, err, `belongs to the environment "test"`)
}

func TestStandaloneKeepsNothingOfAFailedCommit(t *testing.T) {
	r := ledgertest.SQLite(t)
	r.Do(op(ledger.Hold, "a", 10))
	r.FailWrite = errors.New("the disk is full")
	_, err := r.Apply(t.Context(), []ledger.Op{op(ledger.Settle, "a", 7)})
	require.ErrorIs(t, err, r.FailWrite)

	r.FailWrite = nil
	require.Equal(t, "0 10 1", r.Level())
	require.Equal(t, []ledger.Outcome{ledger.Done}, r.Do(op(ledger.Settle, "a", 7)),
		"the retry is not taken for a repeat")
	require.EqualValues(t, 2, r.Take()[1].GetSequence())
}

// Long tickets make the journal take many checkpoints.
func TestTheJournalStaysSmallAndReplaysToWhatWasInMemory(t *testing.T) {
	r, model, random := ledgertest.SQLite(t), memory.New(ledger.Position{}), rand.New(rand.NewPCG(1, 2))
	kinds := []ledger.Kind{
		ledger.Hold, ledger.Hold, ledger.Hold, ledger.Settle, ledger.Release, ledger.Extend, ledger.Expire, ledger.Cancel,
	}
	times, largest := map[string]time.Time{}, 0
	for round := range 500 {
		r.Now = r.Now.Add(time.Duration(random.IntN(20)) * time.Second)
		if round%150 == 149 {
			r.Now = r.Now.Add(meter.IdleAfter * 2 / 3)
		}
		ops := make([]ledger.Op, 10)
		for i := range ops {
			id := fmt.Sprint(round/4 + random.IntN(40))
			ops[i] = op(kinds[random.IntN(len(kinds))], id, random.Int64N(9))
			if ops[i].Kind == ledger.Hold && model.Call(ops[i].Key) == nil || times[id].IsZero() {
				times[id] = r.Now
			}
			ops[i].At, ops[i].Ticket = times[id], bytes.Repeat([]byte(id), 10_000)
			ops[i].Counters = []meter.Counter{
				{Span: meter.Minute.Span(ops[i].At), Name: id}, {Span: meter.UntilIdle, Name: id},
				{Span: meter.Forever, Name: id},
			}
			for _, n := range random.Perm(1000)[:10] { // so that a checkpoint takes several commits
				ops[i].Counters = append(ops[i].Counters, meter.Counter{Span: meter.Forever, Name: fmt.Sprint("n", n)})
			}
		}
		want, _ := model.Apply(ops, r.Now)
		for i, outcome := range r.Do(ops...) {
			require.Equal(t, want[i].Outcome, outcome, "round %d", round)
		}
		var size int
		require.NoError(t, r.DB.Reader.QueryRow("SELECT sum(length(changes)) FROM journal").Scan(&size))
		largest = max(largest, size)
		if round%23 == 22 {
			r.Reopen()
			_, levels, err := r.Snapshot(t.Context(), r.Now)
			require.NoError(t, err)
			require.Equal(t, model.Open(r.Now, ""), levels, "round %d", round)
			require.EqualValues(t, model.OpenHolds(), r.MustStatus().Holds)
			require.Equal(t, model.Position().Sequence, r.MustStatus().Sequence)
		}
	}
	var rows, written int
	require.NoError(t, r.DB.Reader.QueryRow("SELECT count(*), max(number) FROM journal").Scan(&rows, &written))
	require.Less(t, rows, written/4)
	require.Less(t, largest, 8<<20)
}

func TestTheTablesOfTheFirstReleaseAreAdopted(t *testing.T) {
	db, err := sqlitedb.Open(filepath.Join(t.TempDir(), "ledger.db"))
	require.NoError(t, err)
	defer db.Close()
	first, err := os.ReadFile("migrations/00001_ledger.sql")
	require.NoError(t, err)
	require.NoError(t, db.Migrate(t.Context(), "ledger", fstest.MapFS{"00001_ledger.sql": {Data: first}}))
	key, day := meter.DigestOf("a"), ledgertest.Counter.Span
	_, err = db.Writer.Exec(`WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 2500)
		INSERT INTO counters SELECT ?, ?, iif(i = 1, 'c', i), 3, 3, 3, 2, 10, 10, 10, 0 FROM n`, day.Opens, day.Closes)
	require.NoError(t, err)
	_, err = db.Writer.Exec("INSERT INTO calls VALUES (1, ?, 0, ?, zeroblob(16), ?, 0, ?)", key[:], noon.UnixMicro(),
		noon.Add(time.Minute).UnixMicro(),
		[]byte(`{"Counters":[{"Window":2,"Name":"c"}],"Amount":[10,10,10,0],"Ticket":"YQ=="}`))
	require.NoError(t, err)

	r := &ledgertest.Rig{T: t, Now: noon.Add(time.Minute), DB: db}
	r.Reopen()
	r.Reopen()
	require.Equal(t, "3 10 2", r.Level())
	overdue, err := r.Overdue(t.Context(), 10)
	require.NoError(t, err)
	require.Equal(t, [][]byte{[]byte("a")}, overdue)
	r.Do(op(ledger.Settle, "a", 4))
	require.Equal(t, "7 0 2", r.Level())
	levels, err := r.List(t.Context(), day, "")
	require.NoError(t, err)
	require.Len(t, levels, 2500)
}

func TestARestartKeepsHowLongEachRunHasBeenIdle(t *testing.T) {
	r := ledgertest.SQLite(t)
	touch := func(name string) {
		op := ledgertest.Op(ledger.AppendEvent, name, 0)
		op.Counters = []meter.Counter{{Span: meter.UntilIdle, Name: name}}
		r.Do(op)
		r.Now = r.Now.Add(meter.IdleAfter / 2)
		r.Reopen()
	}
	touch("z")
	touch("b")
	touch("a")
	levels, err := r.List(t.Context(), meter.UntilIdle, "")
	require.NoError(t, err)
	require.Equal(t, map[string]meter.Level{"a": {}, "b": {}}, levels)
}
