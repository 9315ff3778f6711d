package main

import (
	"io"
	"os"
	"strings"

	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"
)

// flagReplacer rewrites Weir's messages, which name the flags of its own commands, to name tally's.
var flagReplacer = strings.NewReplacer(
	"start processor1", "start tally --parts stage",
	"--stage is its --listen address", "both have the same --link",
	"--stage ", "--link ", `--stage"`, `--link"`, "--listen", "--link",
)

type replacingWriter struct{ output io.Writer }

func (w replacingWriter) Write(line []byte) (int, error) {
	_, err := flagReplacer.WriteString(w.output, string(line))
	return len(line), err
}

// newLogger returns the logger of the stage and the worker.
func newLogger() *zap.Logger {
	encoder := zapcore.NewConsoleEncoder(zap.NewDevelopmentEncoderConfig())
	return zap.New(zapcore.NewCore(encoder, zapcore.Lock(zapcore.AddSync(replacingWriter{os.Stderr})), zap.WarnLevel))
}
