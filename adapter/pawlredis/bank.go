package pawlredis

import (
	"context"
	"fmt"
	"hash/maphash"
	"math"
	"math/rand/v2"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/pawl/pawl/adapter/pawlredis/internal/batcher"
)

const (
	// maxWallets caps the keys that a node prepays for. Any others are decided one request at a time.
	maxWallets = 1 << 16
	// The nodes hold one token in prepaidShare at most, as verbs.lua has it.
	prepaidShare = 10
	sweepGap     = blockLife / 4
	eraCount     = 1024
)

// bank keeps the wallets of a prepaid limiter. It buys their blocks, and hands back what they do not spend in time.
type bank struct {
	limiter *Limiter
	// wallets maps the walletName of a key to its *wallet.
	wallets sync.Map
	// count is the number of wallets. It grows only under mu.
	count atomic.Int64
	// An era ends when this node has altered one of the keys that share it. Blocks that were asked for in it are then not spent.
	eras [eraCount]atomic.Uint32

	// retiring keeps Close from passing over a wallet that the sweeper is looking at.
	retiring sync.Mutex

	mu sync.Mutex
	// sweeping is set while the sweeper runs, which is whenever there are wallets.
	sweeping bool
	// closed is closed under mu, after which nothing is bought.
	closed chan struct{}
}

func newBank(l *Limiter) *bank { return &bank{limiter: l, closed: make(chan struct{})} }

// walletName bounds a key. The name of a long one is still too long to be a short one's.
func walletName(key string) string {
	if len(key) > maxPlainText {
		return keyPart(key) + key[:maxPlainText]
	}
	return key
}

// wallet returns the key's wallet, or nil if no block could pay for the question, or there is no room for another.
func (b *bank) wallet(key string, q question) *wallet {
	if q.cost < 0 || len(q.policy.rules) == 0 || q.cost > q.policy.limit/prepaidShare {
		return nil
	}
	name := walletName(key)
	if w, ok := b.wallets.Load(name); ok {
		return w.(*wallet)
	}
	redisKey := b.limiter.redisKey(key)
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.count.Load() >= maxWallets || b.isClosed() {
		return nil
	}
	w, known := b.wallets.LoadOrStore(strings.Clone(name), &wallet{key: redisKey, era: b.era(redisKey), since: b.limiter.now()})
	if !known {
		b.count.Add(1)
	}
	if !b.sweeping {
		b.sweeping = true
		go b.sweep()
	}
	return w.(*wallet)
}

func (b *bank) isClosed() bool {
	select {
	case <-b.closed:
		return true
	default:
		return false
	}
}

// take answers a question that the wallet could not pay for. One caller buys the next block along with its own tokens,
// and the others, rather than wait for that, ask for their own.
func (b *bank) take(ctx context.Context, w *wallet, q question) (v verdict, err error) {
	if p := b.beginPurchase(ctx, w, q); p == nil {
		v, err = b.limiter.take(ctx, q)
	} else {
		v, err = b.await(ctx, p, q)
	}
	if v.Allowed {
		w.demand.Add(q.cost)
	} else if paid, from := w.spend(q, b.limiter.now()); from != nil { // The tokens that were missing may have come here.
		return verdict{Decision: paid, block: from}, nil
	}
	return v, err
}

// purchase outlives its caller's context: a block that arrives late has still been paid for.
type purchase struct {
	done    chan struct{}
	verdict verdict
	err     error
	// halfOver is set by the first of two events: the answer has come, or the caller has left without its own tokens.
	halfOver atomic.Bool
}

func (b *bank) await(ctx context.Context, p *purchase, q question) (verdict, error) {
	l := b.limiter
	since := l.user.Now()
	select {
	case <-p.done:
		return p.verdict, p.err
	case <-ctx.Done():
	}
	err := keyError(q.key, l.user.Explain(ctx, q.key, since))
	if !l.config.failsOpen() || !isOutage(ctx, err) {
		b.settle(p, q)
	}
	return verdict{}, err
}

