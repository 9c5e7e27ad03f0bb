//go:build !purego

#include "textflag.h"

// Without the barrier, the architecture puts no bound on how early the counter is read. So both functions have it.

// func cycles() uint64
TEXT ·cycles(SB), NOSPLIT, $0-8
	ISB  $15
	MRS  CNTVCT_EL0, R0
	MOVD R0, ret+0(FP)
	RET

// func orderedCycles() uint64
TEXT ·orderedCycles(SB), NOSPLIT, $0-8
	JMP ·cycles(SB)
