//go:build !purego && !race

#include "textflag.h"

// On amd64, no store is seen before the loads and stores that precede it.

// func Release(w *atomic.Word, s atomic.State)
TEXT ·Release(SB), NOSPLIT, $0-16
	MOVQ w+0(FP), AX
	MOVQ s+8(FP), BX
	MOVQ BX, (AX)
	RET
