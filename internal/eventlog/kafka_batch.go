package eventlog

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

const (
	kafkaBatchSize = 50_000
	// A batch of gists goes on reading while leastBacklog records are waiting, for up to maxGathering.
	// That, and one more maxWaitBehind, is how long it can hold up a rebalance.
	leastBacklog = 5_000
	maxGathering = 10 * time.Second
)

// batch is what a consumer handles, and then commits, at once.
type batch struct {
	consumer Consumer
	records  []Record
	gists    map[any]bool
	dead     []deadLetter
	// tooNew is set if the batch ends before an event that this build cannot read.
	tooNew error
	// last is each partition's last record.
	last map[int32]*kgo.Record
}

// gather returns a batch that the group before this one, if any, has handled. The client lets a member that is
// holding up a rebalance poll again.
func (k *Kafka) gather(ctx context.Context, member *kgo.Client, consumer Consumer) (*batch, error) {
	b := &batch{consumer: consumer, gists: map[any]bool{}, last: map[int32]*kgo.Record{}}
	for began := time.Now(); ; {
		room := kafkaBatchSize - len(b.records)
		fetches, err := k.poll(ctx, member, room)
		if err != nil {
			return nil, err
		}
		for record := range fetches.RecordsAll() {
			if b.tooNew = b.add(record); b.tooNew != nil {
				break
			}
		}
		if err := k.awaitLeader(ctx, consumer, b.ends()); err != nil {
			return nil, err
		}
		hasRoom := consumer.Gist != nil && b.tooNew == nil && len(b.records) < kafkaBatchSize && time.Since(began) < maxGathering
		if hasMore := fetches.NumRecords() == room || backlogAfter(fetches) >= leastBacklog; !hasRoom || !hasMore {
			return b, nil
		}
	}
}

// poll returns no records after receiptsInterval without any, so that a loss is noticed with no traffic too.
func (k *Kafka) poll(ctx context.Context, member *kgo.Client, most int) (kgo.Fetches, error) {
	waiting, cancel := context.WithTimeout(ctx, receiptsInterval)
	defer cancel()
	fetches := member.PollRecords(waiting, most)
	for _, failure := range fetches.Errors() {
		if isIdle := failure.Topic == "" && errors.Is(failure.Err, waiting.Err()) && ctx.Err() == nil; !isIdle {
			return nil, fmt.Errorf("read partition %d of %s: %w", failure.Partition, k.topic, failure.Err)
		}
	}
	return fetches, nil
}

// backlogAfter counts the records that the fetched partitions are known to have next.
func backlogAfter(fetches kgo.Fetches) (records int64) {
	fetches.EachPartition(func(partition kgo.FetchTopicPartition) {
		if count := len(partition.Records); count > 0 {
			records += partition.HighWatermark - partition.Records[count-1].Offset - 1
		}
	})
	return records
}

// add fails only for an event that is too new.
func (b *batch) add(fetched *kgo.Record) error {
	if !b.consumer.skips(fetched.Value) {
		switch record, err := decode(fetched.Offset, fetched.Value); {
		case errors.Is(err, errNewer):
			return fmt.Errorf("partition %d: %w", fetched.Partition, err)
		case err != nil:
			b.dead = append(b.dead, deadLetter{fetched, err})
		case b.consumer.Gist == nil:
			record.body = fetched.Value
			b.records = append(b.records, record)
		default: // without the body, which would keep all that was fetched with it in memory
			if gist := b.consumer.Gist(record.Event); !b.gists[gist] {
				b.gists[gist], b.records = true, append(b.records, record)
			}
		}
	}
	b.last[fetched.Partition] = fetched
	return nil
}

// ends returns the offset after the batch in each partition.
func (b *batch) ends() map[int32]int64 {
	offsets := map[int32]int64{}
	for partition, record := range b.last {
		offsets[partition] = record.Offset + 1
	}
	return offsets
}
