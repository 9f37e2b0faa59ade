package node

import (
	"time"

	"github.com/trefoil-mq/trefoil/internal/clock"
	"github.com/trefoil-mq/trefoil/internal/format"
)

func (n *Node) openClock() (err error) {
	opened, advanced := time.Now(), n.config.Advanced
	if advanced == nil {
		advanced = func() time.Duration { return 0 }
	}
	wall := n.config.Now
	if wall == nil {
		wall = time.Now
	}
	config := clock.Config{
		Dir: n.config.Data, Self: n.directory.Node(), Mesh: n.mesh, Logger: n.logger,
		Wall: func() time.Time { return wall().Add(advanced()) }, Elapsed: func() time.Duration { return time.Since(opened) + advanced() },
	}
	if n.clock, err = clock.Open(config); err == nil {
		n.atClose(n.clock.Close)
	}
	return err
}

func (n *Node) clockRole() clock.Role {
	status, voters := n.cluster.Status(), 0
	for _, member := range status.Members {
		if member.Voter {
			voters++
		}
	}
	return clock.Role{
		Decides: status.Leased && status.Leader == status.Self, Alone: voters == 1,
		Mixed: status.Leased && status.Format < format.Second,
	}
}

// ClockAdvanced follows a change of Config.Advanced.
func (n *Node) ClockAdvanced() {
	n.queues.ClockMoved()
	n.stats.ClockMoved()
}
