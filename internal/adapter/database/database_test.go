package database

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/go-sql-driver/mysql"
	"github.com/jackc/pgx/v5/pgconn"
)

func TestInvalidURLErrorsOmitThePassword(t *testing.T) {
	for _, rawURL := range []string{
		"postgres://user:123/secret@host/db", "postgres://user:secret#1@host/db", "mysql://user:1?secret@host/db", "mysql://user:secret%zz@host/db",
		"user:secret@tcp(host)/db", "host=host password=secret", "jdbc:postgresql://host/db?password=secret", "oracle://user:secret@host/db",
		"postgres://user:secret@host/db?sslmode=maybe&sslpassword=secret", "mysql://host/db?password=secret&timeout=soon", "mysql://host/db?password=secret;%",
	} {
		if _, err := Open("--sql", rawURL, ""); err == nil || strings.Contains(err.Error(), "secret") || strings.HasSuffix(err.Error(), ": ") {
			t.Errorf("the error for %s is %v; expected a reason without the password", rawURL, err)
		}
	}
}

func TestPasswordSources(t *testing.T) {
	t.Setenv("PGPASSWORD", "from-postgres-variable")
	t.Setenv("MYSQL_PWD", "from-mysql-variable")
	file := filepath.Join(t.TempDir(), "password")
	if err := os.WriteFile(file, []byte("\ufefffrom file\r\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	for _, test := range []struct{ url, file, expected string }{
		{"postgres://user@host/db", "", "from-postgres-variable"},
		{"mysql://user@host/db", "", "from-mysql-variable"},
		{"postgres://user:a%2Fb@c@host/db", "", "a/b@c"},
		{"mariadb://user@host/db?password=a%26b", "", "a&b"},
		{"mysql://user:old@host/db", file, "from file"},
	} {
		db, err := Open("--sql", test.url, test.file)
		if err != nil {
			t.Fatal(err)
		}
		if password, _ := db.readPassword(); password != test.expected || !strings.HasSuffix(db.Name, "://user@host/db") {
			t.Errorf("%s has the password %q and the name %s; expected %q, and a name without it", test.url, password, db.Name, test.expected)
		}
	}
}

func TestErrorClasses(t *testing.T) {
	newMySQLError := func(number uint16, state string) error {
		return &mysql.MySQLError{Number: number, SQLState: [5]byte([]byte(state)), Message: "secret"}
	}
	for err, expected := range map[error]Class{
		&pgconn.PgError{Code: "23505", Detail: "secret"}: Rejected,
		&pgconn.PgError{Code: "40P01"}:                   Unavailable,
		&pgconn.PgError{Code: "57014"}:                   Failed,
		&pgconn.PgError{Code: "42P01"}:                   Failed,
		newMySQLError(1644, "45000"):                     Rejected,
		newMySQLError(1205, "HY000"):                     Unavailable,
		newMySQLError(1153, "08S01"):                     Failed,
		errors.New("secret"):                             Failed,
	} {
		actual := (&Conn{password: "secret"}).convertError(err)
		if actual.Class != expected || strings.Contains(fmt.Sprintf("%#v", actual), "secret") {
			t.Errorf("%v became %#v; expected class %d and no password", err, actual, expected)
		}
	}
}

func TestQuoteName(t *testing.T) {
	for name, expected := range map[string]string{`App.Inbox`: `"app"."inbox"`, `app."Inbox"`: `"app"."Inbox"`, `t; DROP TABLE t`: "", `"a""b"`: "", ``: ""} {
		if actual, err := PostgreSQL.QuoteName(name); actual != expected || (err == nil) != (expected != "") {
			t.Errorf("QuoteName(%q) returned %q, %v; expected %q", name, actual, err, expected)
		}
	}
}
