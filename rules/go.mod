module github.com/pawl/pawl/rules

go 1.26.0

replace github.com/pawl/pawl => ..

require github.com/pawl/pawl v0.0.0-20270104145215-685ad055f0ad

require (
	github.com/klauspost/cpuid/v2 v2.4.2 // indirect
	go.yaml.in/yaml/v4 v4.0.0
	golang.org/x/sys v0.50.0 // indirect
)
