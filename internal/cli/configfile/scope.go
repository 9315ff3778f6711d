package configfile

import (
	"slices"
	"strings"

	"github.com/weirbridge/weir/internal/tlsauth"
)

// These constants are the commands whose sections other commands inherit from, or that
// have their own inheritance rule.
const (
	stageCommand      = "processor1"
	workerCommand     = "processor2"
	standaloneCommand = "processor2 standalone"
	producerCommand   = "sourceproducer"
)

var (
	// ambiguousKeys configure a TLS server on the stage and a TLS client on the worker. They
	// are not allowed at the top level.
	ambiguousKeys = []string{"tls-cert", "tls-key", "tls-ca"}
	// workerNetworkKeys are the worker's flags that processor2 standalone has with the stage's meaning.
	workerNetworkKeys = append([]string{"admin", "token-file", "behind-mesh"}, ambiguousKeys...)
	// producerKeys are the stage's flags that mean the same to sourceproducer.
	producerKeys = []string{"topic", "group", "create-topics"}
	// targetKeys identify the pipeline on which a subcommand of processor1 acts. A key that
	// selects an action or a filter, such as rate or group, is never inherited.
	targetKeys = []string{"admin", "admin-token-file", "behind-mesh", "topic", "dlt", "schema-registry"}
)

// listSections returns the sections from which command reads key, in order of precedence.
// The top level describes the pipeline, so a command reads it only where its flag has the
// pipeline's meaning.
func (f *File) listSections(command, key string, isCommon bool) []string {
	program, _, isSubcommand := strings.Cut(command, " ")
	isStageKey, isWorkerKey := f.index[stageCommand][key], f.index[workerCommand][key]
	var inherited []string
	switch {
	case command == standaloneCommand && slices.Contains(workerNetworkKeys, key):
		inherited = []string{stageCommand, topLevel}
	case command == standaloneCommand && !isCommon:
		inherited = []string{stageCommand, workerCommand, topLevel}
	case isCommon:
		inherited = []string{program, topLevel}
	case !isSubcommand:
		if f.readsTopLevel(command, key, isStageKey || isWorkerKey) {
			inherited = []string{topLevel}
		}
	case program == workerCommand && (isStageKey || isWorkerKey), slices.Contains(targetKeys, key):
		inherited = []string{program, stageCommand, workerCommand, topLevel}
		if slices.Contains(workerNetworkKeys, key) {
			inherited = []string{stageCommand, topLevel}
		}
	}
	return append([]string{command}, inherited...)
}

func (f *File) readsTopLevel(program, key string, isPipelineKey bool) bool {
	switch {
	case program == producerCommand:
		return !isPipelineKey || slices.Contains(producerKeys, key)
	case key == "sink":
		return (program == stageCommand) == f.isExactlyOnce()
	}
	return program != workerCommand || key != "admin"
}

// findSetting returns the setting of key with the highest precedence for command.
func (f *File) findSetting(command, key string, isCommon bool) (setting, bool) {
	for _, section := range f.listSections(command, key, isCommon) {
		if s, ok := f.sections[section][key]; ok {
			return s, true
		}
	}
	if command == workerCommand && key == "stage" {
		// The default address may be that of another pipeline's stage.
		s, ok := f.findSetting(stageCommand, "listen", false)
		if ok {
			address, err := tlsauth.ExpandSetting(s.value.Value)
			return s, err == nil && tlsauth.IsLoopback(address)
		}
	}
	return setting{}, false
}

// isExactlyOnce reports whether the file makes the stage write the results.
func (f *File) isExactlyOnce() bool {
	s, ok := f.findSetting(stageCommand, "exactly-once", false)
	if !ok {
		return false
	}
	value, _ := tlsauth.ExpandSetting(s.value.Value) // The stage reports an unset variable.
	return normalizeBool(value) == "true"
}
