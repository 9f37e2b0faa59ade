package node

import (
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"time"

	"github.com/trefoil-mq/trefoil/internal/amqp"
	"github.com/trefoil-mq/trefoil/internal/httpapi"
	"github.com/trefoil-mq/trefoil/internal/ids"
	"github.com/trefoil-mq/trefoil/internal/peer"
	"github.com/trefoil-mq/trefoil/internal/topology"
)

// operationTime bounds one request about a member. It is several leases long, which a removal waits out.
const operationTime = 15 * time.Second

// An operation takes a member one step towards a state, and says what is still to happen, or "".
// Asking again is harmless, so a client repeats its request until nothing is pending.
type operation func(r *http.Request, member topology.Member) (pending string, err error)

func (n *Node) routeMembership(api *httpapi.API) {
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
	return topology.Member{}, amqp.Errorf(amqp.NotFound, "no node %q: the members are %q", name, names)
}

func (n *Node) drain(r *http.Request, member topology.Member) (pending string, err error) {
	if !n.hasSuccessor(member) {
		return "", amqp.Errorf(amqp.PreconditionFailed, "no other node can take over from %q: start or resume one first", member.Name)
	}
	if _, err := n.cluster.Submit(r.Context(), topology.SetMemberState{Node: member.ID, Draining: true, Leaving: member.Leaving}); err != nil {
		return "", err
	}
	leads, err := n.askLeading(r.Context(), member.ID)
	if errors.Is(err, peer.ErrUnreachable) {
		return "", nil // A node that is down leads nothing.
	}
	if leads = max(leads, n.assignedTo(member.ID)); err != nil || leads == 0 {
		return "", err
	}
	return fmt.Sprintf("queues that it still leads: %d", leads), nil
}

func (n *Node) resume(r *http.Request, member topology.Member) (pending string, err error) {
	_, err = n.cluster.Submit(r.Context(), topology.SetMemberState{Node: member.ID})
	return "", err
}

// remove lets a running member hand over its replicas, after which the catalog's leader removes it.
// One that is down is removed at once, and its queues make new copies.
func (n *Node) remove(r *http.Request, member topology.Member) (pending string, err error) {
	if member.ID == n.directory.Node() {
		return "", amqp.Errorf(amqp.PreconditionFailed, "node %q cannot remove itself: ask a node that stays", member.Name)
	}
	if n.mesh.Reachable(member.ID) {
		if _, err := n.cluster.Submit(r.Context(), topology.SetMemberState{Node: member.ID, Draining: member.Draining, Leaving: true}); err != nil {
			return "", err
		}
		replicas, _ := n.table.Load(member.ID)
		return fmt.Sprintf("replicas that it still holds: %d", replicas), nil
	}
	if stranded := n.strandedWithout(member.ID); len(stranded) > 0 && !r.URL.Query().Has("force") {
		return "", amqp.Errorf(amqp.PreconditionFailed, "queues that have no majority without node %q: %d, such as %q: "+
			"start the nodes that are down, or use --force", member.Name, len(stranded), stranded[0].Name)
	}
	_, err = n.cluster.Submit(r.Context(), topology.RemoveMember{Node: member.ID})
	return "", err
}

func (n *Node) hasSuccessor(member topology.Member) bool {
	return slices.ContainsFunc(n.table.Members(), func(other topology.Member) bool {
		return other.ID != member.ID && other.Live && !other.Draining && !other.Leaving
	})
}

// assignedTo counts the queues that a node would lead on waking, and that another replica could.
func (n *Node) assignedTo(node ids.Node) (count uint64) {
	for queue := range n.table.Queues() {
		if len(queue.Replicas) > 1 && queue.Replicas[0].Node == node {
			count++
		}
	}
	return count
}

// strandedWithout lists the queues that could not replace their replica on a node that is down.
func (n *Node) strandedWithout(down ids.Node) (stranded []*topology.Queue) {
	for queue := range n.table.Queues() {
		affected, running := false, 0
		for _, replica := range queue.Replicas {
			affected = affected || replica.Node == down
			if n.mesh.Reachable(replica.Node) {
				running++
			}
		}
		if affected && running <= len(queue.Replicas)/2 && !queue.Exclusive() {
			stranded = append(stranded, queue)
		}
	}
	return stranded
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
	refusal, refused := errors.AsType[*amqp.Error](err)
	switch {
	case !refused:
		answerJSON(w, http.StatusServiceUnavailable, map[string]string{
			"error": "unavailable", "reason": "the cluster did not answer (" + err.Error() + "): check that most nodes run, then ask again",
		})
	case refusal.Code == amqp.NotFound:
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
