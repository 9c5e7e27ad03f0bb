//go:build !purego && !race

#include "textflag.h"

// BUSY2 shifts the bits of two words into the top of each half of V1, above those it has.
// A word is busy if it is negative, or if limit minus it is.
#define BUSY2(words) \
	VSUB words.D2, V0.D2, V2.D2    \
	VORR words.B16, V2.B16, V2.B16 \
	VAND V3.B16, V2.B16, V2.B16    \
	VSRI $2, V1.D2, V2.D2          \
	VMOV V2.B16, V1.B16

// func idleNEON(words []uint64, limit uint64, bitmap []uint64)
TEXT ·idleNEON(SB), NOSPLIT, $0-56
	MOVD words_base+0(FP), R0
	MOVD limit+24(FP), R1
	MOVD bitmap_base+32(FP), R2
	MOVD bitmap_len+40(FP), R3
	CBZ  R3, done
	VDUP R1, V0.D2
	MOVD $(1<<63), R1
	VDUP R1, V3.D2

group:
	MOVD $8, R4

eight:
	VLD1.P 64(R0), [V4.D2, V5.D2, V6.D2, V7.D2]
	BUSY2(V4)
	BUSY2(V5)
	BUSY2(V6)
	BUSY2(V7)
	SUB    $1, R4
	CBNZ   R4, eight

	// The halves have the even and the odd words, each at the odd bits.
	VMOV   V1.D[0], R5
	VMOV   V1.D[1], R6
	ORR    R5>>1, R6, R6
	MVN    R6, R6
	MOVD.P R6, 8(R2)
	SUB    $1, R3
	CBNZ   R3, group

done:
	RET

// func Prefetch(first unsafe.Pointer, words int)
TEXT ·Prefetch(SB), NOSPLIT, $0-16
	MOVD first+0(FP), R0
	MOVD words+8(FP), R1
	ADD  R1<<3, R0, R2
	SUB  $8, R2

next:
	PRFM (R0), PLDL1KEEP
	ADD  $64, R0
	SUBS $8, R1
	BGT  next
	PRFM (R2), PLDL1KEEP
	RET
