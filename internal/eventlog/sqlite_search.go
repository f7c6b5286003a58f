package eventlog

import (
	"context"
	"database/sql"
	_ "embed" // for latest.sql
	"encoding/json"

	"github.com/tokentill/tokentill/internal/meter"
	pb "github.com/tokentill/tokentill/proto/tokentill/v1"
)

//go:embed sqlite/latest.sql
var latestSQL string

// Search picks events from a range of the order by call time, then identity, then kind.
type Search struct {
	SinceUnixMicros  int64
	BeforeUnixMicros int64
	BeforeIdentity   meter.Digest
	BeforeKind       pb.EventKind
	// Kinds are numbers of pb.EventKind.
	Kinds []int
	// Containing is a text that the encoded event must have somewhere in it.
	Containing string
	Limit      int
}

// Latest returns the last events that a search finds, newest first, less the expiries of calls that are settled.
func (s *SQLite) Latest(ctx context.Context, search Search) ([]Record, error) {
	kinds, err := json.Marshal(search.Kinds)
	if err != nil {
		return nil, err
	}
	return s.query(ctx, Consumer{}, latestSQL, sql.Named("since", search.SinceUnixMicros), sql.Named("at", search.BeforeUnixMicros),
		sql.Named("identity", search.BeforeIdentity[:]), sql.Named("kind", int64(search.BeforeKind)),
		sql.Named("kinds", string(kinds)), sql.Named("containing", search.Containing), sql.Named("limit", search.Limit),
		expiredKind, reconciledKind, releasedKind)
}
