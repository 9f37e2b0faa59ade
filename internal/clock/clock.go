package clock

import (
	"context"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/trefoil-mq/trefoil/internal/ids"
	"github.com/trefoil-mq/trefoil/internal/pb/clockpb"
	"github.com/trefoil-mq/trefoil/internal/peer"
	"github.com/trefoil-mq/trefoil/internal/wake"
)

const (
	// Tolerance is how far from the cluster's date a wall clock may be before it is reported.
	Tolerance = 2 * time.Second
	// compareEvery is the pause between comparisons, and hurriedEvery that while a start waits for one.
	compareEvery = time.Second
	hurriedEvery = 5 * time.Millisecond
	// answerTime bounds the wait for a frozen peer. A later answer would say little anyway.
	answerTime = 500 * time.Millisecond
)

// Config is what Open needs.
type Config struct {
	Dir    string // The data directory.
	Self   ids.Node
	Mesh   Mesh
	Logger *slog.Logger
	// Wall is the machine's wall clock. Elapsed is its monotonic one, from any origin.
	Wall    func() time.Time
	Elapsed func() time.Duration
}

// Mesh reaches the other nodes.
type Mesh interface {
	Peers() []ids.Node
	Respond(peer.Topic, peer.Responder)
	Call(context.Context, ids.Node, peer.Topic, peer.Message) (peer.Message, error)
}

// Role is a node's place in its cluster, as far as the clock cares.
type Role struct {
	// Decides is true on the one node that sets the time at a cold start.
	Decides bool
	// Alone is true if the cluster works without any other node.
	Alone bool
	// Mixed is true if some member runs the first release, which compares no clocks. Nodes then go by
	// their own guess until they can agree.
	Mixed bool
}

// Clock is one node's copy of the cluster's time. It is safe for concurrent use.
type Clock struct {
	config Config
	record *record

	origin     atomic.Int64 // queue time at which Elapsed was 0
	correction atomic.Int64
	agreed     atomic.Bool
	stale      atomic.Bool
	offsets    atomic.Pointer[map[ids.Node]time.Duration]

	role    func() Role
	dated   time.Duration // when the correction last followed the wall clocks, by Elapsed
	hurry   chan struct{}
	usable  chan struct{} // closed once queues may use the time
	stop    context.CancelFunc
	running sync.WaitGroup
}

// Open makes a first guess at the time, and answers peers. Start begins the comparisons.
func Open(config Config) (*Clock, error) {
	record, err := openRecord(config.Dir, config.Logger)
	if err != nil {
		return nil, err
	}
	c := &Clock{config: config, record: record, hurry: make(chan struct{}, 1), usable: make(chan struct{}), stop: func() {}}
	c.offsets.Store(new(map[ids.Node]time.Duration))
	c.guess()
	config.Mesh.Respond(peer.Clock, func(context.Context, ids.Node, peer.Message) (peer.Message, error) {
		head, err := proto.Marshal(c.read())
		return peer.Message{Head: head}, err
	})
	return c, nil
}

// Start compares the clock with its peers' until Close.
func (c *Clock) Start(role func() Role) {
	ctx, stop := context.WithCancel(context.Background())
	c.role, c.stop = role, stop
	c.running.Go(func() {
		for {
			c.compare(ctx)
			select {
			case <-time.After(wake.UntilTick(compareEvery)):
			case <-c.hurry:
			case <-ctx.Done():
				return
			}
		}
	})
}

// Close stores the time for the next start.
func (c *Clock) Close() error {
	c.stop()
	c.running.Wait()
	if c.agreed.Load() {
		c.record.save(c.read())
	}
	return c.record.file.Close()
}

// Await waits until queues may use the time. Call it once the node has reached a majority.
func (c *Clock) Await(ctx context.Context) error {
	for !c.isUsable() {
		select {
		case c.hurry <- struct{}{}:
		default:
		}
		select {
		case <-c.usable:
		case <-time.After(hurriedEvery):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}

func (c *Clock) isUsable() bool {
	select {
	case <-c.usable:
		return true
	default:
		return false
	}
}

// Now returns queue time.
func (c *Clock) Now() time.Time { return time.Unix(0, c.origin.Load()+int64(c.config.Elapsed())) }

// Correction is how far the date is ahead of queue time.
func (c *Clock) Correction() time.Duration { return time.Duration(c.correction.Load()) }

// Offset is how far a node's wall clock was ahead of the date at the last comparison, or 0 if it took no part.
func (c *Clock) Offset(node ids.Node) time.Duration { return (*c.offsets.Load())[node] }

// guess takes the time from the wall clock, but never from before the last time that the node stored.
func (c *Clock) guess() {
	guess := c.config.Wall().UnixNano() - c.record.skew
	c.stale.Store(guess < c.record.time)
	c.origin.Store(max(guess, c.record.time) - int64(c.config.Elapsed()))
}

func (c *Clock) read() *clockpb.Reading {
	agreed := c.agreed.Load() // First, so that a guess never passes for the agreed time.
	wall, now := c.config.Wall().UnixNano(), c.Now().UnixNano()
	return &clockpb.Reading{Time: now, Skew: wall - now, Correction: c.correction.Load(), Agreed: agreed, Stale: c.stale.Load()}
}

// compare asks every peer for its clock and adjusts ours.
func (c *Clock) compare(ctx context.Context) {
	if !c.isUsable() {
		c.guess() // A machine that has just booted may have had its clock set since.
	}
	samples := c.ask(ctx)
	if ctx.Err() != nil {
		return
	}
	if c.agreed.Load() {
		c.follow(samples)
	} else if role := c.role(); c.join(samples, role) || role.Mixed {
		if !c.isUsable() {
			close(c.usable)
		}
	}
	c.report(samples)
	if reading := c.read(); reading.Agreed && c.record.outdated(reading) {
		c.record.save(reading)
	}
}

// ask returns a sample of each peer that answers, and last one of this node.
func (c *Clock) ask(ctx context.Context) (samples []sample) {
	ctx, cancel := context.WithTimeout(ctx, answerTime)
	defer cancel()
	peers := c.config.Mesh.Peers()
	answers := make(chan sample, len(peers))
	for _, node := range peers {
		go func() {
			s, asked := sample{node: node, Reading: new(clockpb.Reading)}, c.Now().UnixNano()
			answer, err := c.config.Mesh.Call(ctx, node, peer.Clock, peer.Message{})
			answered := c.Now().UnixNano()
			if err != nil || proto.Unmarshal(answer.Head, s.Reading) != nil {
				answers <- sample{}
				return
			}
			s.ahead = interval{s.Time - answered, s.Time - asked}
			answers <- s
		}()
	}
	for range peers {
		if s := <-answers; s.Reading != nil {
			samples = append(samples, s)
		}
	}
	return append(samples, sample{node: c.config.Self, Reading: c.read()})
}

// report publishes each wall clock's offset, and logs when ours goes wrong or comes right.
func (c *Clock) report(samples []sample) {
	offsets := map[ids.Node]time.Duration{}
	for _, s := range samples {
		offsets[s.node] = time.Duration(s.skew() - c.correction.Load())
	}
	was, is := c.Offset(c.config.Self), offsets[c.config.Self]
	c.offsets.Store(&offsets)
	if is.Abs() > Tolerance && was.Abs() <= Tolerance {
		c.config.Logger.Warn("this machine's clock differs from the cluster's, which queues go by: check its time service",
			"ahead_by", is.Round(time.Millisecond))
	} else if is.Abs() <= Tolerance && was.Abs() > Tolerance {
		c.config.Logger.Info("this machine's clock agrees with the cluster's again")
	}
}
