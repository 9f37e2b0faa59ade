package faults

import (
	"time"

	"github.com/trefoil-mq/trefoil/tests/chaos/internal/netlab"
	"github.com/trefoil-mq/trefoil/tests/internal/testbed"
)

const (
	// Forgetting is how long memberlist needs to declare a node dead and then forget it.
	Forgetting = 45 * time.Second

	flaps       = 5
	lossPercent = 15
)

func (k *strike) isolation(percent int) []netlab.Loss {
	return netlab.Between(percent, k.victim.Index(), k.others[0].Index(), k.others[1].Index())
}

// drop holds the losses and then heals them.
func (k *strike) drop(losses []netlab.Loss, working ...*testbed.Node) error {
	k.note("dropping %v", losses)
	if err := k.Lab.Drop(losses...); err != nil {
		return err
	}
	if err := k.hold(working...); err != nil {
		return err
	}
	return k.Lab.Drop()
}

func (k *strike) cutNode() error {
	k.expose(k.victim)
	return k.drop(k.isolation(100), k.others...)
}

// cutLink leaves both ends in reach of a majority, so both must work, if on new connections.
func (k *strike) cutLink() error {
	k.expose(k.victim, k.others[0])
	return k.drop(netlab.Between(100, k.victim.Index(), k.others[0].Index()), k.Cluster.Nodes()...)
}

// cutDirection makes the victim deaf or mute, towards one node or both.
func (k *strike) cutDirection() error {
	deaf, peers, working := k.random.IntN(2) == 0, k.others, k.others
	k.expose(k.victim)
	if k.random.IntN(2) == 0 {
		peers, working = k.others[:1], k.Cluster.Nodes()
		k.expose(peers...)
	}
	var losses []netlab.Loss
	for _, peer := range peers {
		loss := netlab.Loss{From: k.victim.Index(), To: peer.Index(), Percent: 100}
		if deaf {
			loss.From, loss.To = loss.To, loss.From
		}
		losses = append(losses, loss)
	}
	return k.drop(losses, working...)
}

func (k *strike) flap() error {
	k.expose(k.victim)
	for range flaps {
		for _, losses := range [][]netlab.Loss{k.isolation(100), nil} {
			if err := k.Lab.Drop(losses...); err != nil {
				return err
			}
			time.Sleep(k.upTo(1500 * time.Millisecond))
		}
	}
	return nil
}

func (k *strike) losePackets() error {
	k.expose(k.victim)
	return k.drop(k.isolation(lossPercent), k.others...)
}

// cutAndKill swaps the majority: the victim returns, behind, just as a node that went on dies.
func (k *strike) cutAndKill() error {
	if err := k.cutNode(); err != nil {
		return err
	}
	k.expose(k.others[1])
	k.kill(k.others[0])
	if err := k.AwaitProgress(k.victim, k.others[1]); err != nil {
		return err
	}
	return k.others[0].Start()
}

func (k *strike) cutLong() error {
	k.expose(k.victim)
	if err := k.Lab.Drop(k.isolation(100)...); err != nil {
		return err
	}
	time.Sleep(Forgetting)
	if err := k.AwaitProgress(k.others...); err != nil {
		return err
	}
	return k.Lab.Drop()
}
