// Package stageflags builds a stage.Config from the flags of processor1 and processor2 standalone.
package stageflags

import (
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/alecthomas/kong"

	"github.com/weirbridge/weir/internal/cli"
	"github.com/weirbridge/weir/internal/cli/usage"
	engine "github.com/weirbridge/weir/internal/stage"
	"github.com/weirbridge/weir/internal/tlsauth"
	"github.com/weirbridge/weir/pkg/stage"
)

// Defaults supplies the library's defaults to the tags of Flags. The defaults of
// --backoff and --backoff-max depend on each other, so they are only shown, as
// placeholders, and the library applies them.
var Defaults = kong.Vars{
	"order":                      string(engine.DefaultOrder),
	"buffer":                     fmt.Sprintf("%dMiB", engine.DefaultBuffer>>20),
	"drain":                      fmt.Sprintf("%gs", engine.DefaultDrain.Seconds()),
	"on_failure":                 string(engine.DefaultOnFailure),
	"attempts":                   strconv.Itoa(engine.DefaultAttempts),
	"backoff":                    engine.DefaultBackoff.String(),
	"backoff_max":                engine.DefaultBackoffMax.String(),
	"degraded_timeout":           fmt.Sprintf("%gh", engine.DefaultDegradedTimeout.Hours()),
	"max_consecutive_rejections": strconv.Itoa(engine.DefaultMaxConsecutiveRejections),
	"listen":                     engine.DefaultListen,
}

// Flags are the stage's flags.
type Flags struct {
	Topic        []string `required:"" sep:"," placeholder:"TOPIC" help:"A topic to consume; may be repeated."`
	Group        string   `required:"" placeholder:"GROUP" help:"The consumer group."`
	From         string   `placeholder:"earliest|latest" help:"Where to start in a topic without a commit. Default: auto.offset.reset in --kafka-config, or else earliest."`
	InstanceID   string   `placeholder:"ID" help:"Be a static member, so that a restart needs no rebalance."`
	CreateTopics bool     `help:"Create --topic and --sink if they are missing."`

	Order       string        `group:"Flow:" enum:"key,partition,none" default:"${order}" placeholder:"key|partition|none" help:"Which records of a partition are processed sequentially."`
	Buffer      cli.Bytes     `group:"Flow:" default:"${buffer}" help:"How much to fetch ahead."`
	Drain       time.Duration `group:"Flow:" default:"${drain}" help:"How long a stop or rebalance waits for records in flight."`
	Rate        float64       `group:"Flow:" placeholder:"N" help:"Send at most this many records a second. Default: no limit."`
	MaxInFlight int           `group:"Flow:" placeholder:"N" help:"Keep at most this many records in flight. Default: no limit."`

	GroupRate        float64  `group:"Flow:" placeholder:"N" help:"Like --rate, for the whole group."`
	GroupMaxInFlight int      `group:"Flow:" placeholder:"N" help:"Like --max-in-flight, for the whole group."`
	Schedule         []string `group:"Flow:" sep:";" placeholder:"'DAYS HH:MM-HH:MM ZONE ACTION'" help:"A weekly window in which ACTION (pause, rate=N or max-in-flight=N) applies to the group, such as 'Mon-Fri 22:00-02:00 Europe/Berlin pause'; may be repeated."`

	Filter     string         `group:"Scheduling:" placeholder:"JQ" help:"Call the handler only for records that match this condition."`
	FairBy     string         `group:"Scheduling:" placeholder:"JQ" help:"Share handler time equally among this expression's values, such as .headers.tenant."`
	Priority   map[string]int `group:"Scheduling:" mapsep:"," placeholder:"TOPIC=N" help:"Run topics with a higher N first; may be repeated. Default: 0."`
	LatestOnly bool           `group:"Scheduling:" help:"Finish a waiting record without a call once its key has a later one."`

	OnFailure                string         `group:"Failures:" enum:"dead-letter,hold" default:"${on_failure}" placeholder:"dead-letter|hold" help:"With hold, a failed record waits for processor1 retry or skip."`
	Attempts                 int            `group:"Failures:" default:"${attempts}" help:"Dead-letter a record after this many failures while others succeed; 0 for never."`
	Backoff                  *time.Duration `group:"Failures:" placeholder:"${backoff}" help:"The first retry's delay, which then doubles."`
	BackoffMax               *time.Duration `group:"Failures:" placeholder:"${backoff_max}" help:"The longest delay between retries. If unset, it is at least --backoff."`
	StuckAfter               time.Duration  `group:"Failures:" placeholder:"DURATION" help:"Dead-letter a failing record after this long, if nothing else can run. Default: it waits."`
	DegradedTimeout          time.Duration  `group:"Failures:" default:"${degraded_timeout}" help:"How long dead letters are deferred during a partial outage."`
	MaxConsecutiveRejections int            `group:"Failures:" default:"${max_consecutive_rejections}" help:"Dead-letter this many rejected records in a row, and hold the rest until a record succeeds; 0 for no limit."`
	Dlt                      string         `group:"Failures:" placeholder:"TOPIC" help:"The dead-letter topic. Default: <topic>-dlt."`

	Sink        []string `group:"Results:" sep:"," placeholder:"[SOURCE=]TOPIC" help:"Write results here, instead of from the workers. SOURCE= selects one source topic."`
	ExactlyOnce bool     `group:"Results:" help:"Write results, dead letters and offsets in one transaction. Needs --sink."`

	Listen         string `group:"Network:" default:"${listen}" placeholder:"HOST:PORT" help:"Where workers connect. A non-loopback address needs TLS, and a token or --tls-ca."`
	Admin          string `group:"Network:" default:"127.0.0.1:7879" placeholder:"HOST:PORT" help:"Where to serve the dashboard, status and metrics; --admin= disables them."`
	TokenFile      string `group:"Network:" placeholder:"FILE" help:"Require this file's token from workers."`
	AdminTokenFile string `group:"Network:" placeholder:"FILE" help:"Require this file's token on --admin, except for health and metrics."`
	TLSCert        string `group:"Network:" name:"tls-cert" placeholder:"FILE" help:"The PEM certificate for --listen and a non-loopback --admin."`
	TLSKey         string `group:"Network:" name:"tls-key" placeholder:"FILE" help:"The certificate's PEM key."`
	TLSCA          string `group:"Network:" name:"tls-ca" placeholder:"FILE" help:"Require worker certificates from this PEM authority."`
	BehindMesh     bool   `group:"Network:" help:"State that a service mesh encrypts and authenticates --listen, and encrypts --admin."`
}

