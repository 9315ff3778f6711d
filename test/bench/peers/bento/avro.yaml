# copy.yaml with Avro decoding, the equivalent of orderMapping, and Avro encoding. The
# processors are the input's, so that partitions keep their order.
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
      count: 1000
      period: ${PERIOD}
      processors:
        - schema_registry_decode:
            url: ${REGISTRY}
            avro_raw_json: true
        - mapping: |
            root.STAMP = this.STAMP
            root.ACCOUNT = this.ACCOUNT
            root.TOTAL = this.QUANTITY * this.PRICE
            root.CURRENCY = this.CURRENCY.uppercase()
            root.NOTE = this.NOTE
        - schema_registry_encode:
            url: ${REGISTRY}
            subject: invoices-value
            avro_raw_json: true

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
