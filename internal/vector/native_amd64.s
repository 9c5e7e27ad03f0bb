//go:build !purego && !race

#include "textflag.h"

// BUSY4 puts the bits of four words at the bottom of AX, after those it has.
// A word is busy if it is negative, or if limit minus it is.
#define BUSY4(offset) \
	VMOVDQU   offset(SI), Y1 \
	VPSUBQ    Y1, Y0, Y2     \
	VPOR      Y1, Y2, Y2     \
	VMOVMSKPD Y2, BX         \
	SHLL      $4, AX         \
	ORL       BX, AX

// func idleAVX2(words []uint64, limit uint64, bitmap []uint64)
TEXT ·idleAVX2(SB), NOSPLIT, $0-56
	MOVQ         words_base+0(FP), SI
	VPBROADCASTQ limit+24(FP), Y0
	MOVQ         bitmap_base+32(FP), DI
	MOVQ         bitmap_len+40(FP), CX
	SHLQ         $2, CX
	JZ           done

sixteen:
	XORL AX, AX
	BUSY4(96)
	BUSY4(64)
	BUSY4(32)
	BUSY4(0)
	NOTL AX
	MOVW AX, (DI)
	ADDQ $128, SI
	ADDQ $2, DI
	DECQ CX
	JNZ  sixteen

done:
	VZEROUPPER
	RET

// func idleAVX512(words []uint64, limit uint64, bitmap []uint64)
TEXT ·idleAVX512(SB), NOSPLIT, $0-56
	MOVQ         words_base+0(FP), SI
	VPBROADCASTQ limit+24(FP), Z0
	MOVQ         bitmap_base+32(FP), DI
	MOVQ         bitmap_len+40(FP), CX
	SHLQ         $2, CX
	JZ           done

sixteen:
	VPCMPUQ  $5, (SI), Z0, K1   // limit >= word
	VPCMPUQ  $5, 64(SI), Z0, K2
	KUNPCKBW K1, K2, K1
	KMOVW    K1, (DI)
	ADDQ     $128, SI
	ADDQ     $2, DI
	DECQ     CX
	JNZ      sixteen

done:
	VZEROUPPER
	RET

// func Prefetch(first unsafe.Pointer, words int)
TEXT ·Prefetch(SB), NOSPLIT, $0-16
	MOVQ first+0(FP), SI
	MOVQ words+8(FP), CX
	LEAQ -8(SI)(CX*8), DI

next:
	PREFETCHT0 (SI)
	ADDQ       $64, SI
	SUBQ       $8, CX
	JG         next
	PREFETCHT0 (DI)
	RET
