module github.com/pawl/pawl/cmd/pawl

go 1.26.0

require (
	github.com/redis/go-redis/v9 v9.24.0
	github.com/pawl/pawl v0.0.0-20270102171220-e585b1913fc6
	github.com/pawl/pawl/adapter/pawlredis v0.0.0-20270102171254-9f271749a198
	github.com/pawl/pawl/rules v0.0.0-20270102171254-9f271749a198
	github.com/tidwall/gjson v1.21.0
	golang.org/x/text v0.44.0
)

require (
	github.com/cespare/xxhash/v2 v2.3.0 // indirect
	github.com/klauspost/cpuid/v2 v2.4.2 // indirect
	github.com/tidwall/match v1.1.1 // indirect
	github.com/tidwall/pretty v1.3.0 // indirect
	go.uber.org/atomic v1.12.0 // indirect
	go.yaml.in/yaml/v4 v4.0.0 // indirect
	golang.org/x/sys v0.50.0 // indirect
)
