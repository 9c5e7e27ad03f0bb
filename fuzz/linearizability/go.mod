module github.com/pawl/pawl/fuzz/linearizability

go 1.26.0

replace github.com/pawl/pawl => ../..

require (
	github.com/anishathalye/porcupine v1.3.1
	github.com/pawl/pawl v0.0.0-00010101000000-000000000000
)

require (
	github.com/klauspost/cpuid/v2 v2.4.2 // indirect
	golang.org/x/sys v0.50.0 // indirect
)
