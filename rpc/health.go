package rpc

import (
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/trefoil-mq/trefoil/internal/pb/rpcpb"
	"github.com/trefoil-mq/trefoil/internal/wake"
)

// Silence is counted in ticks that this node lived through, not on the clock, so a node that was
// paused or starved does not blame its peers for that time.
const (
	tickInterval = 125 * time.Millisecond

	// silentTicks without a ping end a peering. It outlasts a long scheduling delay or two
	// retransmissions, and still leaves time to elect new leaders within a second.
	silentTicks = 6

	// callPingTicks is the interval of pings on the connection for calls, where bulk can delay them.
	callPingTicks = 8

	// stuckTicks without progress on the connection for messages or for calls end a peering.
	stuckTicks = 40

	// bytesPerExtraTick extends stuckTicks for a huge message: no bytes move while it is copied.
	bytesPerExtraTick = 4 << 20
)

var (
	errSilent        = fmt.Errorf("no ping for %v", silentTicks*tickInterval)
	errCallsStuck    = errors.New("its connection for calls is stuck")
	errMessagesStuck = errors.New("its messages do not arrive")
)

// pingStream is the sending end of a Beat stream.
type pingStream interface {
	Send(*rpcpb.Ping) error
}

// health decides whether a peering works, by what arrives on it.
type health struct {
	pingSilence atomic.Int64 // Ticks since a ping.
	callSilence atomic.Int64
	announced   atomic.Uint64 // The weight of the messages that the peer says it sent.

	// Only tick uses these.
	stalled   uint64
	received  uint64
	bytesRead uint64
}

func (h *health) heard(lane rpcpb.Lane, ping *rpcpb.Ping) {
	if lane == rpcpb.Lane_LANE_CALLS {
		h.callSilence.Store(0)
		return
	}
	h.pingSilence.Store(0)
	h.announced.Store(ping.Sent)
}

// tick takes the weight of the messages received and the bytes read from their connection.
func (h *health) tick(received, bytesRead uint64) error {
	owed := max(h.announced.Load(), received) - received
	h.stalled++
	if owed == 0 || received != h.received || bytesRead != h.bytesRead {
		h.stalled = 0
	}
	h.received, h.bytesRead = received, bytesRead
	switch {
	case h.pingSilence.Add(1) > silentTicks:
		return errSilent
	case h.callSilence.Add(1) > stuckTicks:
		return errCallsStuck
	case h.stalled > stuckTicks+owed/bytesPerExtraTick:
		return errMessagesStuck
	}
	return nil
}

// monitor pings the peer until the peering ends or must end. Sending cannot block it, because gRPC
// buffers many minutes of pings.
func (p *peering) monitor(pings, callPings pingStream) error {
	withdrawn := false // The peer has been told so.
	ping := func() error {
		disk := p.mesh.Disk(p.mesh.self)
		withdrawn = disk.Withdrawn
		return pings.Send(&rpcpb.Ping{Sent: p.outbox.sent.Load(), Disk: encodeDisk(disk)})
	}
	for tick := 1; ; tick++ {
		ending := withdrawn
		if err := p.awaitTick(time.After(wake.UntilTick(tickInterval)), ping); err != nil {
			return err
		}
		if ending {
			return errWithdrawn // The peer has had a tick to read why, and usually ends the peering first.
		}
		if err := p.health.tick(p.received.Load(), p.messagesConn.BytesRead()); err != nil {
			return err
		}
		err := ping()
		if err == nil && tick%callPingTicks == 0 {
			err = callPings.Send(&rpcpb.Ping{})
		}
		if err != nil {
			return fmt.Errorf("the ping stream broke: %w", err)
		}
	}
}

// awaitTick sends the pings that are asked for meanwhile. They do not count as time.
func (p *peering) awaitTick(tick <-chan time.Time, ping func() error) error {
	for {
		select {
		case <-tick:
			return nil
		case <-p.pingNow:
			_ = ping() // The next regular one fails too.
		case <-p.ctx.Done():
			return p.ctx.Err()
		}
	}
}
