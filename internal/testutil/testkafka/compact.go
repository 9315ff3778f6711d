package testkafka

import (
	"context"
	"errors"

	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/weirbridge/weir/internal/kafka"
)

// EnableCompaction sets cleanup.policy=compact on existing topics, and waits until the broker reports it.
func (b *Broker) EnableCompaction(topics ...string) {
	b.t.Helper()
	client := b.NewClient()
	for _, name := range topics {
		b.retryUntilSuccess("compact topic "+name, func(ctx context.Context) error {
			_, alterErr := b.Admin.AlterTopicConfigs(ctx, []kadm.AlterConfig{{Name: "cleanup.policy", Value: new("compact")}}, name)
			if topic, err := kafka.DescribeTopic(ctx, client, name); !topic.Compacted {
				return errors.Join(errors.New("cleanup.policy is unchanged"), alterErr, err)
			}
			return nil
		})
	}
}
