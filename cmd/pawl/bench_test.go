package main

import (
	"bytes"
	"fmt"
	"io"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/pawl/pawl/internal/testkit/check"
)

// busyLog has 500 requests a second: a third from 20 clients, and the rest from so many. Of 50,000, each is forgotten before it comes again.
func busyLog(format string, lines, clients int) []byte {
	var log bytes.Buffer
	random := rand.New(rand.NewPCG(1, 2))
	if format == "csv" {
		log.WriteString("time,client,method,path\n")
	}
	for i := range lines {
		at, n := time.UnixMilli(1_700_000_000_000+2*int64(i)).UTC(), random.IntN([]int{20, clients, clients}[i%3])
		client, path := fmt.Sprint("198.18.", n>>8, ".", n&255), []string{"/", "/search?q=1", "/products/77", "/login"}[random.IntN(4)]
		switch stamp := at.Format(time.RFC3339Nano); format {
		case "access":
			fmt.Fprintf(&log, "%s - - [%s] \"GET %s HTTP/1.1\" 200 1234 \"-\" \"Mozilla/5.0 (X11; Linux x86_64)\"\n", client, at.Format("02/Jan/2006:15:04:05 -0700"), path)
		case "csv":
			fmt.Fprintf(&log, "%s,%s,GET,%s\n", stamp, client, path)
		default:
			fmt.Fprintf(&log, `{"time":%q,"client":%q,"method":"GET","path":%q}`+"\n", stamp, client, path)
		}
	}
	return log.Bytes()
}

func BenchmarkReplay(b *testing.B) {
	const lines = 1_000_000
	for _, format := range []string{"access", "shuffled", "csv", "jsonl"} {
		for _, clients := range []int{1000, 50_000} {
			log := sync.OnceValue(func() []byte {
				if format != "shuffled" {
					return busyLog(format, lines, clients)
				}
				all := slices.Collect(bytes.Lines(busyLog("access", lines, clients)))
				rand.New(rand.NewPCG(1, 2)).Shuffle(lines, func(i, j int) { all[i], all[j] = all[j], all[i] })
				return bytes.Join(all, nil)
			})
			for _, args := range [][]string{{"replay", "-policy", "30/min burst 10"}, {"replay", "-rules", "sample/limits.yaml"}} {
				b.Run(fmt.Sprint(format, "/", clients, "/", args[1][1:]), func(b *testing.B) {
					args := append(slices.Clip(args), file(b, string(log())))
					for b.Loop() {
						check.Equal(b, "the status", run(args, streams{nil, io.Discard, io.Discard}), 0)
					}
					b.ReportMetric(lines*float64(b.N)/b.Elapsed().Seconds(), "lines/s")
				})
			}
		}
	}
}
