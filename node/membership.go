package node

import (
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/trefoil-mq/trefoil/httpfront"
	"github.com/trefoil-mq/trefoil/internal/errs"
	"github.com/trefoil-mq/trefoil/internal/ids"
	"github.com/trefoil-mq/trefoil/internal/peer"
	"github.com/trefoil-mq/trefoil/internal/topology"
)

// operationTime bounds one request about a member. It is several leases long, which a removal waits out.
const operationTime = 15 * time.Second

// namedQueues is how many queues a refusal names.
const namedQueues = 10

// An operation takes a member one step towards a state, and says what is still to happen, or "".
// Asking again is harmless, so a client repeats its request until nothing is pending.
type operation func(r *http.Request, member topology.Member) (pending string, err error)

func (n *Node) routeMembership(api *httpfront.API) {
	for verb, operate := range map[string]operation{"drain": n.drain, "resume": n.resume, "remove": n.remove} {
		api.Mount("PUT /api/nodes/{name}/"+verb, n.onMember(operate))
	}
}

func (n *Node) onMember(operate operation) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		ctx, cancel := context.WithTimeout(r.Context(), operationTime)
		defer cancel()
		var pending string
		member, err := n.findMember(ctx, r.PathValue("name"))
		if err == nil {
			pending, err = operate(r.WithContext(ctx), member)
		}
		if err != nil {
			answerError(w, err)
			return
		}
		answerJSON(w, http.StatusOK, map[string]string{"pending": pending})
	}
}

func (n *Node) findMember(ctx context.Context, name string) (topology.Member, error) {
	if err := n.cluster.AwaitLease(ctx); err != nil {
		return topology.Member{}, err
	}
	var names []string
	for _, member := range n.table.Members() {
		if member.Name == name {
			return member, nil
		}
		names = append(names, member.Name)
	}
	slices.Sort(names)
	return topology.Member{}, errs.New(errs.NotFound, "no node %q: the members are %q", name, names)
}

// drain is done once stopping the member would pause nobody else.
func (n *Node) drain(r *http.Request, member topology.Member) (pending string, err error) {
	if !n.hasSuccessor(member) {
		return "", errs.New(errs.Invalid, "no other node can take over from %q: start or resume one first", member.Name)
	}
	careful := !r.URL.Query().Has("force") && n.mesh.Reachable(member.ID)
	if careful {
		if err := n.checkOthersRun(member); err != nil {
			return "", err
		}
	}
	// A drain that a person began outlasts the restart.
	untilRestart := r.URL.Query().Has("until-restart") && (!member.Draining || member.UntilRestart)
	if _, err := n.broker.Submit(r.Context(), httpfront.ActorOf(r), topology.SetMemberState{Node: member.ID, Draining: true, Leaving: member.Leaving, UntilRestart: untilRestart}); err != nil {
		return "", err
	}
	leads, err := n.askLeading(r.Context(), member.ID)
	switch {
	case errors.Is(err, peer.ErrUnreachable) && !member.Live:
		return "", nil // A node that is down leads nothing.
	case errors.Is(err, peer.ErrUnreachable):
		return "it does not answer, but still has its lease", nil
	case err != nil:
		return "", err
	}
	if leads = max(leads, n.assignedTo(member.ID)); leads > 0 {
		return fmt.Sprintf("queues that it still leads: %d", leads), nil
	}
	if !careful {
		return "", nil
	}
	if waiting := n.queuesThatNeed(member.ID); len(waiting) > 0 {
		return "queues that have no majority without it until their other replicas are filled: " + nameQueues(waiting), nil
	}
	if !n.catalogSpares(member.ID) {
		return "the catalog has no majority without it until another node has copied it", nil
	}
	return "", nil
}

// catalogSpares reports whether the other running voters are a majority.
func (n *Node) catalogSpares(node ids.Node) bool {
	voters, others := 0, 0
	for _, member := range n.cluster.Status().Members {
		if member.Voter {
			if voters++; member.ID != node && member.Live && member.Reachable {
				others++
			}
		}
	}
	return others > voters/2
}

// checkOthersRun refuses to drain a member if no amount of waiting would let the others do without it.
func (n *Node) checkOthersRun(member topology.Member) error {
	var stranded []*topology.Queue
	var down []string
	running := 0
	for _, other := range n.table.Members() {
		if !n.mesh.Reachable(other.ID) {
			down = append(down, other.Name)
		} else if other.ID != member.ID {
			running++
		}
	}
	// Queues and the catalog gain replicas by themselves while there are nodes to put them on.
	tooFew := running < 2
	for queue := range n.table.Queues() {
		affected, lost := false, 0
		for _, replica := range queue.Replicas {
			affected = affected || replica.Node == member.ID
			if _, stays := n.table.Member(replica.Node); stays && !n.mesh.Reachable(replica.Node) {
				lost++
			}
		}
		if affected && !queue.Exclusive() && (tooFew || lost > 0 && len(queue.Replicas)-lost-1 <= len(queue.Replicas)/2) {
			stranded = append(stranded, queue)
		}
	}
	remedy := "add a third node"
	if slices.Sort(down); len(down) > 0 {
		remedy = fmt.Sprintf("start or remove %q", down)
	}
	switch {
	case len(stranded) > 0:
		return errs.New(errs.Invalid, "queues that have no majority without node %q: %s: first %s, or use --force",
			member.Name, nameQueues(stranded), remedy)
	case tooFew:
		return errs.New(errs.Invalid, "the catalog has no majority without node %q: first %s, or use --force", member.Name, remedy)
	}
	return nil
}

