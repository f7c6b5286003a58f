package eventlog

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

const (
	// The broker answers a fetch after gatherTime or with gatherBytes, so a trickle of events makes
	// a few batches a second, and a backlog is not held up.
	gatherTime  = 200 * time.Millisecond
	gatherBytes = 256 << 10
	// sessionTimeout is how long a dead consumer keeps its partitions: the least that brokers allow by default.
	sessionTimeout = 6 * time.Second
	// maxWaitBehind bounds how long one wait for another group holds up a rebalance.
	maxWaitBehind = 20 * time.Second
)

// Consume implements Log. After any failure the consumer leaves its group and joins again at the
// committed offsets, so one that is stuck never keeps its partitions from a healthy one.
func (k *Kafka) Consume(ctx context.Context, consumer Consumer, handle func(context.Context, []Record) error) error {
	keepConsuming(ctx, consumer.Group, func() error {
		if err := k.ensureTopic(ctx); err != nil {
			return err
		}
		return k.consumeAsMember(ctx, consumer, handle)
	})
	return nil
}

func (k *Kafka) consumeAsMember(ctx context.Context, consumer Consumer, handle func(context.Context, []Record) error) error {
	// The client outlives ctx for long enough to say that it is leaving, but not to wait for a dead broker.
	life, disconnect := context.WithCancel(context.WithoutCancel(ctx))
	defer disconnect()
	var receipts *receiptBook
	if k.hasReceipts(consumer.Group) {
		receipts = k.newReceiptBook(consumer.Group)
	}
	member, err := kgo.NewClient(slices.Concat(k.options, []kgo.Opt{
		kgo.WithContext(life),
		kgo.ConsumerGroup(k.groupID(consumer.Group)),
		kgo.ConsumeTopics(k.topic),
		// An offset out of range means lost events. Without AtStart, a new group would start at the end.
		kgo.ConsumeResetOffset(kgo.NoResetOffset().AtStart()),
		kgo.AdjustFetchOffsetsFn(func(ctx context.Context, offsets map[string]map[int32]kgo.Offset) (map[string]map[int32]kgo.Offset, error) {
			if receipts != nil {
				return offsets, receipts.rewind(ctx, offsets[k.topic])
			}
			return offsets, k.skipBacklog(ctx, consumer.MaxBacklog, offsets[k.topic])
		}),
		kgo.DisableAutoCommit(),
		kgo.BlockRebalanceOnPoll(),
		kgo.SessionTimeout(sessionTimeout),
		kgo.HeartbeatInterval(sessionTimeout / 6),
		kgo.FetchMaxWait(gatherTime),
		kgo.FetchMinBytes(gatherBytes),
	})...)
	if err != nil {
		return err
	}
	for err == nil {
		err = k.consumeBatch(ctx, member, consumer, receipts, handle)
	}
	defer time.AfterFunc(time.Second, disconnect).Stop()
	member.CloseAllowingRebalance()
	return err
}

// skipBacklog moves up each partition's offset that is more than most behind its end.
func (k *Kafka) skipBacklog(ctx context.Context, most int64, offsets map[int32]kgo.Offset) error {
	if most == 0 {
		return nil
	}
	return ask(ctx, func(ctx context.Context) error {
		starts, startErr := k.admin.ListStartOffsets(ctx, k.topic)
		ends, endErr := k.admin.ListEndOffsets(ctx, k.topic)
		if err := cmp.Or(startErr, endErr, starts.Error(), ends.Error()); err != nil {
			return err
		}
		for partition, offset := range offsets {
			start, _ := starts.Lookup(k.topic, partition)
			end, _ := ends.Lookup(k.topic, partition)
			if earliest := max(start.Offset, end.Offset-most); offset.EpochOffset().Offset < earliest {
				offsets[partition] = kgo.NewOffset().At(earliest)
			}
		}
		return nil
	})
}

func (k *Kafka) consumeBatch(ctx context.Context, member *kgo.Client, consumer Consumer, receipts *receiptBook, handle func(context.Context, []Record) error) error {
	read, err := k.gather(ctx, member, consumer)
	if err != nil {
		return err
	}
	if len(read.records) > 0 {
		if err := handle(ctx, read.records); err != nil {
			return err
		}
	}
	// Only now, so that a batch that keeps failing does not set them aside each time.
	if len(read.dead) > 0 && consumer.Group == IngestGroup {
		k.setAside(ctx, read.dead)
	}
	if receipts != nil {
		if err := receipts.write(ctx, read.ends()); err != nil {
			return err
		}
	}
	if err := member.CommitRecords(ctx, slices.Collect(maps.Values(read.last))...); err != nil {
		return fmt.Errorf("commit the position: %w", err)
	}
	if read.tooNew != nil {
		return read.tooNew
	}
	member.AllowRebalance()
	return nil
}

// awaitLeader returns once the group that the consumer is behind, if any, has reached the offsets.
func (k *Kafka) awaitLeader(ctx context.Context, consumer Consumer, offsets map[int32]int64) error {
	if consumer.Behind == "" || len(offsets) == 0 {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, maxWaitBehind)
	defer cancel()
	if err := k.awaitOffsets(ctx, consumer.Behind, offsets); err != nil {
		return fmt.Errorf("wait for %s to go first: %w", consumer.Behind, err)
	}
	return nil
}
