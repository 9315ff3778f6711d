package interop

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/weirbridge/weir/internal/adapter/database"
	"github.com/weirbridge/weir/internal/testutil/e2e"
	"github.com/weirbridge/weir/internal/testutil/testtool"
)

func TestRecipesForDatabases(t *testing.T) {
	testtool.SkipUnlessLong(t)
	t.Parallel()
	runDatabaseTests(t, startDatabaseServer(t, database.PostgreSQL), map[string]func(*testing.T, *testDatabase){
		"StoredProcedure": func(t *testing.T, d *testDatabase) {
			d.exec("CREATE TABLE accounts AS SELECT 'A-1' AS id, 100.10 AS balance",
				`CREATE PROCEDURE post_payment(account text, amount numeric, OUT balance numeric) LANGUAGE sql
					AS 'UPDATE accounts SET balance = balance + amount WHERE id = account RETURNING balance'`)
			r := loadRecipe(t, "Call a stored procedure exactly once", "127.0.0.1:5432/bank", d.address+"/"+d.name)
			r.writeFile("password.txt", databasePassword+"\n")
			r.Kafka.ProduceValues(r.Source, `{"account": "A-1", "amount": 30.50}`)
			r.requireResults(`[{"balance":130.60}]`)
		},
		"Outbox": func(t *testing.T, d *testDatabase) {
			r := loadRecipe(t, "Publish from a transactional outbox", "127.0.0.1:5432/shop", d.address+"/"+d.name)
			r.writeFile("password.txt", databasePassword+"\n")
			schema, err := os.ReadFile(filepath.Join(r.Directory, "schema.sql"))
			requireNoDatabaseError(t, err)
			d.exec(string(schema))
			d.insertOutboxValues("order")
			e2e.Start(t, "sourceproducer", "--config", filepath.Join(r.Directory, "weir.yaml"), "--brokers", r.Kafka.Address(), "--topic", r.Source, "--group", r.Group)
			expectValues(t, r.Kafka.WaitForRecords(r.Source, 1), "order")
		},
	})
}
