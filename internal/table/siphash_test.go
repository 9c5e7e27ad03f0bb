package table

import (
	"encoding/binary"
	"fmt"
	"testing"

	"github.com/pawl/pawl/internal/testkit/check"
)

// The sums are those of OpenSSL 3.0's SIPHASH with c-rounds 1, d-rounds 3 and size 16. The key and each input are the bytes 0, 1, 2...
func TestSumIsSipHash13(t *testing.T) {
	key := sipKey{0x0706050403020100, 0x0f0e0d0c0b0a0908}
	for length, want := range map[int]string{
		0:   "E77EBCB22788A5BEFD62DB6ADD303001",
		1:   "FC6F370460D3EDA85E0573CC2B2FF063",
		7:   "1084B923F2AAE0C3A62F2EC80848AB77",
		8:   "AA12FEE1D5E3DAB4724F16AB35F9C799",
		15:  "C17E5505B2BD526C2921CDEC1E7E0109",
		16:  "D0A8D95715518EEBB513B0F83D9E1793",
		17:  "234126F93FBB668D975112E8FEBDF7EC",
		36:  "37A110F002718EDAD24B3F9EE453F140",
		63:  "4C5800E34EFE426F079F6B0AA75260AD",
		64:  "1253DEF24B4AA5364EC8A759BA6A66C2",
		300: "3165EAD62761C51719819DCF73CD572B",
	} {
		input := make([]byte, length)
		for i := range input {
			input[i] = byte(i)
		}
		first, last := key.sum(input)
		sum := binary.LittleEndian.AppendUint64(binary.LittleEndian.AppendUint64(nil, first), last)
		check.Equal(t, fmt.Sprint("the sum of ", length, " bytes"), fmt.Sprintf("%X", sum), want)
	}
}
