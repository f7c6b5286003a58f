package sqlite

import (
	"database/sql"
	"errors"
	"testing"

	"github.com/stretchr/testify/require"

	"go.uber.org/goleak"

	"github.com/tokentill/tokentill/internal/engine/sqlitedb"
	"github.com/tokentill/tokentill/internal/eventlog"
	"github.com/tokentill/tokentill/internal/eventlog/eventlogtest"
	"github.com/tokentill/tokentill/internal/meter"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func openSQLite(t *testing.T, ledgerDB, reportsDB *sqlitedb.DB) *Log {
	log, err := New(t.Context(), ledgerDB, reportsDB)
	require.NoError(t, err)
	return log
}

func TestInsertedEventsShareTheFateOfTheirTransaction(t *testing.T) {
	ledgerDB := eventlogtest.OpenDB(t)
	log := openSQLite(t, ledgerDB, eventlogtest.OpenDB(t))
	for i, outcome := range []error{errors.New("roll back"), nil} {
		require.Equal(t, outcome, ledgerDB.Write(t.Context(), func(tx *sql.Tx) error {
			require.NoError(t, log.Insert(t.Context(), tx, eventlogtest.Calls(5*i, 5*i+5)))
			return outcome
		}))
	}
	var got eventlogtest.Recorder
	eventlogtest.Consume(t, log, eventlog.Consumer{Group: "rollup"}, got.Handle)
	eventlogtest.Await(t, log, "rollup")
	got.RequireSeen(t, eventlogtest.Calls(5, 10))
}

func TestAConsumerDoesNotNeedTheLedgersLock(t *testing.T) {
	ledgerDB := eventlogtest.OpenDB(t)
	log := openSQLite(t, ledgerDB, eventlogtest.OpenDB(t))
	require.NoError(t, log.Append(t.Context(), eventlogtest.Calls(0, 5)))
	var got eventlogtest.Recorder
	require.NoError(t, ledgerDB.Write(t.Context(), func(*sql.Tx) error {
		eventlogtest.Consume(t, log, eventlog.Consumer{Group: "rollup"}, got.Handle)
		return log.Await(eventlogtest.Within(t, eventlogtest.Timeout), "rollup")
	}))
	got.RequireSeen(t, eventlogtest.Calls(0, 5))
}

func TestPositionsPastTheEndOfTheLogAreAnError(t *testing.T) {
	reportsDB := eventlogtest.OpenDB(t)
	log := openSQLite(t, eventlogtest.OpenDB(t), reportsDB)
	require.NoError(t, log.Append(t.Context(), eventlogtest.Calls(0, 5)))
	eventlogtest.Consume(t, log, eventlog.Consumer{Group: "rollup"}, new(eventlogtest.Recorder).Handle)
	eventlogtest.Await(t, log, "rollup")

	restored := openSQLite(t, eventlogtest.OpenDB(t), reportsDB)
	require.ErrorContains(t, restored.Await(t.Context(), "rollup"), "restore the ledger")
}

func TestAGroupWithAMaxBacklogDoesNotWaitForTheReportsFile(t *testing.T) {
	log := openSQLite(t, eventlogtest.OpenDB(t), eventlogtest.OpenDB(t))
	rollup, err := log.positions.Writer.BeginTx(t.Context(), nil)
	require.NoError(t, err)
	defer func() { require.NoError(t, rollup.Rollback()) }()

	seen := &eventlogtest.Recorder{}
	for i := range 2 {
		require.NoError(t, log.Append(t.Context(), eventlogtest.Calls(i, i+1)))
		_, err := log.consumeBatch(t.Context(), eventlog.Consumer{Group: "alerts", MaxBacklog: 10}, seen.Handle)
		require.NoError(t, err)
	}
	seen.RequireSeen(t, eventlogtest.Calls(0, 2))
}

func TestAnAppendDoesNotBringBackWhatWasDeletedFromTheLastBlock(t *testing.T) {
	log, old := openSQLite(t, eventlogtest.OpenDB(t), eventlogtest.OpenDB(t)), eventlogtest.Calls(0, 5)
	horizon := meter.CallTime(old[0].GetCall())
	for _, event := range old {
		event.Call.AtUnixMicros = horizon.UnixMicro() - 1
	}
	require.NoError(t, log.Append(t.Context(), old))
	require.NoError(t, log.DeleteBefore(t.Context(), horizon))
	require.NoError(t, log.Append(t.Context(), eventlogtest.Calls(5, 10)))

	records, _, err := log.Read(t.Context(), 0, 10)
	require.NoError(t, err)
	require.Len(t, records, 5)
	require.EqualValues(t, 6, records[0].Position)
}
