package handlerflags

import (
	"strings"
	"time"

	"github.com/weirbridge/weir/internal/cli/usage"
	"github.com/weirbridge/weir/pkg/legacy"
	"github.com/weirbridge/weir/pkg/sqlhandler"
	"github.com/weirbridge/weir/pkg/worker"
)

// SQLFlags are the options of --sql.
type SQLFlags struct {
	SQLStatement      string        `name:"sql-statement" group:"With --sql:" placeholder:"SQL" help:"The statement or procedure call, with the server's placeholders: $$1 or ?."`
	SQLParams         string        `name:"sql-params" group:"With --sql:" placeholder:"JQ" help:"The array of the placeholders' values, as in [.key, .value.amount]."`
	SQLState          []string      `name:"sql-state" sep:"," group:"With --sql:" placeholder:"CODE=OUTCOME" help:"Map an SQLSTATE, its class or a MySQL error number to done, rejected, unavailable or failed, as in 23505=done,22=failed."`
	SQLInbox          string        `name:"sql-inbox" group:"With --sql:" placeholder:"TABLE" help:"Store idempotency keys and results here, so that each effect happens once."`
	SQLInboxRetention time.Duration `name:"sql-inbox-retention" group:"With --sql:" placeholder:"${sql_inbox_retention}" help:"Delete the inbox's rows at this age."`
	SQLPasswordFile   string        `name:"sql-password-file" group:"With --sql:" placeholder:"FILE" help:"Read the password from this file, for each new connection."`
}

func (f *Flags) newSQLHandler() (worker.Handler, error) {
	config := sqlhandler.Config{
		URL: f.SQL, PasswordFile: f.SQLPasswordFile, Statement: f.SQLStatement, Params: f.SQLParams, States: map[string]legacy.Outcome{},
		Inbox: f.SQLInbox, InboxRetention: f.SQLInboxRetention, MaxReply: int(f.MaxReply),
	}
	for _, override := range f.SQLState {
		code, outcome, found := strings.Cut(override, "=")
		if !found {
			return nil, usage.Errorf("--sql-state: %q is not CODE=OUTCOME, as in 23505=done", override)
		}
		config.States[strings.ToUpper(strings.TrimSpace(code))] = legacy.Outcome(strings.TrimSpace(outcome))
	}
	return sqlhandler.New(config)
}
