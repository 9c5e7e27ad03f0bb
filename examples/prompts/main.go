// Prompts sends a batch of prompts to a model's API of its own making, as fast as that allows, with retries and a progress bar.
// It is told no limit: it learns those on requests and on tokens from the answers. With -tokens it also keeps to a limit of its own.
//
// adapter/pawlredis/examples/prompts shares such limits among processes.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"log"
	"net/http"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/adapter/pawlhttp"
	"github.com/pawl/pawl/executor"
)

// longestAnswer is in tokens.
const longestAnswer = 200

func main() {
	own := pawl.Unlimited()
	flag.Var(&own, "tokens", "a `policy` of your own for tokens, such as '20000/s burst 20000'")
	count := flag.Int("prompts", 1000, "how many to send")
	flag.Parse()
	prompts := make([]string, *count)
	for i := range prompts {
		prompts[i] = strings.Repeat("why ", 20+i%300)
	}
	api := startAPI()
	answers, err := askAll(context.Background(), api.url, prompts, own)
	fmt.Printf("\n%d answers, %d refusals\n", len(answers), api.refusals.Load())
	if err != nil {
		log.Fatal(err)
	}
}

// askAll returns the answers by the indexes of their prompts. One that fails for good does not stop the others.
func askAll(ctx context.Context, url string, prompts []string, own pawl.Policy) (answers map[int]string, failures error) {
	unlimited, err1 := pawl.New(pawl.Unlimited())
	tokens, err2 := pawl.New(own)
	transport, err3 := pawlhttp.NewTransport(nil, unlimited, pawlhttp.FollowHeaders())
	upstream, err4 := pawlhttp.UpstreamGate(transport, "POST "+url)
	gate, err5 := pawl.Join(pawl.Part{Gate: tokens}, pawl.Part{Gate: upstream})
	if err := errors.Join(err1, err2, err3, err4, err5); err != nil {
		return nil, err
	}
	client := &http.Client{Transport: transport}
	results := executor.MapStream(ctx, slices.Values(prompts), func(ctx context.Context, prompt string) (string, error) {
		answer, err := ask(ctx, client, url, prompt)
		// A call that has failed has used no tokens.
		return answer.Text, errors.Join(err, executor.Settle(ctx, answer.Tokens))
	}, executor.StreamConfig[string]{
		Gate:    gate,
		Cost:    func(prompt string) int64 { return int64(len(prompt)/4 + longestAnswer) },
		Retry:   executor.Backoff{Attempts: 10},
		Timeout: 2 * time.Minute,
	})
	answers, done := map[int]string{}, 0
	for answer, err := range results {
		if err == nil {
			answers[done] = answer
		} else {
			failures = errors.Join(failures, fmt.Errorf("prompt %d: %w", done, err))
		}
		done++
		fmt.Fprintf(os.Stderr, "\r[%-40s] %d of %d", strings.Repeat("#", 40*done/len(prompts)), done, len(prompts))
	}
	return answers, failures
}

type completion struct {
	Text   string
	Tokens int64
}

func ask(ctx context.Context, client *http.Client, url, prompt string) (answer completion, err error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, url, strings.NewReader(prompt))
	if err != nil {
		return answer, executor.Permanent(err)
	}
	response, err := client.Do(request)
	if err != nil {
		return answer, err
	}
	defer func() { err = errors.Join(err, response.Body.Close()) }()
	switch status := response.StatusCode; {
	case status == http.StatusOK:
		err = json.NewDecoder(response.Body).Decode(&answer)
		return answer, err
	case status == http.StatusTooManyRequests || status >= http.StatusInternalServerError:
		return answer, errors.New(response.Status) // The transport has heard of any pause, and holds the retry back.
	}
	return answer, executor.Permanent(errors.New(response.Status))
}
