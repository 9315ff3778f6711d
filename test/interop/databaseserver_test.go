package interop

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/weirbridge/weir/internal/adapter/database"
	"github.com/weirbridge/weir/internal/testutil/e2e"
	"github.com/weirbridge/weir/internal/testutil/proc"
	"github.com/weirbridge/weir/internal/testutil/testtool"
)

const databasePassword = "pass-7f3a91"

// A databaseServer is a PostgreSQL or MariaDB instance in a temporary directory, on loopback.
type databaseServer struct {
	database.Dialect
	address       string
	spec          proc.Spec
	process       *e2e.Process
	databaseCount atomic.Int64
}

// runOnEachServer runs test in parallel on a new instance of each server.
func runOnEachServer(t *testing.T, test func(*testing.T, *databaseServer)) {
	testtool.SkipUnlessLong(t)
	t.Parallel()
	for _, dialect := range []database.Dialect{database.PostgreSQL, database.MySQL} {
		t.Run(dialect.Choose("PostgreSQL", "MariaDB"), func(t *testing.T) {
			t.Parallel()
			test(t, startDatabaseServer(t, dialect))
		})
	}
}

// findServerProgram also searches Debian's directories, which are not in a normal user's PATH.
func findServerProgram(t testing.TB, name string) string {
	t.Helper()
	path, _ := exec.LookPath(name)
	for _, pattern := range []string{"/usr/lib/postgresql/*/bin/", "/usr/sbin/"} {
		if matches, _ := filepath.Glob(pattern + name); path == "" && len(matches) > 0 {
			path = matches[len(matches)-1]
		}
	}
	testtool.Require(t, cmp.Or(path, name))
	return path
}

// startDatabaseServer disables fsync, which a crash of the server's process does not need.
func startDatabaseServer(t testing.TB, dialect database.Dialect) *databaseServer {
	t.Helper()
	directory, err := os.MkdirTemp("", "weir-database-") //nolint:usetesting // Another user cannot enter t.TempDir.
	requireNoDatabaseError(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(directory) })
	s := &databaseServer{Dialect: dialect, address: e2e.FindFreeAddress(t)}
	host, port, _ := net.SplitHostPort(s.address)
	dataDirectory, setupFile := filepath.Join(directory, "data"), filepath.Join(directory, "setup")
	requireNoDatabaseError(t, os.WriteFile(setupFile, []byte(dialect.Choose(databasePassword,
		"CREATE USER IF NOT EXISTS weir@'127.0.0.1' IDENTIFIED BY '"+databasePassword+"';\nGRANT ALL ON *.* TO weir@'127.0.0.1';\n")), 0o644))

	var launcher, initialize, serve []string
	if os.Getuid() == 0 { // The servers refuse to run as root.
		const nobodyID = 65534
		requireNoDatabaseError(t, os.Chown(directory, nobodyID, nobodyID))
		launcher = []string{findServerProgram(t, "setpriv"), fmt.Sprint("--reuid=", nobodyID), fmt.Sprint("--regid=", nobodyID), "--clear-groups", "--pdeathsig=KILL"}
	}
	if dialect == database.PostgreSQL {
		initialize = []string{findServerProgram(t, "initdb"), "-D", dataDirectory, "--username=weir", "--pwfile=" + setupFile, "--auth=scram-sha-256",
			"--encoding=UTF8", "--locale=C", "--no-sync"}
		serve = []string{findServerProgram(t, "postgres"), "-D", dataDirectory, "-h", host, "-p", port, "-k", "", "-F", "-N", "200", "--TimeZone=UTC"}
	} else {
		options := []string{"--no-defaults", "--datadir=" + dataDirectory, "--tmpdir=" + directory, "--innodb-log-file-size=16M", "--skip-name-resolve", "--debug-no-sync"}
		initialize = slices.Concat([]string{findServerProgram(t, "mariadb-install-db")}, options, []string{"--skip-test-db"})
		serve = slices.Concat([]string{findServerProgram(t, "mariadbd")}, options, []string{"--bind-address=" + host, "--port=" + port, "--socket=" + filepath.Join(directory, "socket"),
			"--init-file=" + setupFile, "--innodb-flush-log-at-trx-commit=2", "--character-set-server=utf8mb4", "--max-connections=200"})
	}
	initialize, serve = slices.Concat(launcher, initialize), slices.Concat(launcher, serve)
	command := exec.CommandContext(t.Context(), initialize[0], initialize[1:]...)
	command.Dir = directory
	if output, err := command.CombinedOutput(); err != nil {
		t.Fatalf("%v: %v\n%s", initialize, err, output)
	}
	s.spec = proc.Spec{Name: dialect.Choose("postgres", "mariadbd"), Path: serve[0], Args: serve[1:]}
	s.start(t)
	return s
}

