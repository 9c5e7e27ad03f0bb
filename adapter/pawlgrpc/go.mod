module github.com/pawl/pawl/adapter/pawlgrpc

go 1.26.0

replace github.com/pawl/pawl => ../..

require (
	github.com/pawl/pawl v0.0.0-20270104145215-685ad055f0ad
	google.golang.org/genproto/googleapis/rpc v0.0.0-20260817212433-ac3dfec99bb1
	google.golang.org/grpc v1.85.0
	google.golang.org/protobuf v1.36.12
)

require (
	github.com/klauspost/cpuid/v2 v2.4.2 // indirect
	golang.org/x/net v0.60.0 // indirect
	golang.org/x/sys v0.50.0 // indirect
	golang.org/x/text v0.42.0 // indirect
)
