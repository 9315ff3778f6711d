version: "2"

linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - depguard
    - durationcheck
    - errorlint
    - intrange
    - misspell
    - modernize
    - nilnesserr
    - nolintlint
    - unconvert
    - usestdlibvars
    - wastedassign
  settings:
    depguard:
      rules:
        state-machines:
          list-mode: lax
          files:
            - "**/internal/stage/scheduler/*.go"
            - "**/internal/stage/offsetmap/*.go"
            - "**/internal/stage/groupstate/*.go"
            - "**/internal/stage/schedule/*.go"
            - "**/internal/worker/flowcontrol/*.go"
            - "**/internal/worker/jobqueue/*.go"
            - "!$test"
          deny:
            - { pkg: github.com/twmb/franz-go, desc: a state machine does no Kafka I/O }
            - { pkg: github.com/weirbridge/weir/internal/kafka, desc: a state machine does no Kafka I/O }
            - { pkg: github.com/rsocket, desc: a state machine does no network I/O }
            - { pkg: github.com/weirbridge/weir/internal/transport, desc: a state machine does no network I/O }
            - { pkg: github.com/weirbridge/weir/internal/cli, desc: a state machine has no command line }
            - { pkg: github.com/weirbridge/weir/internal/status, desc: "status imports the state machines, not the reverse" }
        stage:
          list-mode: lax
          files: ["**/internal/stage/**", "!$test"]
          deny:
            - { pkg: github.com/weirbridge/weir/internal/worker, desc: the stage and the worker share only internal/record and internal/wire }
        worker:
          list-mode: lax
          files: ["**/internal/worker/**", "!$test"]
          deny:
            - { pkg: github.com/weirbridge/weir/internal/stage, desc: the stage and the worker share only internal/record and internal/wire }
        libraries:
          list-mode: lax
          files:
            - "**/pkg/**"
            - "**/internal/stage/**"
            - "**/internal/worker/**"
            - "**/internal/kafka/**"
            - "!**/pkg/mskiam/**"
            - "!$test"
          deny:
            - { pkg: github.com/alecthomas/kong, desc: only commands parse flags }
            - { pkg: github.com/weirbridge/weir/internal/cli$, desc: only commands parse flags }
            - { pkg: github.com/aws, desc: the AWS SDK belongs to pkg/mskiam }
            - { pkg: github.com/weirbridge/weir/internal/testutil, desc: it is for tests only }
    nolintlint:
      require-explanation: true
      require-specific: true
  exclusions:
    presets:
      - comments
      - common-false-positives
      - legacy
      - std-error-handling

formatters:
  enable:
    - gofmt

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
