module github.com/pawl/pawl/docs/internal/snippets

go 1.26.0

replace (
	github.com/pawl/pawl => ../../..
	github.com/pawl/pawl/adapter/pawlasynq => ../../../adapter/pawlasynq
	github.com/pawl/pawl/adapter/pawlgrpc => ../../../adapter/pawlgrpc
	github.com/pawl/pawl/adapter/pawlprom => ../../../adapter/pawlprom
	github.com/pawl/pawl/adapter/pawlredis => ../../../adapter/pawlredis
	github.com/pawl/pawl/adapter/pawlriver => ../../../adapter/pawlriver
)

require (
	github.com/hibiken/asynq v0.26.0
	github.com/prometheus/client_golang v1.25.0
	github.com/redis/go-redis/v9 v9.24.1
	github.com/riverqueue/river v0.51.2
	github.com/riverqueue/river/rivertype v0.51.2
	github.com/pawl/pawl v0.0.0-20270104145215-685ad055f0ad
	github.com/pawl/pawl/adapter/pawlasynq v0.0.0-00010101000000-000000000000
	github.com/pawl/pawl/adapter/pawlgrpc v0.0.0-00010101000000-000000000000
	github.com/pawl/pawl/adapter/pawlprom v0.0.0-00010101000000-000000000000
	github.com/pawl/pawl/adapter/pawlredis v0.0.0-20270104145215-389ab95f56d8
	github.com/pawl/pawl/adapter/pawlriver v0.0.0-00010101000000-000000000000
	google.golang.org/grpc v1.86.0
)

require (
	github.com/google/uuid v1.6.0 // indirect
	github.com/riverqueue/river/riverdriver v0.51.2 // indirect
	github.com/riverqueue/river/rivershared v0.51.2 // indirect
	github.com/robfig/cron/v3 v3.0.1 // indirect
	github.com/spf13/cast v1.10.0 // indirect
	github.com/tidwall/gjson v1.20.0 // indirect
	github.com/tidwall/match v1.2.0 // indirect
	github.com/tidwall/pretty v1.2.1 // indirect
	github.com/tidwall/sjson v1.2.5 // indirect
	go.yaml.in/yaml/v4 v4.0.0 // indirect
	golang.org/x/sync v0.24.0 // indirect
	golang.org/x/time v0.14.0 // indirect
)

require (
	github.com/beorn7/perks v1.0.1 // indirect
	github.com/cespare/xxhash/v2 v2.3.0 // indirect
	github.com/klauspost/cpuid/v2 v2.4.2 // indirect
	github.com/munnerz/goautoneg v0.0.0-20191010083416-a7dc8b61c822 // indirect
	github.com/prometheus/client_model v0.6.3 // indirect
	github.com/prometheus/common v0.72.0 // indirect
	github.com/prometheus/procfs v0.22.0 // indirect
	github.com/pawl/pawl/rules v0.0.0-20270104145215-389ab95f56d8
	go.uber.org/atomic v1.12.0 // indirect
	golang.org/x/net v0.60.0 // indirect
	golang.org/x/sys v0.50.0 // indirect
	golang.org/x/text v0.43.0 // indirect
	google.golang.org/genproto/googleapis/rpc v0.0.0-20260921155816-b14227669459 // indirect
	google.golang.org/protobuf v1.36.12 // indirect
)

replace github.com/pawl/pawl/rules => ../../../rules
