package handlerflags

import (
	"github.com/weirbridge/weir/pkg/legacy"
	"github.com/weirbridge/weir/pkg/worker"
)

// ExecFlags are the options of --exec.
type ExecFlags struct {
	ExecMode          string `group:"With --exec:" placeholder:"once|batch|stream" help:"Start a process per record, per batch, or one persistent process per slot. Default: ${exec_mode}."`
	Binary            bool   `group:"With --exec:" help:"Don't append a newline to the value or trim one from the result."`
	ExecSentinel      string `group:"With --exec:" placeholder:"LINE" help:"Send this line, which must have no side effects, after each record. {id} becomes a random number."`
	ExecSentinelReply string `group:"With --exec:" placeholder:"TEXT" help:"Text that identifies the reply to the sentinel. Default: its {id}."`
	ExecEchoID        bool   `name:"exec-echo-id" group:"With --exec:" help:"Start each line with an id and a tab, which the program must echo."`
	ExecTerminal      bool   `group:"With --exec:" help:"Make stdout a raw terminal, so that replies aren't buffered."`
}

func (f *Flags) newProgramHandler() (worker.Handler, error) {
	return legacy.Program(legacy.ProgramConfig{
		Command: f.Exec, Mode: legacy.Mode(f.ExecMode), Binary: f.Binary, Terminal: f.ExecTerminal,
		EchoID: f.ExecEchoID, StreamBatch: f.batchSize > 1, Sentinel: f.ExecSentinel, SentinelReply: f.ExecSentinelReply,
		Framing: f.Framing, ReplyID: f.ReplyID, MaxReply: int(f.MaxReply), OmitRecordHeaders: f.OmitRecordHeaders,
	})
}
