# http.yaml for a service that fails: a call has a timeout, is retried after a short
# backoff, because the wait holds a slot, and then goes to a dead-letter topic.
http:
  enabled: false
logger:
  level: FATAL # Each failed call would otherwise be logged.

input:
  batched:
    child:
      kafka_franz:
        seed_brokers: ["${BROKER}"]
        topics: ["${SOURCE}"]
        consumer_group: ${GROUP}
        commit_period: 1s
        checkpoint_limit: 8192
        batching:
          count: 1024
          period: 2ms
    policy:
      count: 4096
      period: ${PERIOD}
  processors:
    - mapping: 'root = {"key": @kafka_key, "value": content().string()}'
    - archive: {format: json_array}
    - for_each: # Joins the groups into one batch again.
        - unarchive: {format: json_array}
        - group_by_value: {value: '${! json("key") }'}
        - archive: {format: json_array}
    - archive: {format: json_array}
    - mapping: root = this.sort_by(records -> 0 - records.length())
    - unarchive: {format: json_array}

pipeline:
  threads: 1
  processors:
    - parallel:
        cap: ${SLOTS}
        processors:
          - unarchive: {format: json_array}
          - for_each:
              - mapping: |
                  meta kafka_key = this.key
                  root = this.value
              - retry:
                  max_retries: 2 # It counts the first call too.
                  backoff: {initial_interval: 1ms, max_interval: 10ms, max_elapsed_time: 0s}
                  processors:
                    - http:
                        url: ${SERVICE}
                        timeout: ${TIMEOUT}
                        retries: 0

output:
  kafka_franz:
    seed_brokers: ["${BROKER}"]
    topic: ${! if errored() { env("DEAD_LETTERS") } else { env("SINK") } }
    key: ${! @kafka_key }
    compression: snappy
    max_in_flight: 1
