package batcher

import "sync"

// request is the identical calls of one batch. They have no places of their own: each caller who is still there takes the next answer.
// So a token that was asked for one who has left goes to another, and what is left over after the last is given back.
type request struct {
	key *keyBatch
	op  string
	// next is the key's next request.
	next *request

	mu sync.Mutex
	// waiting counts the callers who have neither left nor taken an answer. kept counts the calls that stand without a caller.
	waiting, kept int
	// sent is the number of calls that went to the server, once the batch has left.
	sent int
	// answers are those that are not used up, and taken counts the calls that have had the first of them.
	answers string
	taken   int
	err     error
	// isOver is set once the request has its answers or its error, or is not to be sent.
	// isOwed is set while its user's Close waits for that, as a caller has left without knowing. standsUnheard is set if that one's call stands.
	isOver, isOwed, standsUnheard bool
}

func (r *request) join() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.waiting++
}

// depart returns the number of calls to send.
func (r *request) depart() int {
	r.mu.Lock()
	defer r.unlock()
	r.sent = r.waiting + r.kept
	r.isOver = r.sent == 0
	return r.sent
}

// resolve takes the request's answers from the front of a key's reply, and returns the rest. ok is false if they are not there.
func (r *request) resolve(reply string) (rest string, ok bool) {
	size, calls := r.key.Script.answerSize, 0
	for rest = reply; calls < r.sent && len(rest) >= size && countOf(rest) > 0; rest = rest[size:] {
		calls += countOf(rest)
	}
	if calls != r.sent {
		return "", false
	}
	r.mu.Lock()
	r.answers, r.isOver = reply[:len(reply)-len(rest)], true
	r.unlock()
	return rest, true
}

func (r *request) fail(err error) {
	r.mu.Lock()
	defer r.unlock()
	r.err, r.isOver = err, true
}

// take is for a caller whose batch has been answered.
func (r *request) take() (Answer, error) {
	r.mu.Lock()
	defer r.unlock()
	r.waiting--
	if r.err != nil {
		return Answer{}, r.err
	}
	return r.nextAnswer(), nil
}

// leave is for a caller who will take no answer. Unless its call stands, that is withdrawn or undone.
// isEarly is set if the caller has not heard of a failure of the batch.
func (r *request) leave(stands, standsIfSent, isEarly bool) {
	r.mu.Lock()
	defer r.unlock()
	r.waiting--
	if stands || standsIfSent && r.sent > 0 {
		r.kept++
	}
	r.standsUnheard = r.standsUnheard || stands && isEarly
	if isEarly && !r.isOwed && (stands || r.sent > 0 && !standsIfSent) {
		r.isOwed = true
		r.key.user.Hold()
	}
}

func (r *request) nextAnswer() Answer {
	size := r.key.Script.answerSize
	r.taken++
	answer := Answer{Text: r.answers[countSize:size], Later: countOf(r.answers) - r.taken}
	if answer.Later == 0 {
		r.answers, r.taken = r.answers[size:], 0
	}
	return answer
}

// unlock gives back the answers that are left, if nobody can come for them any more.
func (r *request) unlock() {
	if r.waiting > 0 || !r.isOver || r.answers == "" && !r.isOwed {
		r.mu.Unlock()
		return
	}
	for ; r.kept > 0 && r.answers != ""; r.kept-- {
		r.nextAnswer()
	}
	k, left, taken, err, isOwed, stands := r.key, r.answers, r.taken, r.err, r.isOwed, r.standsUnheard
	r.answers, r.isOwed = "", false
	r.mu.Unlock()
	for script := k.Script; left != ""; left, taken = left[script.answerSize:], 0 {
		if op := script.undo(r.op, Answer{Text: left[countSize:script.answerSize]}, countOf(left)-taken); op != "" {
			k.user.GiveBack(k.Target, op, nil)
		}
	}
	if isOwed {
		k.user.endOwed(k.Key, err, stands)
	}
}
