package rpc

import (
	"bytes"
	"encoding/binary"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"

	"github.com/trefoil-mq/trefoil/internal/ids"
	"github.com/trefoil-mq/trefoil/internal/peer"
)

var huge = flag.Bool("huge", false, "send a 600 MiB message and a 1 GiB call; needs about 5 GiB of memory")

func noise(size int) []byte {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	return data
}

func TestMessagesArriveWholeAndInOrderBothWays(t *testing.T) {
	const writers, each = 4, 1000
	a, b := startPair(t)
	data := noise(1 << 17)
	blobs := func(number uint16) [][]byte {
		return [][]byte{data[number:][:1<<(number%16)], nil, data[:number]}[:number%4]
	}
	finished := make(chan bool, 2*writers)
	var sending sync.WaitGroup
	for from, to := range map[*testNode]*testNode{a: b, b: a} {
		var next [writers]uint16
		to.Handle(testTopic, func(sender ids.Node, m peer.Message) {
			writer, number := m.Head[0], binary.BigEndian.Uint16(m.Head[1:])
			if sender != from.self || number != next[writer] || !slices.EqualFunc(m.Blobs, blobs(number), bytes.Equal) {
				t.Errorf("message %d of writer %d is wrong or out of place", number, writer)
			}
			if next[writer]++; next[writer] == each {
				finished <- true
			}
		})
		for writer := range byte(writers) {
			sending.Go(func() {
				for number := range uint16(each) {
					head := binary.BigEndian.AppendUint16([]byte{writer}, number)
					from.Send(to.self, testTopic, peer.Message{Head: head, Blobs: blobs(number)})
				}
			})
		}
	}
	sending.Wait()
	for range 2 * writers {
		take(t, finished)
	}
}

func TestLargeMessagesAndCalls(t *testing.T) {
	messageBytes, callBytes := 2*windowBytes, windowBytes+1
	if *huge {
		messageBytes, callBytes = 600<<20, 1<<30
	}
	data := noise(max(messageBytes, callBytes))
	a, b := startPair(t)
	arrived := make(chan peer.Message, 1)
	a.Handle(peer.Admin, func(_ ids.Node, m peer.Message) { arrived <- m })
	b.Send(1, peer.Admin, peer.Message{Blobs: [][]byte{data[:messageBytes]}})
	b.say(t, 1, "after")
	a.awaitEvents(t, "up", "after")
	if !bytes.Equal(take(t, arrived).Blobs[0], data[:messageBytes]) {
		t.Error("the message changed")
	}
	b.Respond(testTopic, echo)
	answer, err := a.Call(t.Context(), 2, testTopic, peer.Message{Blobs: [][]byte{data[:callBytes]}})
	if err != nil || !bytes.Equal(answer.Blobs[0], data[:callBytes]) {
		t.Errorf("the answer differs (%v)", err)
	}
}

func TestOversizeFailsACallAndResetsTheLinkForAMessage(t *testing.T) {
	a, b := startPair(t)
	oversize := peer.Message{Blobs: slices.Repeat([][]byte{make([]byte, 1<<20)}, 1100)}
	if _, err := a.Call(t.Context(), 2, testTopic, oversize); !errors.Is(err, errTooLarge) {
		t.Errorf("the call gave %v", err)
	}
	if a.Send(2, testTopic, oversize) {
		t.Error("the message was accepted")
	}
	a.awaitEvents(t, "up", "down", "up")
	b.awaitEvents(t, "up", "down", "up")
}

func TestBacklogBeforeASlowPeerResetsTheLink(t *testing.T) {
	a, b := startPair(t)
	release := make(chan struct{})
	b.Handle(testTopic, func(ids.Node, peer.Message) { <-release })
	mebibyte := peer.Message{Blobs: [][]byte{make([]byte, 1<<20)}}
	accepted, backlog := 0, uint64(0)
	for accepted < 2000 && a.Send(2, testTopic, mebibyte) {
		accepted++
		backlog = max(backlog, a.Backlog(2))
	}
	close(release)
	if backlog>>20 < 1000 || backlog>>20 > uint64(accepted) {
		t.Errorf("the backlog peaked at %d MiB, of %d accepted", backlog>>20, accepted)
	}
	if accepted < 1024 || accepted > 1100 {
		t.Fatalf("%d MiB were accepted", accepted)
	}
	a.awaitEvents(t, "up", "down", "up")
	b.awaitEvents(t, "up", "down", "up")
	a.awaitLog(t, errBacklog.Error())
}

func TestUnknownTopicIsDroppedWithOneWarning(t *testing.T) {
	a, b := startPair(t)
	a.Send(2, 99, peer.Message{})
	a.Send(2, 99, peer.Message{})
	a.say(t, 2, "after")
	b.awaitEvents(t, "up", "after")
	if n := b.logged("unknown topic"); n != 1 {
		t.Errorf("%d warnings", n)
	}
}

// BenchmarkSend has both ends in this process. A window of one is a round trip at a time.
func BenchmarkSend(b *testing.B) {
	for _, c := range []struct{ size, window int }{{100, 1}, {100, 1024}, {16 << 10, 64}, {256 << 10, 8}} {
		b.Run(fmt.Sprintf("bytes=%d/window=%d", c.size, c.window), func(b *testing.B) {
			from, to := startPair(b)
			inFlight := make(chan struct{}, c.window)
			to.Handle(testTopic, func(ids.Node, peer.Message) { to.Send(1, testTopic, peer.Message{}) })
			from.Handle(testTopic, func(ids.Node, peer.Message) { <-inFlight })
			message := peer.Message{Head: noise(32), Blobs: [][]byte{noise(c.size)}}
			b.SetBytes(int64(c.size))
			b.ReportAllocs()
			for b.Loop() {
				inFlight <- struct{}{}
				from.Send(2, testTopic, message)
			}
		})
	}
}