// settle gives the caller's own tokens back at the second of the purchase's two events.
func (b *bank) settle(p *purchase, q question) {
	if p.halfOver.Swap(true) && p.verdict.Allowed && p.verdict.Delay == 0 {
		b.limiter.user.GiveBack(b.limiter.target(q.key, q.policy), giveBack(q.cost, p.verdict.answer), nil)
	}
}

// beginPurchase returns nil if one is under way, or there is nothing to buy or hand back.
func (b *bank) beginPurchase(ctx context.Context, w *wallet, q question) *purchase {
	if w.busy.Load() {
		return nil
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.isClosed() || !w.busy.CompareAndSwap(false, true) {
		return nil
	}
	// A block goes back only to its own policy, though others were charged for it too. So a key whose policies take
	// turns keeps the one that it has until the sweeper hands that back, and buys none meanwhile.
	if held := w.block.Load(); held != nil && held.policy != q.policy {
		w.busy.Store(false)
		return nil
	}
	era := w.era.Load()
	o, asked := op{verb: verbTake, n: q.cost, maxWait: q.maxWait, block: 1 + rand.Int64N(maxExact)}, b.limiter.now()
	o.returned, o.unspent = w.surrender()
	o.want = w.want(asked)
	if o.want == 0 && o.returned == 0 {
		w.busy.Store(false)
		return nil
	}
	p := &purchase{done: make(chan struct{})}
	terms := batcher.Terms{Stands: true}
	if o.unspent == 0 { // A call that hands tokens back is not refused, for overload or by a Close.
		terms = b.limiter.config.decisionTerms(ctx, 1)
	}
	b.limiter.user.Hold()
	go func() {
		defer b.limiter.user.Release()
		p.verdict, p.err = b.limiter.run(context.WithoutCancel(ctx), w.key, q.policy, o, terms)
		if p.err == nil && numberAt(p.verdict.answer.Text, boughtAt) > 0 {
			size := numberAt(p.verdict.answer.Text, boughtAt)
			bought := &block{id: o.block, size: size, policy: q.policy, era: era, receipt: p.verdict.Decision, asked: asked}
			bought.takenAt = numberAt(p.verdict.answer.Text, timeAt)
			bought.left.Store(size)
			w.block.Store(bought)
			p.verdict.Decision = bought.decision(size, asked)
		}
		b.settle(p, q)
		w.busy.Store(false)
		close(p.done)
		if p.err != nil && o.unspent > 0 {
			b.limiter.user.Lose(w.key, fmt.Errorf("prepaid permits were not handed back: %w", p.err))
		}
		if b.isClosed() && w.busy.CompareAndSwap(false, true) { // Close has found the wallet busy.
			b.handBack(w)
		}
	}()
	return p
}

func (b *bank) era(redisKey string) *atomic.Uint32 {
	return &b.eras[maphash.String(keySeed, redisKey)%eraCount]
}

func (b *bank) sweep() {
	for more := true; more; {
		select {
		case <-time.After(sweepGap):
		case <-b.closed:
			return
		}
		b.retireIdle(b.limiter.now() - blockLife)
		b.mu.Lock()
		more = b.count.Load() > 0
		b.sweeping = more
		b.mu.Unlock()
	}
}

// retireIdle drops the wallets that have not been to the server since the given time.
func (b *bank) retireIdle(since time.Duration) {
	b.retiring.Lock()
	defer b.retiring.Unlock()
	for name, value := range b.wallets.Range {
		w := value.(*wallet)
		if !w.busy.CompareAndSwap(false, true) {
			continue
		}
		if w.since > since {
			w.busy.Store(false)
			continue
		}
		// The wallet stays busy, so whoever still has it buys no more.
		b.wallets.Delete(name)
		b.count.Add(-1)
		b.handBack(w)
	}
}

// handBack is for a wallet that the caller has made busy.
func (b *bank) handBack(w *wallet) {
	l, held := b.limiter, w.block.Load()
	if id, unspent := w.surrender(); unspent > 0 {
		o := op{verb: verbPeek, returned: id, unspent: unspent}
		l.user.GiveBack(l.target(w.key, held.policy), o.pack(), func() { l.refusals.forget(w.key) })
	}
}

func (b *bank) close() {
	b.mu.Lock()
	close(b.closed)
	b.mu.Unlock()
	b.retireIdle(math.MaxInt64)
}
