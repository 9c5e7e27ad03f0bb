package layered

import (
	"cmp"
	"math"
	"time"

	"github.com/pawl/pawl"
)

// Every time is a multiple of grain, in which every rate gives a whole number of the parts of a token.
const (
	grain = 125 * time.Millisecond
	parts = 64
)

// event takes a cost from a key, or refunds an earlier take.
type event struct {
	at   time.Duration
	cost int64
	// refund is by how much the cost turned out to be too high.
	refund  int64
	settled bool
	refunds *event
}

// bucket is one rule, with the parts of tokens that it has in use.
type bucket struct {
	rate           pawl.Rate
	limit, used    int64
	smooth, slides bool
}

func newBucket(r pawl.Rule) bucket {
	b := bucket{rate: r.Rate, limit: cmp.Or(r.Param, r.Rate.Count), smooth: r.Kind == pawl.KindGCRA, slides: r.Kind == pawl.KindSlidingWindow}
	if b.slides {
		b.limit = r.Rate.Count
	}
	return b
}

func (b *bucket) gain(from, to time.Duration) int64 {
	if b.smooth {
		return int64((to-from)/grain) * b.rate.Count * parts / int64(b.rate.Per/grain)
	}
	return int64(to/b.rate.Per-from/b.rate.Per) * b.rate.Count * parts
}

// remaining replays a key's history from its start. With hindsight, each take has its true cost. Without, a refund is made when it is
// asked for, and only of the tokens that cannot have been regained. modelled is false if the policy has a sliding window.
func remaining(p pawl.Policy, history []*event, now time.Duration, hindsight bool) (tokens int64, modelled bool) {
	var buckets []bucket
	for _, r := range p.Rules() {
		buckets = append(buckets, newBucket(r))
	}
	var last time.Duration
	for _, e := range append(history[:len(history):len(history)], &event{at: now}) {
		for i := range buckets {
			buckets[i].used = max(buckets[i].used-buckets[i].gain(last, e.at), 0)
		}
		last = e.at
		for i := range buckets {
			b := &buckets[i]
			switch take := e.refunds; {
			case b.slides:
				return 0, false
			case hindsight:
				b.used += (e.cost - e.refund) * parts
			case take != nil:
				b.used = max(b.used-max(min(take.refund*parts, take.cost*parts-b.gain(take.at, e.at)), 0), 0)
			default:
				b.used += e.cost * parts
			}
		}
	}
	tokens = math.MaxInt64
	for _, b := range buckets {
		tokens = min(tokens, max(b.limit*parts-b.used, 0)/parts)
	}
	return tokens, true
}
