package sqlite

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"sync"

	"github.com/klauspost/compress/zstd"
	"google.golang.org/protobuf/encoding/protowire"
)

// blockSize is how many events share a row. More would compress a little better, but each commit rewrites the last
// block, and each read of an event decompresses its own. It is stored, in the blocks' numbers.
const blockSize = 64

// codec reads and writes blocks, for any number of goroutines.
type codec struct {
	// drafter is quicker and compresses less. It is for the last block, which the next commit writes again.
	encoder, drafter *zstd.Encoder
	decoder          *zstd.Decoder
}

func newCodec() (codec, error) {
	newEncoder := func(isDraft bool) (*zstd.Encoder, error) {
		return zstd.NewWriter(nil, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithEncoderConcurrency(1),
			zstd.WithWindowSize(256<<10), zstd.WithNoEntropyCompression(isDraft))
	}
	encoder, encoderErr := newEncoder(false)
	drafter, drafterErr := newEncoder(true)
	decoder, err := zstd.NewReader(nil)
	return codec{encoder, drafter, decoder}, errors.Join(encoderErr, drafterErr, err)
}

// block is the encoded events at consecutive positions. One that is deleted is empty.
type block struct {
	number int64
	bodies [][]byte
}

func blockOf(position int64) int64 { return (position - 1) / blockSize }

func (b *block) first() int64 { return b.number*blockSize + 1 }

func (b *block) end() int64 { return b.number*blockSize + int64(len(b.bodies)) }

func (c codec) decodeBlock(number int64, compressed []byte) (*block, error) {
	b := &block{number, make([][]byte, 0, blockSize)}
	plain, err := c.decoder.DecodeAll(compressed, nil)
	for err == nil && len(plain) > 0 {
		body, size := protowire.ConsumeBytes(plain)
		if err = protowire.ParseError(size); err == nil {
			b.bodies, plain = append(b.bodies, body), plain[size:]
		}
	}
	if err != nil {
		return nil, fmt.Errorf("the events from position %d are damaged; restore a backup: %w", b.first(), err)
	}
	return b, nil
}

// readBlocks visits the blocks that a query returns as their number and body.
func (c codec) readBlocks(
	ctx context.Context, tx *sql.Tx, visit func(*block) error, query string, arguments ...any,
) error {
	rows, err := tx.QueryContext(ctx, query, arguments...)
	if err != nil {
		return err
	}
	defer rows.Close()
	for rows.Next() {
		var number int64
		var body sql.RawBytes
		if err := rows.Scan(&number, &body); err != nil {
			return err
		}
		b, err := c.decodeBlock(number, body)
		if err == nil {
			err = visit(b)
		}
		if err != nil {
			return err
		}
	}
	return rows.Err()
}

// encodeBlock compresses the bodies, each after its length, and appends that to a buffer.
func (c codec) encodeBlock(buffer []byte, b *block) []byte {
	plain := plainBuffers.Get().(*[]byte)
	defer plainBuffers.Put(plain)
	*plain = (*plain)[:0]
	for _, body := range b.bodies {
		*plain = protowire.AppendBytes(*plain, body)
	}
	if len(b.bodies) < blockSize {
		return c.drafter.EncodeAll(*plain, buffer)
	}
	return c.encoder.EncodeAll(*plain, buffer)
}

var plainBuffers = sync.Pool{New: func() any { return new([]byte) }}
