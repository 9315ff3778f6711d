// Package outbox relays the rows of a transactional outbox table to a topic.
//
// A session takes the table's advisory lock, then fences the previous relay's Kafka producer, and
// only then reads rows, on the connection that holds the lock. A relay that has lost its lock can
// therefore neither read a row nor commit one that it read before its successor started.
package outbox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"go.uber.org/zap"
	"golang.org/x/time/rate"

	"github.com/weirbridge/weir/internal/adapter/database"
	"github.com/weirbridge/weir/internal/cli/usage"
	"github.com/weirbridge/weir/internal/kafka"
	"github.com/weirbridge/weir/sourceproducer/internal/producer"
)

const (
	maxBatchRows = 500
	// pollInterval is the time between reads of an empty table.
	pollInterval = 50 * time.Millisecond
	// retryInterval is the time between attempts to connect, or to take the lock.
	retryInterval = 500 * time.Millisecond
	// keepAliveInterval is the time between pings while the relay waits for Kafka.
	keepAliveInterval = 2 * time.Second
	// queryTimeout ends a session whose server does not respond.
	queryTimeout = time.Minute
	// writerWarningDelay is how long the relay waits for an open transaction before it logs a warning.
	writerWarningDelay = 5 * time.Second
	// shutdownTimeout is how long the current batch may take after cancellation.
	shutdownTimeout = 3 * time.Second
)

// Config selects the table. Its fields are the --outbox flags of the same names.
type Config struct {
	URL, PasswordFile, Table, MarkColumn, TransactionalID string
	MaxWait                                               time.Duration
}

// A Relay relays one table.
type Relay struct {
	config   Config
	database *database.Database
	template table // template has no connection.

	output     producer.Config
	totals     producer.Totals
	batchLimit int
}

// New validates config, and performs no network I/O.
func New(config Config) (*Relay, error) {
	db, err := database.Open("--outbox", config.URL, config.PasswordFile)
	if err != nil {
		return nil, err
	}
	name, err := db.Dialect.QuoteName(config.Table)
	if err != nil {
		return nil, usage.Errorf("--outbox-table: %v", err)
	}
	template := table{name: name, unsentCondition: "1 = 1", finishSQL: "DELETE FROM " + name + " WHERE "}
	if config.MarkColumn != "" {
		column, err := db.Dialect.QuoteName(config.MarkColumn)
		if err != nil {
			return nil, usage.Errorf("--outbox-mark: %v", err)
		}
		template.unsentCondition, template.finishSQL = column+" IS NULL", "UPDATE "+name+" SET "+column+" = CURRENT_TIMESTAMP WHERE "
	}
	return &Relay{config: config, database: db, template: template, batchLimit: maxBatchRows}, nil
}

// A kafkaError is an error after which a new session may succeed.
type kafkaError struct{ error }

func (e kafkaError) Unwrap() error { return e.error }

// Run relays rows until ctx is canceled, or until an error that needs an operator. It outlasts
// outages of the database and of Kafka.
func (r *Relay) Run(ctx context.Context, output producer.Config) (producer.Totals, error) {
	r.output = output
	start, lastMessage := time.Now(), ""
	for {
		recordCount := r.totals.RecordCount
		err := r.runSession(ctx)
		r.totals.Elapsed = time.Since(start)
		switch {
		case ctx.Err() != nil:
			return r.totals, nil
		case !isTransient(err):
			return r.totals, output.Cluster.ExplainError(err)
		case errors.Is(err, producer.ErrRefused):
			continue
		case err.Error() != lastMessage || r.totals.RecordCount > recordCount:
			lastMessage = err.Error()
			output.Log.Warn("the outbox relay was interrupted; retrying", zap.Error(output.Cluster.ExplainError(err)))
		}
		kafka.Sleep(ctx, retryInterval)
	}
}

func isTransient(err error) bool {
	if cause, ok := errors.AsType[*database.Error](err); ok {
		return cause.IsInterrupted || cause.Class == database.Unavailable
	}
	for _, code := range []error{kerr.TransactionalIDAuthorizationFailed, kerr.TopicAuthorizationFailed, kerr.GroupAuthorizationFailed} {
		if errors.Is(err, code) {
			return false
		}
	}
	return errors.As(err, new(kafkaError))
}

// A session is one database connection and, once that holds the lock, one Kafka producer.
type session struct {
	*Relay
	table      table
	transactor *producer.Transactor
	// lastFinishedID is the last id of the previous batch, if hasFinishedID.
	lastFinishedID int64
	hasFinishedID  bool
}

func (r *Relay) runSession(ctx context.Context) error {
	topic, err := producer.WaitForTopic(ctx, r.output)
	if err != nil {
		return err
	}
	s := session{Relay: r, table: r.template}
	if s.table.conn, err = r.database.Connect(ctx); err != nil {
		return err
	}
	defer s.table.conn.Close()
	s.table.conn.Timeout = queryTimeout
	if err := s.table.initialize(ctx); err != nil {
		return fmt.Errorf("--outbox-table: %w", err)
	}
	if err := s.waitForLock(ctx); err != nil {
		return err
	}
	transactionalID := cmp.Or(r.config.TransactionalID, "weir-outbox-"+topic.Name+"-"+s.table.identity)
	err = s.callKafka(ctx, func(ctx context.Context) (err error) {
		s.transactor, err = producer.NewTransactor(ctx, r.output, topic, transactionalID)
		return err
	})
	if s.transactor != nil {
		defer s.transactor.Close()
	}
	if err == nil {
		r.output.Log.Info("relaying", zap.String("table", s.table.identity), zap.String("topic", topic.Name), zap.String("transactional_id", transactionalID))
	}
	for err == nil && ctx.Err() == nil {
		err = s.relayCommittedRows(ctx)
	}
	return err
}

