// Coffeeshop shows back-pressure from end to end. Baristas are Weir workers, and
// when they stall, so does the stage, and then the till.
//
//	till ─▶ orders ─▶ stage ⇄ baristas ─▶ serving table
//	  ▲─────── lag ────┘ └─▶ coffees
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"net"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"github.com/twmb/franz-go/pkg/kfake"
)

func main() {
	log.SetFlags(0)
	brokers := flag.String("brokers", "", "Kafka's `HOST:PORT,...` (default: those of --kafka-config, or else a broker inside this process)")
	kafkaConfig := flag.String("kafka-config", "", "Kafka client settings, such as TLS and SASL, as a .properties `file`")
	name := flag.String("name", "coffeeshop", "the consumer group, and the prefix of the topic names")
	listen := flag.String("listen", "127.0.0.1:8080", "the page's `address`")
	if flag.Parse(); flag.NArg() > 0 {
		log.Printf("coffeeshop: unexpected argument %q; see --help", flag.Arg(0))
		os.Exit(2)
	}
	listener, err := net.Listen("tcp", *listen)
	if err != nil {
		log.Fatalf("coffeeshop: %v; choose another address with --listen", err)
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // A second signal terminates the process immediately.
	c := config{brokers: strings.Fields(strings.ReplaceAll(*brokers, ",", " ")), kafkaConfig: *kafkaConfig, name: *name, newBrewTimer: time.After}
	if err := run(ctx, listener, c); err != nil && !errors.Is(err, context.Canceled) {
		log.Fatal("coffeeshop: ", err)
	}
}

type config struct {
	brokers      []string
	kafkaConfig  string
	name         string
	newBrewTimer func(time.Duration) <-chan time.Time // newBrewTimer is time.After, except in tests.
}

func run(ctx context.Context, listener net.Listener, c config) error {
	if len(c.brokers) == 0 && c.kafkaConfig == "" {
		// One partition gives a FIFO queue, and still supports any number of workers.
		broker, err := kfake.NewCluster(kfake.NumBrokers(1), kfake.DefaultNumPartitions(1))
		if err != nil {
			return fmt.Errorf("cannot start the embedded broker: %w", err)
		}
		defer broker.Close()
		c.brokers = broker.ListenAddrs()
	}
	s, err := newShop(c)
	if err != nil {
		return err
	}
	return s.run(ctx, listener)
}
