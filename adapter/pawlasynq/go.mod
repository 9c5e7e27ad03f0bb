module github.com/pawl/pawl/adapter/pawlasynq

go 1.26.0

replace (
	github.com/pawl/pawl => ../..
	github.com/pawl/pawl/adapter/pawlredis => ../pawlredis
)

require (
	github.com/redis/go-redis/v9 v9.24.0
	github.com/pawl/pawl v0.0.0-20270104145215-685ad055f0ad
	github.com/pawl/pawl/adapter/pawlredis v0.0.0-20270104145215-389ab95f56d8
)

require github.com/hibiken/asynq v0.26.0

require (
	github.com/cespare/xxhash/v2 v2.3.0 // indirect
	github.com/google/uuid v1.6.0 // indirect
	github.com/klauspost/cpuid/v2 v2.4.2 // indirect
	github.com/robfig/cron/v3 v3.0.1 // indirect
	github.com/spf13/cast v1.10.0 // indirect
	go.uber.org/atomic v1.12.0 // indirect
	golang.org/x/sys v0.50.0 // indirect
	golang.org/x/time v0.14.0 // indirect
	google.golang.org/protobuf v1.36.10 // indirect
)
