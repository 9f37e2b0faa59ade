package cluster

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/trefoil-mq/trefoil/internal/errs"
	"github.com/trefoil-mq/trefoil/internal/format"
	"github.com/trefoil-mq/trefoil/internal/ids"
	"github.com/trefoil-mq/trefoil/internal/pb/clusterpb"
	"github.com/trefoil-mq/trefoil/internal/topology"
	"github.com/trefoil-mq/trefoil/internal/wake"
)

// maxSubmits bounds a node's changes that are under way. It is enough to share the catalog's commits,
// and leaves the node time for its lease when thousands of clients declare at once. More wait in turn.
const maxSubmits = 128

// Submit makes a change to the routing table, and returns once every node that holds a lease has it.
// It waits for as long as there is no majority. A refusal is an *errs.Error, and nothing was changed;
// after any other error the change may still take effect.
func (c *Cluster) Submit(ctx context.Context, change topology.Change) (topology.Result, error) {
	switch change.(type) {
	case topology.BeginIncarnation, topology.EndIncarnation, topology.ColdStart:
		return topology.Result{}, errs.New(errs.NotAllowed, "incarnations follow leases, so only the cluster begins and ends them")
	case topology.RaiseFormat:
		return topology.Result{}, errs.New(errs.NotAllowed, "the format level follows the nodes' releases, so only the cluster raises it")
	}
	call, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(c.living, cancel)()
	var result topology.Result
	err := c.submitting.Acquire(call, 1)
	if err == nil {
		result, err = c.submit(call, change)
		c.submitting.Release(1)
	}
	if errors.Is(err, context.Canceled) && ctx.Err() == nil {
		err = ErrClosed
	}
	return result, err
}

func (c *Cluster) submit(ctx context.Context, change topology.Change) (topology.Result, error) {
	if !wake.On(ctx, c.joined) {
		return topology.Result{}, ctx.Err()
	}
	if err := c.RequireFormat(ctx, topology.FormatWanted(topology.Bare(change)), "this change"); err != nil {
		return topology.Result{}, err
	}
	// Until the catalog knows mandates, this is the last moment at which one can be checked.
	if mandated, ok := change.(topology.Mandated); ok && c.config.Table.Format() < format.Second {
		if err := c.config.Table.CheckMandate(&mandated.Mandate); err != nil {
			return topology.Result{}, err
		}
		change = mandated.Change
	}
	if c.Leased() { // Without a lease our table may be too old to judge by.
		result, err := c.config.Table.Check(change)
		if err != nil {
			return topology.Result{}, err
		}
		if !result.Changed {
			return result, c.awaitSettled(ctx, result.Version)
		}
	}
	if err := c.checkRoom(change); err != nil {
		return topology.Result{}, err
	}
	result, err := c.propose(ctx, &clusterpb.Proposal{Change: topology.MarshalChange(change)})
	if err != nil {
		return topology.Result{}, err
	}
	return result, c.feed.Await(ctx, result.Version)
}

// awaitSettled waits until every lease holder has a version. That is usually known already.
func (c *Cluster) awaitSettled(ctx context.Context, version ids.Version) error {
	if uint64(version) <= c.settled.Load() {
		return nil
	}
	_, err := c.call(ctx, &clusterpb.Request{Origin: c.network.Origin, Kind: &clusterpb.Request_Settle{Settle: uint64(version)}})
	return err
}

// propose has a change committed, once.
func (c *Cluster) propose(ctx context.Context, proposal *clusterpb.Proposal) (topology.Result, error) {
	proposal.Node, proposal.Boot = c.network.Origin.Node, c.network.Origin.Boot
	proposal.Sequence, proposal.Floor = c.sequences.take()
	defer c.sequences.release(proposal.Sequence)
	reply, err := c.call(ctx, &clusterpb.Request{Origin: c.network.Origin, Kind: &clusterpb.Request_Propose{Propose: proposal}})
	if err != nil {
		return topology.Result{}, err
	}
	outcome := reply.GetOutcome()
	if outcome.GetCode() != 0 {
		return topology.Result{}, &errs.Error{Kind: errs.Kind(outcome.Code), Text: string(outcome.Text)}
	}
	result := topology.Result{Version: ids.Version(outcome.GetVersion()), Changed: outcome.GetChanged(), Queue: ids.Queue(outcome.GetQueue())}
	c.feed.Want(result.Version, c.source())
	return result, nil
}

func (c *Cluster) call(ctx context.Context, request *clusterpb.Request) (*clusterpb.Reply, error) {
	reply, err := c.router.Call(ctx, request)
	if err != nil {
		return nil, err
	}
	return reply, c.learn(reply)
}

// learn takes from a reply what concerns the node as a whole.
func (c *Cluster) learn(reply *clusterpb.Reply) error {
	if reply.Verdict == clusterpb.Verdict_VERDICT_EXPELLED {
		err := errors.New(reply.Reason)
		if remedy, removed := strings.CutPrefix(reply.Reason, ErrRemoved.Error()); removed {
			err = fmt.Errorf("%w%s", ErrRemoved, remedy)
			if c.vacated.Load() {
				_ = c.dir.Update(func(identity *clusterpb.Identity) { identity.Vacated = true }) // Without it, a person empties the directory.
			}
		}
		c.fail(err)
		return err
	}
	for {
		if known := c.settled.Load(); known >= reply.Settled || c.settled.CompareAndSwap(known, reply.Settled) {
			return nil
		}
	}
}

// source is the peer most likely to have a version that the leader has told us of.
func (c *Cluster) source() ids.Node {
	if route := c.router.Current(); route != nil {
		return route.Via
	}
	return 0
}

// sequences numbers a process's proposals, and knows the lowest whose answer the catalog must still keep.
type sequences struct {
	mu      sync.Mutex
	last    uint64
	waiting []uint64 // ascending
}

func (s *sequences) take() (sequence, floor uint64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.last++
	s.waiting = append(s.waiting, s.last)
	return s.last, s.waiting[0]
}

func (s *sequences) release(sequence uint64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	i, _ := slices.BinarySearch(s.waiting, sequence)
	s.waiting = slices.Delete(s.waiting, i, i+1)
}
