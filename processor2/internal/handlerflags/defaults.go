package handlerflags

import (
	"fmt"
	"strings"

	"github.com/alecthomas/kong"

	"github.com/weirbridge/weir/internal/cli"
	"github.com/weirbridge/weir/internal/wire"
	"github.com/weirbridge/weir/pkg/legacy"
	"github.com/weirbridge/weir/pkg/sqlhandler"
)

// Defaults supplies the library's defaults to the tags of Flags and try.Command.
// A parser of either needs it as an option.
var Defaults = kong.Vars{
	"handler_timeout":         fmt.Sprint(wire.DefaultTimeout.Seconds(), "s"),
	"max_reply":               strings.ReplaceAll(cli.Bytes(legacy.DefaultMaxReply).String(), " ", ""),
	"http_method":             legacy.DefaultMethod,
	"http_content_type":       legacy.DefaultContentType,
	"http_max_connection_age": legacy.DefaultMaxConnectionAge.String(),
	"http_idempotency_format": string(legacy.DefaultIdempotencyFormat),
	"sql_inbox_retention":     fmt.Sprint(sqlhandler.DefaultInboxRetention.Hours(), "h"),
	"exec_mode":               string(legacy.DefaultMode),
}
