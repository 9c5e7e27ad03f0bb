module github.com/pawl/pawl/adapter/pawlriver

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

require github.com/riverqueue/river v0.51.2

require (
	github.com/jackc/pgx/v5 v5.11.0
	github.com/riverqueue/river/riverdriver/riverpgxv5 v0.51.2
	github.com/riverqueue/river/rivertype v0.51.2
)

require (
	github.com/cespare/xxhash/v2 v2.3.0 // indirect
	github.com/jackc/pgpassfile v1.0.0 // indirect
	github.com/jackc/pgservicefile v0.0.0-20240606120523-5a60cdf6a761 // indirect
	github.com/jackc/puddle/v2 v2.2.3 // indirect
	github.com/klauspost/cpuid/v2 v2.4.2 // indirect
	github.com/riverqueue/river/riverdriver v0.51.2 // indirect
	github.com/riverqueue/river/rivershared v0.51.2 // indirect
	github.com/tidwall/gjson v1.20.0 // indirect
	github.com/tidwall/match v1.2.0 // indirect
	github.com/tidwall/pretty v1.2.1 // indirect
	github.com/tidwall/sjson v1.2.5 // indirect
	go.uber.org/atomic v1.12.0 // indirect
	golang.org/x/sync v0.24.0 // indirect
	golang.org/x/sys v0.50.0 // indirect
	golang.org/x/text v0.43.0 // indirect
)
