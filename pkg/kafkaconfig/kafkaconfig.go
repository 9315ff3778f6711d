// Package kafkaconfig configures a program's own franz-go clients from the file that
// stage.Config.KafkaConfig and worker.Config.KafkaConfig name.
package kafkaconfig

import (
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weirbridge/weir/internal/kafka"
)

// LoadOptions returns client options for the .properties file at path, or for plaintext if
// path is empty. brokers default to the file's bootstrap.servers, or 127.0.0.1:9092.
func LoadOptions(brokers []string, path string) ([]kgo.Opt, error) {
	cluster, err := kafka.Open(brokers, path, nil)
	if err != nil {
		return nil, err
	}
	return cluster.BuildClientOptions(), nil
}