func (s *databaseServer) start(t testing.TB) {
	t.Helper()
	s.process = e2e.StartSpec(t, s.spec)
	t.Cleanup(s.crash)
	db, err := database.Open("url", s.formatURL(s.address, s.Choose("postgres", "")), "")
	requireNoDatabaseError(t, err)
	e2e.WaitUntil(t, "the database to accept connections", func() bool {
		if s.process.HasExited() {
			t.Fatalf("%s exited", s.spec.Name)
		}
		conn, err := db.Connect(t.Context())
		if err == nil {
			conn.Close()
		}
		return err == nil
	})
}

// crash ends the server without a checkpoint. SIGQUIT also ends PostgreSQL's child processes.
func (s *databaseServer) crash() {
	if s.Dialect == database.PostgreSQL {
		s.process.Signal(syscall.SIGQUIT)
	} else {
		s.process.Signal(syscall.SIGKILL)
	}
	<-s.process.Done()
}

func (s *databaseServer) formatURL(address, name string) string {
	return s.Choose("postgres", "mysql") + "://weir:" + databasePassword + "@" + address + "/" + name
}

// A testDatabase is one test's database on a server. Its methods fail the test on an error.
type testDatabase struct {
	*databaseServer
	t         testing.TB
	name, url string
	conn      *database.Conn
}

func (s *databaseServer) createDatabase(t testing.TB) *testDatabase {
	t.Helper()
	d := &testDatabase{databaseServer: s, t: t, name: fmt.Sprint("test", s.databaseCount.Add(1)), url: s.formatURL(s.address, s.Choose("postgres", ""))}
	d.exec("CREATE DATABASE " + d.name)
	d.conn.Close()
	d.url = s.formatURL(s.address, d.name)
	return d
}

func (d *testDatabase) tryConnect(ctx context.Context) (*database.Conn, error) {
	db, err := database.Open("url", d.url, "")
	if err != nil {
		return nil, err
	}
	return db.Connect(ctx)
}

// openSession returns the same database on a connection of its own.
func (d *testDatabase) openSession() *testDatabase {
	return &testDatabase{databaseServer: d.databaseServer, t: d.t, name: d.name, url: d.url}
}

func (d *testDatabase) query(sql string) []string {
	d.t.Helper()
	if d.conn == nil || d.conn.IsClosed() {
		var err error
		d.conn, err = d.tryConnect(d.t.Context())
		requireNoDatabaseError(d.t, err)
		d.t.Cleanup(d.conn.Close)
	}
	column, err := d.conn.QueryStrings(e2e.NewContext(d.t), sql)
	requireNoDatabaseError(d.t, err)
	return column
}

func (d *testDatabase) exec(sqls ...string) {
	d.t.Helper()
	for _, sql := range sqls {
		d.query(sql)
	}
}

// countRows counts the rows of from, which may have a WHERE clause.
func (d *testDatabase) countRows(from string) int {
	d.t.Helper()
	count, err := strconv.Atoi(d.query("SELECT COUNT(*) FROM " + from)[0])
	requireNoDatabaseError(d.t, err)
	return count
}

func (d *testDatabase) expectRowCount(from string, expected int) {
	d.t.Helper()
	if actual := d.countRows(from); actual != expected {
		d.t.Errorf("%s has %d rows; expected %d", from, actual, expected)
	}
}

// formatOtherSessions returns a FROM clause for the database's other connections.
func (d *testDatabase) formatOtherSessions() string {
	return d.Choose("pg_stat_activity WHERE datname = current_database() AND backend_type = 'client backend' AND pid <> pg_backend_pid()",
		"information_schema.processlist WHERE db = DATABASE() AND id <> CONNECTION_ID()")
}

// createEffects creates the table effects, and returns a statement that inserts its parameter
// after delaySeconds, and returns the new row's id.
func (d *testDatabase) createEffects(delaySeconds float64) string {
	d.exec("CREATE TABLE effects (id SERIAL PRIMARY KEY, name VARCHAR(100))", fmt.Sprintf(d.Choose(
		`CREATE PROCEDURE add_effect(n text, INOUT id int) LANGUAGE plpgsql AS $$ BEGIN
			INSERT INTO effects (name) VALUES (n) RETURNING effects.id INTO id; PERFORM pg_sleep(%v); END $$`,
		`CREATE PROCEDURE add_effect(n TEXT, OUT new_id INT) BEGIN
			INSERT INTO effects (name) VALUES (n); SET new_id = LAST_INSERT_ID(); DO SLEEP(%v); END`), delaySeconds))
	return d.Choose("CALL add_effect($1, NULL)", "CALL add_effect(?, @id)")
}

func requireNoDatabaseError(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// runDatabaseTests runs each test in parallel, on its own database of server.
func runDatabaseTests(t *testing.T, server *databaseServer, tests map[string]func(*testing.T, *testDatabase)) {
	for name, test := range tests {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, server.createDatabase(t))
		})
	}
}
