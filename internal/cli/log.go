package cli

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"
	"golang.org/x/term"

	"github.com/weirbridge/weir/internal/text"
)

// NewLogger returns a logger for --log-level and --log-format. Each entry is one line,
// without a stack trace. Sampling is disabled.
func (c *CommonFlags) NewLogger(stderr io.Writer) *zap.Logger {
	level, err := zapcore.ParseLevel(c.LogLevel)
	if err != nil {
		level = zapcore.InfoLevel
	}
	config := zapcore.EncoderConfig{
		TimeKey:        "time",
		LevelKey:       "level",
		NameKey:        "logger",
		MessageKey:     "msg",
		EncodeTime:     zapcore.RFC3339NanoTimeEncoder,
		EncodeLevel:    zapcore.LowercaseLevelEncoder,
		EncodeDuration: zapcore.StringDurationEncoder,
	}
	encoder, escape := zapcore.NewJSONEncoder, text.SanitizeJSON
	if c.LogFormat == "text" || (c.LogFormat != "json" && IsTerminal(stderr)) {
		encoder, escape = zapcore.NewConsoleEncoder, escapeText
		config.ConsoleSeparator = " "
		config.EncodeTime = zapcore.TimeEncoderOfLayout(time.TimeOnly + ".000")
		config.EncodeLevel = func(level zapcore.Level, out zapcore.PrimitiveArrayEncoder) {
			out.AppendString(fmt.Sprintf("%-5s", level.CapitalString()))
		}
	}
	out := zapcore.Lock(zapcore.AddSync(escapingWriter{stderr, escape}))
	return zap.New(zapcore.NewCore(encoder(config), out, level))
}

// IsTerminal reports whether stream, one of Streams, is a terminal.
func IsTerminal(stream any) bool {
	file, ok := stream.(*os.File)
	return ok && term.IsTerminal(int(file.Fd()))
}

// An escapingWriter escapes one log entry per Write. zap does not escape a console entry's
// message, nor C1 controls and bidirectional overrides in JSON.
type escapingWriter struct {
	out    io.Writer
	escape func(line []byte) []byte
}

func (w escapingWriter) Write(entry []byte) (int, error) {
	line := w.escape(bytes.TrimSuffix(entry, []byte("\n")))
	if _, err := w.out.Write(append(line, '\n')); err != nil {
		return 0, err
	}
	return len(entry), nil
}

func escapeText(line []byte) []byte { return []byte(text.Sanitize(line, 0)) }
