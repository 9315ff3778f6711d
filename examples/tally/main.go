// Tally counts the emoji and words in a stream of posts, exactly, with no database.
//
//	feeder ─▶ posts ─▶ stage ⇄ worker
//	   │                 └───▶ mentions ─▶ views ⇄ counts
//	   └────▶ regions ──────────────────────┘
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"net/netip"
	"os"
	"os/signal"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/twmb/franz-go/pkg/kfake"
	"golang.org/x/sync/errgroup"

	"github.com/weirbridge/weir/pkg/stage"
	"github.com/weirbridge/weir/pkg/worker"
)

var allParts = []string{"feeder", "stage", "worker", "view"}

type config struct {
	parts                      []string
	brokers                    []string
	kafkaConfig                string
	name, listen, stageAddress string
	rate                       int
}

func main() {
	log.SetFlags(0)
	c, err := parseFlags(os.Args[1:])
	if err != nil {
		log.Print("tally: ", err)
		os.Exit(2)
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // A second signal terminates the process immediately.
	if err := run(ctx, c); err != nil && !errors.Is(err, context.Canceled) {
		log.Fatal("tally: ", err)
	}
}

func parseFlags(args []string) (config, error) {
	var c config
	splitList := func(s string) []string { return strings.Fields(strings.ReplaceAll(s, ",", " ")) }
	flags := flag.NewFlagSet("tally", flag.ExitOnError)
	brokers := flags.String("brokers", "", "Kafka's `HOST:PORT,...` (default: those of --kafka-config, or else a broker inside this process)")
	flags.StringVar(&c.kafkaConfig, "kafka-config", "", "Kafka client settings, such as TLS and SASL, as a .properties `file`")
	parts := flags.String("parts", strings.Join(allParts, ","), "the `parts` to run in this process")
	flags.StringVar(&c.name, "name", "tally", "the consumer group, and the prefix of the topic names")
	flags.StringVar(&c.listen, "listen", "127.0.0.1:8081", "the view's `address`")
	flags.StringVar(&c.stageAddress, "link", "127.0.0.1:7880", "the stage's `address` for worker connections")
	flags.IntVar(&c.rate, "rate", 20, "the feeder's `posts` per second; 0 generates none")
	_ = flags.Parse(args) // It exits on an error.
	c.brokers, c.parts = splitList(*brokers), splitList(*parts)

	isUnknown := func(part string) bool { return !slices.Contains(allParts, part) }
	link, linkErr := netip.ParseAddrPort(strings.Replace(c.stageAddress, "localhost:", "127.0.0.1:", 1))
	switch {
	case flags.NArg() > 0:
		return c, fmt.Errorf("unexpected argument %q; choose parts with --parts", flags.Arg(0))
	case len(c.parts) == 0 || slices.ContainsFunc(c.parts, isUnknown):
		return c, fmt.Errorf("--parts %q: choose from %s", *parts, strings.Join(allParts, ", "))
	case c.usesEmbeddedBroker() && slices.ContainsFunc(allParts, c.omitsPart):
		return c, errors.New("a subset of --parts requires a shared broker; add --brokers or --kafka-config")
	case !c.omitsPart("stage") && (linkErr != nil || !link.Addr().IsLoopback() || link.Port() == 0):
		return c, fmt.Errorf("--link %q must be a loopback address and port, such as 127.0.0.1:7880", c.stageAddress)
	case !regexp.MustCompile(`^[\w.-]{1,200}$`).MatchString(c.name):
		return c, fmt.Errorf("--name %q must be 1 to 200 letters, digits, '.', '_' and '-'", c.name)
	case c.rate < 0:
		return c, errors.New("--rate must be 0 or more")
	}
	return c, nil
}

func (c config) usesEmbeddedBroker() bool { return len(c.brokers) == 0 && c.kafkaConfig == "" }

func (c config) omitsPart(part string) bool { return !slices.Contains(c.parts, part) }

func run(ctx context.Context, c config) error {
	if c.usesEmbeddedBroker() {
		broker, err := kfake.NewCluster(kfake.NumBrokers(1))
		if err != nil {
			return err
		}
		defer broker.Close()
		c.brokers = broker.ListenAddrs()
	}
	kafka, err := connectKafka(ctx, c)
	if err != nil {
		return err
	}
	defer kafka.Close()
	logger := newLogger()

	group, ctx := errgroup.WithContext(ctx)
	start := func(part string, run func() error) {
		if c.omitsPart(part) {
			return
		}
		group.Go(func() error {
			switch err := run(); {
			case err == nil || errors.Is(err, context.Canceled):
				return nil
			case part == "stage" || part == "worker":
				return fmt.Errorf("%s: %s", part, flagReplacer.Replace(err.Error()))
			default:
				return fmt.Errorf("%s: %w", part, err)
			}
		})
	}
	start("feeder", func() error { return runFeeder(ctx, kafka, c.rate) })
	start("stage", func() error {
		return stage.Run(ctx, stage.Config{
			Brokers: c.brokers, KafkaConfig: c.kafkaConfig, Topics: []string{kafka.posts}, Group: c.name,
			// A post's mentions and its offset are committed in one transaction.
			Sink: kafka.mentions, ExactlyOnce: true,
			// Counts do not depend on record order.
			Order: stage.OrderNone,
			// After a crash, the next stage takes over without waiting for a timeout.
			InstanceID: c.name,
			Listen:     c.stageAddress, Drain: 5 * time.Second, Log: logger,
		})
	})
	start("worker", func() error {
		return worker.Run(ctx, worker.Many(extractMentions), worker.Config{Stages: []string{c.stageAddress}, Concurrency: 2, Batch: 50, Log: logger})
	})
	start("view", func() error { return runView(ctx, kafka, c.listen) })
	return group.Wait()
}