// BuildConfig validates the flags, and reads the token files.
func (c *Flags) BuildConfig() (config stage.Config, err error) {
	// The library would replace an explicit 0 with the default.
	if c.Buffer <= 0 || c.Drain <= 0 || c.DegradedTimeout <= 0 || c.Backoff != nil && *c.Backoff <= 0 || c.BackoffMax != nil && *c.BackoffMax <= 0 {
		return config, usage.Errorf("--buffer, --drain, --backoff, --backoff-max and --degraded-timeout must be above 0")
	}
	if c.From != "" && c.From != "earliest" && c.From != "latest" {
		return config, usage.Errorf("--from must be earliest or latest, not %q", c.From)
	}
	config = stage.Config{
		Topics: c.Topic, Group: c.Group, InstanceID: c.InstanceID, CreateTopics: c.CreateTopics,
		FromLatest: c.From == "latest", FromEarliest: c.From == "earliest",
		Order: stage.Order(c.Order), Buffer: int64(c.Buffer), Drain: c.Drain, Rate: c.Rate, MaxInFlight: c.MaxInFlight,
		GroupRate: c.GroupRate, GroupMaxInFlight: c.GroupMaxInFlight, Schedule: c.Schedule,
		Priorities: c.Priority, LatestOnly: c.LatestOnly, Filter: c.Filter, FairBy: c.FairBy,
		OnFailure: stage.FailureAction(c.OnFailure), Attempts: c.Attempts, RetryForever: c.Attempts == 0, StuckAfter: c.StuckAfter, DeadLetterTopic: c.Dlt,
		DegradedTimeout: c.DegradedTimeout, MaxConsecutiveRejections: c.MaxConsecutiveRejections, UnlimitedRejections: c.MaxConsecutiveRejections == 0,
		Sink: strings.Join(c.Sink, ","), ExactlyOnce: c.ExactlyOnce,
		Listen: c.Listen, Admin: c.Admin, TLSCert: c.TLSCert, TLSKey: c.TLSKey, TLSCA: c.TLSCA, BehindMesh: c.BehindMesh,
	}
	if c.Backoff != nil {
		config.Backoff = *c.Backoff
	}
	if c.BackoffMax != nil {
		config.BackoffMax = *c.BackoffMax
	}
	if config.Token, err = tlsauth.ReadToken(c.TokenFile); err == nil {
		config.AdminToken, err = tlsauth.ReadToken(c.AdminTokenFile)
	}
	return config, err
}
