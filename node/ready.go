package node

import (
	"context"
	"errors"
	"fmt"
	"net/http"
)

// AwaitReadyOrFailure is AwaitReady for an owner that does not yet watch Failures.
func (n *Node) AwaitReadyOrFailure(ctx context.Context) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	ready := make(chan error, 1)
	go func() { ready <- n.AwaitReady(ctx) }()
	select {
	case err := <-ready:
		return err
	case err := <-n.failures:
		return err
	}
}

// AwaitReady waits until the node has made its provisions and reaches its cluster's majority.
func (n *Node) AwaitReady(ctx context.Context) error {
	select {
	case <-n.provisioned:
		return n.cluster.AwaitLease(ctx)
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Ready says why clients should not be sent to this node, or nil.
func (n *Node) Ready() error {
	self, _ := n.table.Member(n.directory.Node())
	switch {
	case n.stopping.Load():
		return errors.New("the node is stopping")
	case n.mesh.Disk(n.directory.Node()).Hung:
		return errors.New("the node's disk hangs")
	case n.cluster.Claim() != nil:
		return n.claimed()
	case !n.cluster.Leased():
		return errors.New("the node has not reached a majority of its cluster: its log says what it waits for")
	case !n.isProvisioned():
		return errors.New("the node is still applying --default-user or --definitions")
	case self.Leaving:
		return errors.New("the node is being removed")
	case self.Draining:
		return errors.New("the node is drained: `trefoil resume` ends that")
	}
	return nil
}

// Replicated is Ready, and also says whether one of the node's replicas, or its catalog, is not yet a full, voting copy.
func (n *Node) Replicated() error {
	if err := n.Ready(); err != nil {
		return err
	}
	if err := n.cluster.Replicated(); err != nil {
		return err
	}
	return n.queues.Replicated()
}

func (n *Node) answerReady(w http.ResponseWriter, r *http.Request) {
	check := n.Ready
	if r.URL.Query().Has("replicas") {
		check = n.Replicated
	}
	w.Header().Set("Cache-Control", "no-store")
	if err := check(); err != nil {
		http.Error(w, err.Error(), http.StatusServiceUnavailable)
		return
	}
	fmt.Fprintln(w, "ready")
}

// answerLive depends on no other node: restarting this one would not bring them back.
func answerLive(w http.ResponseWriter, _ *http.Request) {
	w.Header().Set("Cache-Control", "no-store")
	fmt.Fprintln(w, "live")
}
