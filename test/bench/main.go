// Command bench runs Weir and its peers in turn, as real processes, checks their
// sinks and compares them. scripts/bench builds and starts it at the repository's
// root; docs/performance.md gives the method.
package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"os/signal"
	"path/filepath"
	"slices"
	"syscall"

	"github.com/alecthomas/kong"

	"github.com/weirbridge/weir/internal/testutil/proc"
)

const description = `Measure Weir against its peers and baselines, and check every sink for loss and order.

Each run is stored under the current commit, unless a flag changes what is measured. Without --rows, only the missing runs are made.

	scripts/bench && scripts/bench --publish
	scripts/bench --rows slow-tail,avro
	scripts/bench --rows batch --contenders weir --repeats 1 --keep
	scripts/bench --rows batch,steady --contenders weir --repeats 6 --against HEAD~1`

type options struct {
	List       bool     `help:"List the rows and exit."`
	Rows       []string `placeholder:"NAME" help:"Measure these rows again, with their baselines, and replace their stored runs."`
	Contenders []string `enum:"weir,bento,parallel-consumer,baseline" default:"weir,bento,parallel-consumer,baseline" help:"Run only these: ${enum}."`
	Repeats    int      `default:"5" help:"The number of runs per contender and row."`
	Results    string   `placeholder:"COMMIT" help:"Use the results stored under this commit, to replace some rows after a later change."`
	Publish    bool     `help:"Write both tables to docs/performance.md from the stored runs, and exit."`
	Keep       bool     `help:"Leave the broker running, warm and loaded, for the next run."`
	Stop       bool     `help:"Stop the brokers that --keep left running, and exit."`

	Broker      string   `group:"Not stored" enum:"kafka,embedded" default:"kafka" help:"kafka, or embedded with 5 ms added to each write."`
	Scale       float64  `group:"Not stored" default:"1" help:"Multiply every backlog, warm-up and window by this."`
	Against     string   `group:"Not stored" placeholder:"COMMIT|DIRECTORY" help:"Also run Weir built from this commit or checkout, alternating with the working tree."`
	StageFlags  string   `group:"Not stored" placeholder:"'FLAGS'" help:"More flags for the stage, as in --stage-flags='--buffer 16MiB'."`
	WorkerFlags string   `group:"Not stored" placeholder:"'FLAGS'" help:"More flags for processor2."`
	WeirEnv     []string `group:"Not stored" sep:"none" placeholder:"NAME=VALUE" help:"Set an environment variable for Weir's processes; may be repeated."`

	Cache string `hidden:"" required:"" type:"path" env:"WEIR_BENCH_CACHE"`

	builder *proc.Builder // builder builds the working tree.
	version string        // version identifies the working tree's code.
}

func main() {
	log.SetFlags(0)
	var o options
	kong.Parse(&o, kong.Name("scripts/bench"), kong.Description(description))
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP)
	err := o.run(ctx)
	stop()
	if err != nil {
		log.Fatal("scripts/bench: ", err)
	}
}

func (o *options) run(ctx context.Context) error {
	if o.Stop {
		return errors.Join(stopBroker(o.Cache, apacheKafka), stopBroker(o.Cache, embeddedBroker))
	}
	if o.Scale <= 0 || o.Repeats <= 0 {
		return errors.New("--scale and --repeats must be above 0")
	}
	peerRows, interfaceRows := newPeerRows(), newInterfaceRows()
	allRows := slices.Concat(peerRows, interfaceRows)
	assignRowNames(allRows)
	rows, err := o.selectRows(allRows)
	if err != nil {
		return err
	}
	if o.List {
		for _, r := range slices.CompactFunc(rows, func(a, b row) bool { return a.name == b.name }) {
			fmt.Printf("%-18s %s\n", r.name, r.title)
		}
		return nil
	}
	results, err := o.openResults(ctx)
	if err != nil {
		return err
	}
	if o.Publish {
		return results.publish(peerRows, interfaceRows, o.Repeats)
	}

	if o.Against != "" {
		builder, err := newReferenceBuilder(o.Against)
		if err != nil {
			return err
		}
		defer builder.Close()
		if err := builder.BuildAll(ctx, weirPackages...); err != nil {
			return fmt.Errorf("build --against %s: %w", o.Against, err)
		}
		addReferenceTrials(rows, o.Against, builder)
	}
	trials := listTrials(rows)
	if len(o.Rows) > 0 {
		for _, t := range trials {
			delete(results.runs, t.getID())
		}
	}
	err = o.runMissingTrials(ctx, trials, results)
	fmt.Print("\n", formatMarkdownTable(results.buildDetailTable(rows), true))
	return err
}

// openResults returns the stored runs of the working tree's version, or a store in memory if a
// flag changes what is measured.
func (o *options) openResults(ctx context.Context) (_ *store, err error) {
	if o.Broker != apacheKafka || o.Scale != 1 || o.Against+o.StageFlags+o.WorkerFlags != "" || len(o.WeirEnv) > 0 {
		if o.Publish || o.Results != "" {
			return nil, errors.New("--publish and --results cannot be combined with a flag whose runs are not stored; see --help")
		}
		return openStore("")
	}
	if o.version, err = readVersion(ctx); err != nil {
		return nil, err
	}
	path := filepath.Join(o.Cache, "results", cmp.Or(o.Results, o.version)+".json")
	if _, err := os.Stat(path); err != nil && o.Results != "" {
		return nil, fmt.Errorf("--results %s has no stored runs: %w", o.Results, err)
	}
	log.Printf("Results are stored in %s.", path)
	return openStore(path)
}

// selectRows keeps the rows and contenders that the flags name.
func (o *options) selectRows(rows []row) ([]row, error) {
	for _, name := range o.Rows {
		if !slices.ContainsFunc(rows, func(r row) bool { return r.name == name }) {
			return nil, fmt.Errorf("unknown row %q; see --list", name)
		}
	}
	var selected []row
	for _, r := range rows {
		r.trials = slices.DeleteFunc(slices.Clone(r.trials), func(t *trial) bool { return !slices.Contains(o.Contenders, t.kind) })
		if len(r.trials) > 0 && (len(o.Rows) == 0 || slices.Contains(o.Rows, r.name)) {
			selected = append(selected, r)
		}
	}
	if len(selected) == 0 {
		return nil, errors.New("no row selected by --rows has a contender selected by --contenders")
	}
	return selected, nil
}

func writeFile(path, content string) error { return os.WriteFile(path, []byte(content), 0o644) }
