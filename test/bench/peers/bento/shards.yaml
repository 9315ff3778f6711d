# Calls a fast service in key order. Each of 16 shards of the keys makes its calls
# sequentially. That costs less CPU than http.yaml, but a slow call delays its whole shard.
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
    checkpoint_limit: 8192
    batching:
      count: 1024
      period: ${PERIOD}

pipeline:
  threads: 1
  processors:
    - mutation: meta shard = @kafka_key.number() % 16

output:
  switch:
    cases:
      - {check: '@shard == 0', output: {resource: sink, processors: [http: {url: "${SERVICE}"}]}}
      - {check: '@shard == 1', output: {resource: sink, processors: [http: {url: "${SERVICE}"}]}}
      - {check: '@shard == 2', output: {resource: sink, processors: [http: {url: "${SERVICE}"}]}}
      - {check: '@shard == 3', output: {resource: sink, processors: [http: {url: "${SERVICE}"}]}}
      - {check: '@shard == 4', output: {resource: sink, processors: [http: {url: "${SERVICE}"}]}}
      - {check: '@shard == 5', output: {resource: sink, processors: [http: {url: "${SERVICE}"}]}}
      - {check: '@shard == 6', output: {resource: sink, processors: [http: {url: "${SERVICE}"}]}}
      - {check: '@shard == 7', output: {resource: sink, processors: [http: {url: "${SERVICE}"}]}}
      - {check: '@shard == 8', output: {resource: sink, processors: [http: {url: "${SERVICE}"}]}}
      - {check: '@shard == 9', output: {resource: sink, processors: [http: {url: "${SERVICE}"}]}}
      - {check: '@shard == 10', output: {resource: sink, processors: [http: {url: "${SERVICE}"}]}}
      - {check: '@shard == 11', output: {resource: sink, processors: [http: {url: "${SERVICE}"}]}}
      - {check: '@shard == 12', output: {resource: sink, processors: [http: {url: "${SERVICE}"}]}}
      - {check: '@shard == 13', output: {resource: sink, processors: [http: {url: "${SERVICE}"}]}}
      - {check: '@shard == 14', output: {resource: sink, processors: [http: {url: "${SERVICE}"}]}}
      - {check: '@shard == 15', output: {resource: sink, processors: [http: {url: "${SERVICE}"}]}}

output_resources:
  - label: sink
    kafka_franz:
      seed_brokers: ["${BROKER}"]
      topic: ${SINK}
      key: ${! @kafka_key }
      compression: snappy
      max_in_flight: 1
      batching:
        count: 1024
        period: ${PERIOD}
