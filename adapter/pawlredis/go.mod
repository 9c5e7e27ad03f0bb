module github.com/pawl/pawl/adapter/pawlredis

go 1.26.0

replace github.com/pawl/pawl => ../..

require (
	github.com/redis/go-redis/v9 v9.24.0
	github.com/pawl/pawl v0.0.0-20270104145215-685ad055f0ad
)

require (
	github.com/cespare/xxhash/v2 v2.3.0 // indirect
	github.com/klauspost/cpuid/v2 v2.4.2 // indirect
	go.uber.org/atomic v1.12.0 // indirect
	golang.org/x/sys v0.50.0 // indirect
)
