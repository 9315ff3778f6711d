# Calls a service in key order. Bento has no such setting, so this gathers a batch
# from all partitions, makes one message of each key's records, and runs those side
# by side, longest first. One thread keeps the batches themselves in order.
http:
  enabled: false
logger:
  level: WARN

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
                  backoff: {initial_interval: 100ms, max_interval: 1s, max_elapsed_time: 0s}
                  processors:
                    - http:
                        url: ${SERVICE}
                        retries: 0

output:
  kafka_franz:
    seed_brokers: ["${BROKER}"]
    topic: ${SINK}
    key: ${! @kafka_key }
    compression: snappy
    max_in_flight: 1
