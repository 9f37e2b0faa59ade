package cluster

import (
	"github.com/trefoil-mq/trefoil/cluster/internal/datadir"
	"github.com/trefoil-mq/trefoil/internal/ids"
)

// Directory is a node's locked data directory. It serves one Start: open it again for the next.
type Directory struct{ dir *datadir.Dir }

// OpenDirectory creates or checks a data directory and locks it. An empty name stands for the one in the
// directory, or for the host's if the directory is new.
func OpenDirectory(dir, name string) (*Directory, error) {
	opened, err := datadir.Open(dir, name)
	if err != nil {
		return nil, err
	}
	return &Directory{dir: opened}, nil
}

// Node is the id of the node that the directory belongs to.
func (d *Directory) Node() ids.Node { return d.dir.Node() }

// Name is that node's name.
func (d *Directory) Name() string { return d.dir.Identity().Name }

// IsNew reports whether the node's id was made when the directory was opened.
func (d *Directory) IsNew() bool { return d.dir.New }

// GiveIn drops the cluster that the node founded by mistake, with its queues. At its next start the node
// joins the one that claimed it. Call it after the Close of the cluster and of the queues' log.
func (d *Directory) GiveIn(claim *Claim) error {
	if err := d.dir.RemoveLog(); err != nil {
		return err
	}
	return d.dir.ChangeCluster(claim.by)
}

// Close releases the directory. Call it after the cluster's Close.
func (d *Directory) Close() error { return d.dir.Close() }

// EmptyIfVacated empties a directory whose node was removed after it had handed over every replica.
func EmptyIfVacated(path string) (emptied bool, err error) {
	if !datadir.Exists(path) {
		return false, nil
	}
	dir, err := datadir.Open(path, "")
	if err != nil {
		return false, err
	}
	defer dir.Close()
	if !dir.Identity().Vacated {
		return false, nil
	}
	return true, dir.Empty()
}
