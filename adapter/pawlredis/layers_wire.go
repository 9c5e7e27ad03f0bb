package pawlredis

import (
	"context"
	"encoding/binary"
	"math"
	"strings"
	"time"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/adapter/pawlredis/internal/batcher"
)

// This file is the ops and the answers of layers.lua. An op is its verb, and then a part for each layer.

const (
	// layersTake and layersLook have how far ahead to book, and then each layer's cost and the tokens that it must leave.
	layersTake = iota + 1
	layersLook
	// layersSettle has what appendSettlement writes.
	layersSettle
)

// layer is one key of a request to layers.lua.
type layer struct {
	policy         *compiled
	key            string
	cost, headroom int64
}

func (n *node) layersTarget(layers ...layer) batcher.Target {
	var keys, header strings.Builder
	keys.Grow(len(layers) * (len(layers[0].key) + 16))
	header.Grow(len(layers) * 48)
	for i, l := range layers {
		if i > 0 {
			keys.WriteByte(' ')
		}
		keys.WriteString(l.key)
		policy, length := l.policy.header.at(n.date), [2]byte{}
		binary.LittleEndian.PutUint16(length[:], uint16(len(policy)))
		header.Write(length[:])
		header.WriteString(policy)
	}
	return batcher.Target{Script: n.scripts.layers[len(layers)], Key: keys.String(), Header: header.String()}
}

// layersAnswer is what one call gets.
type layersAnswer struct {
	batcher.Answer
	charged bool
}

func (n *node) askLayers(ctx context.Context, layers []layer, charge bool, maxWait time.Duration, terms batcher.Terms) (layersAnswer, error) {
	verb := layersLook
	if charge {
		verb = layersTake
	}
	op := pack(make([]byte, 0, 16+16*len(layers)), float64(verb), float64(maxWait.Microseconds()))
	for _, l := range layers {
		op = pack(op, amount(l.cost), float64(l.headroom))
	}
	a, err := n.call(ctx, n.layersTarget(layers...), string(op), terms)
	return layersAnswer{a, charge && allAllow(a.Text)}, err
}

func allAllow(answer string) bool {
	for ; answer != ""; answer = answer[layerAnswer:] {
		if numberAt(answer, verdictAt) != verdictAllowed {
			return false
		}
	}
	return true
}

// of returns the answer of one layer. It starts as every answer does, and the rest is its receipt.
func (a *layersAnswer) of(i int) string { return a.Text[i*layerAnswer:][:layerAnswer] }

// decision is as op.decision.
func (a *layersAnswer) decision(i int, l layer) pawl.Decision {
	d := decisionOf(a.of(i), l.policy.limit)
	if a.charged && d.Remaining < math.MaxInt64 {
		d.Remaining += int64(a.Later) * l.cost
	}
	return d
}

// appendSettlement appends the part of an op that changes the cost of a take, which has had the given answer.
// later is the tokens of the calls that shared the answer and came after it.
func appendSettlement(op []byte, answer string, cost, change, later int64) []byte {
	op = pack(op, float64(min(change, 4*maxTokens)), float64(cost), float64(later), float64(numberAt(answer, timeAt)), float64(numberAt(answer, waitAt)))
	return append(op, answer[8*(contestedAt+1):]...)
}

// settleLayer corrects the cost of a layer, which was the i-th of a take.
func (n *node) settleLayer(ctx context.Context, l layer, a *layersAnswer, i int, actual int64) error {
	if len(l.policy.rules) == 0 {
		return nil
	}
	op := appendSettlement(pack(nil, layersSettle), a.of(i), l.cost, actual-l.cost, int64(a.Later)*l.cost)
	_, err := n.call(ctx, n.layersTarget(l), string(op), batcher.Terms{Stands: true})
	return err
}

// undoLayers is the batcher.Undo of layers.lua.
func undoLayers(packed string, a batcher.Answer, calls int) string {
	if numberAt(packed, 0) != layersTake || !allAllow(a.Text) {
		return ""
	}
	op := pack(nil, layersSettle)
	for i := range len(a.Text) / layerAnswer {
		answer, cost := a.Text[i*layerAnswer:][:layerAnswer], min(numberAt(packed, 2+2*i), maxTokens)*int64(calls)
		if numberAt(answer, remainingAt) == math.MaxInt64 {
			cost = 0
		}
		op = appendSettlement(op, answer, cost, -cost, 0)
	}
	return string(op)
}