func (s *session) waitForLock(ctx context.Context) error {
	for attempt := 0; ; attempt++ {
		if isLocked, err := s.table.tryLock(ctx); isLocked || err != nil {
			return err
		}
		if attempt == 0 {
			s.output.Log.Info("standing by: another relay holds the table's lock", zap.String("table", s.table.identity))
		}
		kafka.Sleep(ctx, retryInterval)
	}
}

// callKafka runs call while it keeps the database session alive, and cancels it if the session ends.
func (s *session) callKafka(ctx context.Context, call func(context.Context) error) error {
	callCtx, cancel := context.WithCancel(ctx)
	defer cancel()
	done := make(chan error, 1)
	go func() { done <- call(callCtx) }()
	for {
		select {
		case err := <-done:
			if err != nil {
				return kafkaError{err}
			}
			return nil
		case <-time.After(keepAliveInterval):
			if err := s.table.conn.Exec(ctx, "SELECT 1"); err != nil {
				cancel()
				<-done //nolint:errcheck // The session's error is the cause.
				return err
			}
		}
	}
}

// relayCommittedRows relays the rows up to the highest id that is committed now.
func (s *session) relayCommittedRows(ctx context.Context) error {
	maxID, isFound, err := s.table.readMaxID(ctx)
	if err != nil || !isFound {
		kafka.Sleep(ctx, pollInterval)
		return err
	}
	if err := s.waitForOpenWriters(ctx, maxID); err != nil {
		return err
	}
	for {
		rows, err := s.table.readRows(ctx, maxID, s.batchLimit)
		if err != nil || len(rows) == 0 {
			return err
		}
		if err := s.relayBatch(ctx, rows); err != nil {
			return err
		}
	}
}

// waitForOpenWriters returns when no id below maxID can still be committed, or after Config.MaxWait.
func (s *session) waitForOpenWriters(ctx context.Context, maxID int64) (err error) {
	if s.database.Dialect == database.MySQL {
		kafka.Sleep(ctx, pollInterval) // A dirty read misses a row between the allocation of its id and its insertion.
	}
	var writers []string
	start, logLimiter := time.Now(), rate.Sometimes{Interval: time.Minute}
	for {
		if writers, err = s.table.listOpenWriters(ctx, maxID, writers); err != nil || len(writers) == 0 {
			return err
		}
		elapsed := time.Since(start)
		if s.config.MaxWait > 0 && elapsed >= s.config.MaxWait {
			return nil
		}
		if elapsed > writerWarningDelay {
			logLimiter.Do(func() {
				s.output.Log.Warn("paused to keep id order: a transaction that wrote to the outbox is still open; end it, or set --outbox-max-wait",
					zap.Strings("transactions", writers))
			})
		}
		kafka.Sleep(ctx, min(max(elapsed/4, 2*time.Millisecond), retryInterval))
	}
}

// relayBatch relays a prefix of rows. It returns an error if it can relay none.
func (s *session) relayBatch(ctx context.Context, rows []row) error {
	var records []*kgo.Record
	for _, row := range rows {
		if row.err == nil {
			row.err = s.transactor.Check(row.record)
		}
		if s.hasFinishedID && row.id == s.lastFinishedID {
			row.err = errors.New("a row with that id was just relayed, so either ids are reused, or a trigger or policy kept the row")
		}
		if row.err != nil && len(records) == 0 {
			return s.newRowError(row.id, row.err)
		} else if row.err != nil {
			break
		}
		records = append(records, row.record)
	}
	if err := s.callKafka(ctx, func(ctx context.Context) error {
		recordCount, err := s.transactor.WaitForCapacity(ctx, len(records))
		records = records[:recordCount]
		return err
	}); err != nil {
		return err
	}

	// A stop between the commit and finishRows would repeat the batch.
	batchCtx, cancel := context.WithCancel(context.WithoutCancel(ctx))
	defer cancel()
	defer context.AfterFunc(ctx, func() { time.AfterFunc(shutdownTimeout, cancel) })()
	err := s.callKafka(batchCtx, func(ctx context.Context) error { return s.transactor.Write(ctx, records) })
	if errors.Is(err, producer.ErrRefused) {
		// Kafka does not say which record it refused, so the next session bisects the batch.
		if s.batchLimit = len(records) / 2; s.batchLimit == 0 {
			return s.newRowError(rows[0].id, err)
		}
	}
	if err != nil {
		return err
	}
	s.batchLimit, s.lastFinishedID, s.hasFinishedID = min(2*len(records), maxBatchRows), rows[len(records)-1].id, true
	for _, record := range records {
		s.totals.RecordCount++
		s.totals.ByteCount += int64(len(record.Key) + len(record.Value))
	}
	return s.table.finishRows(batchCtx, rows[:len(records)])
}

// newRowError includes cause as text, so that the error is not transient.
func (s *session) newRowError(id int64, cause error) error {
	return fmt.Errorf("cannot relay the row with id %d of table %s: %s. The rows before it are relayed; correct or delete it, and start the relay again",
		id, s.table.identity, cause.Error())
}
