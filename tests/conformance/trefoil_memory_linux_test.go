package conformance

import (
	"bytes"
	"fmt"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/trefoil-mq/trefoil/tests/internal/testbed"
)

// peakMemory is the most that a node has had resident, in MiB.
func (f *fixture) peakMemory(node *testbed.Node) (mebibytes int) {
	f.Helper()
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", node.PID()))
	f.must(err)
	_, figure, _ := strings.Cut(string(status), "VmHWM:")
	var kibibytes int
	f.must(errOf(fmt.Sscan(figure, &kibibytes)))
	return kibibytes >> 10
}

// Each of these clients would cost half a gibibyte or more if the node kept what it asks for.
var greedyClients = map[string]func(f *fixture){
	"one large message for many queues": func(f *fixture) {
		x := f.exchange("fanout", nil)
		for range 128 {
			q, err := f.admin.QueueDeclare("", false, false, true, false, amqp.Table{"x-max-length": 0})
			f.must(err)
			f.bind(q.Name, x, "", nil)
		}
		f.publish(x, "", text(strings.Repeat("x", 4<<20)))
	},
	"many large messages at once": func(f *fixture) {
		q, body := f.queue(amqp.Table{"x-max-length": 1}), make([]byte, 8<<20)
		var confirms [48]*amqp.DeferredConfirmation
		var channels [len(confirms)]*channel
		for i := range channels {
			channels[i] = f.connect().channel().confirming()
		}
		var publishers sync.WaitGroup
		for i, ch := range channels {
			publishers.Go(func() {
				confirms[i], _ = ch.PublishWithDeferredConfirm("", q, false, false, amqp.Publishing{Body: body})
			})
		}
		publishers.Wait()
		for i, ch := range channels {
			f.equal("the message is confirmed", confirms[i] != nil && ch.acked(confirms[i]), true)
		}
	},
	"half-sent bodies": func(f *fixture) {
		r, part := f.raw(), strings.Repeat("x", 100<<10)
		for channel := uint16(2); channel <= 2047; channel++ {
			start := encode(methodFrame(channel, channelOpen, ""), publishFrame(channel, "q"), headerFrame(channel, 16<<20, noProperties))
			if r.flood(append(start, bytes.Repeat(bodyFrame(channel, part), 3)...), 1) == 0 {
				break
			}
		}
	},
}

func TestTrefoilGreedyClientsCostBoundedMemory(t *testing.T) {
	if shared.size != 1 {
		t.Skip("measures a single node")
	}
	t.Parallel()
	for name, greed := range greedyClients {
		t.Run(name, func(t *testing.T) {
			f, cluster := ownCluster(t)
			greed(f)
			f.expectService(f.queue(nil))
			peak := f.peakMemory(cluster.Node(0))
			f.Logf("peak: %d MiB", peak)
			f.equal("the peak is under 400 MiB", peak < 400, true)
		})
	}
}

// Eleven bodies of 16 MiB fill the node's budget and its reserve.
func TestTrefoilStalledPublishersCannotKeepOthersWaiting(t *testing.T) {
	if shared.size != 1 {
		t.Skip("concerns a single node")
	}
	f, cluster := ownCluster(t)
	q, large := f.queue(nil), amqp.Publishing{Body: make([]byte, 1<<20)}
	stall := func() {
		f.raw().write(publishFrame(1, q), headerFrame(1, 16<<20, noProperties), bodyFrame(1, "half"))
	}
	stall()
	f.publish("", q, large)
	for range 10 {
		stall()
	}
	f.expectService(f.queue(nil))

	confirm, err := f.connect().channel().confirming().PublishWithDeferredConfirm("", q, false, false, large)
	f.must(err)
	select {
	case <-confirm.Done():
		f.equal("the message is confirmed", confirm.Acked(), true)
	case <-time.After(time.Minute):
		f.Fatal("stalled publishers keep another waiting")
	}
	f.equal("a stalled client was told why it is closed", strings.Contains(cluster.Node(0).Log(), "made no progress"), true)
}
