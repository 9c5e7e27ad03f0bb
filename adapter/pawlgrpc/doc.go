// Package pawlgrpc has interceptors that limit the calls that a gRPC server takes, and pace those that a client makes.
//
//	limits, err := pawlgrpc.NewServer(gate)
//	if err != nil {
//		return err
//	}
//	server := grpc.NewServer(grpc.ChainUnaryInterceptor(limits.Unary), grpc.ChainStreamInterceptor(limits.Stream))
//
// Both sides take a [pawl.Gate], so local, keyed, quota and Redis limiters all fit.
package pawlgrpc