func (n *Node) resume(r *http.Request, member topology.Member) (pending string, err error) {
	_, err = n.broker.Submit(r.Context(), httpfront.ActorOf(r), topology.SetMemberState{Node: member.ID})
	return "", err
}

// remove lets a running member hand over its replicas, after which the catalog's leader removes it.
// One that is down is removed at once, and its queues make new copies.
func (n *Node) remove(r *http.Request, member topology.Member) (pending string, err error) {
	if member.ID == n.directory.Node() {
		return "", errs.New(errs.Invalid, "node %q cannot remove itself: ask a node that stays", member.Name)
	}
	if n.mesh.Reachable(member.ID) {
		if _, err := n.broker.Submit(r.Context(), httpfront.ActorOf(r), topology.SetMemberState{Node: member.ID, Draining: member.Draining, Leaving: true}); err != nil {
			return "", err
		}
		replicas, _ := n.table.Load(member.ID)
		return fmt.Sprintf("replicas that it still holds: %d", replicas), nil
	}
	if !r.URL.Query().Has("force") {
		needy := n.queuesThatNeed(member.ID)
		moving := func(q *topology.Queue) bool { return n.movesWithout(q, member.ID) }
		if stranded := slices.DeleteFunc(slices.Clone(needy), moving); len(stranded) > 0 {
			return "", errs.New(errs.Invalid, "queues that have no majority of filled copies without node %q, "+
				"so that confirmed messages may be lost with it: %s: start the nodes that are down and wait for "+
				"`trefoil ready --replicas`, or use --force", member.Name, nameQueues(stranded))
		}
		if len(needy) > 0 {
			return "queues that are still moving a replica: " + nameQueues(needy), nil
		}
	}
	_, err = n.broker.Submit(r.Context(), httpfront.ActorOf(r), topology.RemoveMember{Node: member.ID})
	return "", err
}

// movesWithout reports whether a queue is moving a replica, and all its nodes but this one run.
// Rebalancing may begin a move at any moment, and ends it by itself.
func (n *Node) movesWithout(q *topology.Queue, node ids.Node) bool {
	return len(q.Replicas) > q.Size() &&
		!slices.ContainsFunc(q.Replicas, func(r topology.Replica) bool { return r.Node != node && !n.mesh.Reachable(r.Node) })
}

func (n *Node) hasSuccessor(member topology.Member) bool {
	return slices.ContainsFunc(n.table.Members(), func(other topology.Member) bool {
		return other.ID != member.ID && other.Live && !other.Draining && !other.Leaving
	})
}

// assignedTo counts the queues that a node would lead on waking, and that another node could.
func (n *Node) assignedTo(node ids.Node) (count uint64) {
	for queue := range n.table.Queues() {
		if (len(queue.Replicas) > 1 || queue.Size() == 1) && !queue.Exclusive() && queue.Replicas[0].Node == node {
			count++
		}
	}
	return count
}

// queuesThatNeed lists the queues that have no majority without a node. It goes by what the other nodes
// say they hold, since a replica on a running node may be empty.
func (n *Node) queuesThatNeed(node ids.Node) (queues []*topology.Queue) {
	all := slices.Collect(n.table.Queues()) // First, so that the answers are at least as new.
	copies := n.stats.Copies()
	return slices.DeleteFunc(all, func(queue *topology.Queue) bool { return !copies.Needs(queue, node) })
}

// nameQueues counts the queues and names the first few.
func nameQueues(queues []*topology.Queue) string {
	var names []string
	for _, queue := range queues {
		names = append(names, fmt.Sprintf("%q in vhost %q", queue.Name, queue.VHost))
	}
	if slices.Sort(names); len(names) > namedQueues {
		names = append(names[:namedQueues], "and more")
	}
	return fmt.Sprintf("%d (%s)", len(queues), strings.Join(names, ", "))
}

// askLeading asks a node how many groups it leads. The answer is one unsigned varint.
func (n *Node) askLeading(ctx context.Context, node ids.Node) (uint64, error) {
	answer, err := n.mesh.Call(ctx, node, peer.Drain, peer.Message{})
	leads, _ := binary.Uvarint(answer.Head)
	return leads, err
}

func (n *Node) answerLeading(context.Context, ids.Node, peer.Message) (peer.Message, error) {
	return peer.Message{Head: binary.AppendUvarint(nil, uint64(n.queues.Leading()))}, nil
}

func answerError(w http.ResponseWriter, err error) {
	refusal, refused := errors.AsType[*errs.Error](err)
	switch {
	case !refused:
		answerJSON(w, http.StatusServiceUnavailable, map[string]string{
			"error": "unavailable", "reason": "the cluster did not answer (" + err.Error() + "): check that most nodes run, then ask again",
		})
	case refusal.Kind == errs.NotFound:
		answerJSON(w, http.StatusNotFound, map[string]string{"error": "not_found", "reason": refusal.Text})
	default:
		answerJSON(w, http.StatusBadRequest, map[string]string{"error": "bad_request", "reason": refusal.Text})
	}
}

func answerJSON(w http.ResponseWriter, status int, fields map[string]string) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(fields) // The client has gone.
}
