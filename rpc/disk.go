package rpc

import (
	"errors"

	"github.com/trefoil-mq/trefoil/internal/ids"
	"github.com/trefoil-mq/trefoil/internal/pb/rpcpb"
	"github.com/trefoil-mq/trefoil/internal/peer"
)

var (
	errWithdrawn     = errors.New("this node's disk hangs")
	errIsolated      = errors.New("this node is cut off")
	errPeerWithdrawn = errors.New("its disk hangs")
)

// SetDisk sets what pings say of this node's disk. While that is Withdrawn no peering forms, and each
// peering that is up ends with a ping that says why.
func (m *Mesh) SetDisk(disk peer.Disk) {
	// The others decide within a few ticks what to do about a stall, so they hear of one at once.
	if m.disk.Store(&disk); disk.Waiting == 0 || disk.Stalled == 0 {
		return
	}
	for _, r := range m.view.Load().remotes {
		if _, latest := r.current(); latest != nil {
			select {
			case latest.pingNow <- struct{}{}:
			default:
			}
		}
	}
}

// Disk is the last that a node, which may be this one, said of its disk. It takes no lock.
func (m *Mesh) Disk(node ids.Node) peer.Disk {
	if node == m.self {
		return *m.disk.Load()
	}
	if r := m.view.Load().remotes[node]; r != nil {
		return diskOf(r.disk.Load())
	}
	return peer.Disk{}
}

// Isolate ends every peering and refuses new ones, as a cut of the network would, or undoes that.
func (m *Mesh) Isolate(isolated bool) {
	m.isolated.Store(isolated)
	for _, r := range m.view.Load().remotes {
		if _, latest := r.current(); latest != nil && isolated {
			latest.fail(errIsolated)
		}
	}
}

func (m *Mesh) withdrawn() bool { return m.disk.Load().Withdrawn || m.isolated.Load() }

// encodeDisk gives nil for a disk that is well and idle, which keeps most pings small.
func encodeDisk(d peer.Disk) *rpcpb.Disk {
	if d == (peer.Disk{}) {
		return nil
	}
	return &rpcpb.Disk{Waiting: d.Waiting, Stalled: d.Stalled, Slow: d.Slow, Hung: d.Hung, Yields: d.Yields, Withdrawn: d.Withdrawn}
}

func diskOf(d *rpcpb.Disk) peer.Disk {
	return peer.Disk{
		Waiting: d.GetWaiting(), Stalled: d.GetStalled(),
		Slow: d.GetSlow(), Hung: d.GetHung(), Yields: d.GetYields(), Withdrawn: d.GetWithdrawn(),
	}
}
