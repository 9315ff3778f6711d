# Copies in key order: one thread, and one batch in flight.
http:
  enabled: false
logger:
  level: WARN

input:
  kafka_franz:
    seed_brokers: ["${BROKER}"]
    topics: ["${SOURCE}"]
    consumer_group: ${GROUP}
    commit_period: 1s
    checkpoint_limit: 100000
    batching:
      count: 4000
      period: ${PERIOD}

pipeline:
  threads: 1

output:
  kafka_franz:
    seed_brokers: ["${BROKER}"]
    topic: ${SINK}
    key: ${! @kafka_key }
    compression: snappy
    max_in_flight: 1
    max_buffered_records: 100000
    # Joins the partitions' batches, so that they share one wait for the broker.
    batching:
      count: 16000
      period: ${PERIOD}
