package proc

import (
	"cmp"
	"context"
	"slices"
	"strconv"
	"strings"
)

// The package directories of Weir's commands.
const (
	StagePackage    = "processor1"
	WorkerPackage   = "processor2"
	ProducerPackage = "sourceproducer"
	BrokerPackage   = "infra/broker"
)

// EphemeralAddress makes a listener choose a free loopback port.
const EphemeralAddress = "127.0.0.1:0"

// A Topology holds the settings that a pipeline's processes share. In the Specs that
// its methods return, flags replace the defaults of the same name.
type Topology struct {
	// Brokers is the value of --brokers.
	Brokers             string
	Source, Sink, Group string
	// StageWrites passes --sink to the stages instead of the workers.
	StageWrites bool
}

// NewStageSpec describes a stage that listens on free ports.
func (t Topology) NewStageSpec(name string, flags ...string) Spec {
	defaults := []string{"--brokers", t.Brokers, "--topic", t.Source, "--group", t.Group, "--listen", EphemeralAddress, "--admin", EphemeralAddress}
	if t.StageWrites {
		defaults = append(defaults, "--sink", t.Sink)
	}
	return Spec{Name: name, Package: StagePackage, Args: MergeFlags(defaults, flags)}
}

// NewWorkerSpec describes a worker. flags must select its stages and its handler.
func (t Topology) NewWorkerSpec(name string, concurrency int, flags ...string) Spec {
	defaults := []string{"--brokers", t.Brokers, "--concurrency", strconv.Itoa(concurrency)}
	if !t.StageWrites && !HasFlag(flags, "--discard-results") {
		defaults = append(defaults, "--sink", t.Sink)
	}
	return Spec{Name: name, Package: WorkerPackage, Args: MergeFlags(defaults, flags)}
}

// NewProducerSpec describes a sourceproducer that writes to Source.
func (t Topology) NewProducerSpec(flags ...string) Spec {
	return Spec{Name: ProducerPackage, Package: ProducerPackage, Args: MergeFlags([]string{"--brokers", t.Brokers, "--topic", t.Source}, flags)}
}

// NewBrokerSpec describes an embedded broker that listens on a free port, unless flags has --listen.
func NewBrokerSpec(flags ...string) Spec {
	return Spec{Name: "broker", Package: BrokerPackage, Args: MergeFlags([]string{"--listen", EphemeralAddress}, flags)}
}

// MergeFlags returns the name and value pairs of defaults that flags does not set, followed by flags.
func MergeFlags(defaults, flags []string) []string {
	var args []string
	for pair := range slices.Chunk(defaults, 2) {
		if !HasFlag(flags, pair[0]) {
			args = append(args, pair...)
		}
	}
	return append(args, flags...)
}

// LookupFlag returns the value of the first "name value" or "name=value" in flags.
func LookupFlag(flags []string, name string) (value string, found bool) {
	for i, flag := range flags {
		if flag == name && i+1 < len(flags) {
			return flags[i+1], true
		}
		if flagName, flagValue, _ := strings.Cut(flag, "="); flagName == name {
			return flagValue, true
		}
	}
	return "", false
}

// HasFlag reports whether flags contains the flag name.
func HasFlag(flags []string, name string) bool {
	_, found := LookupFlag(flags, name)
	return found
}

const listeningLogText = `"msg":"listening"`

// Addresses are the listeners of a process. A listener that it does not have is "".
type Addresses struct {
	// Listen is a stage's address for workers, or a broker's for clients.
	Listen string
	Admin  string
}

// WaitForAddresses waits until the process logs "listening", and returns the logged addresses.
func (p *Process) WaitForAddresses(ctx context.Context) (Addresses, error) {
	entry, err := p.WaitForLog(ctx, listeningLogText)
	return Addresses{Listen: cmp.Or(entry.Field("link"), entry.Field("address")), Admin: entry.Field("admin")}, err
}
