package stats

import (
	"errors"
	"fmt"

	"github.com/trefoil-mq/trefoil/broker/activity"
	"github.com/trefoil-mq/trefoil/internal/ids"
	"github.com/trefoil-mq/trefoil/internal/topology"
)

// Clients holds the open connections of the nodes that answered.
type Clients map[topology.Owner]*activity.Connection

func mergeClients(answers map[ids.Node][]activity.Connection) Clients {
	all := Clients{}
	for _, connections := range answers {
		for i := range connections {
			all[connections[i].Owner] = &connections[i]
		}
	}
	return all
}

// CloseConnections ends the selected connections on every reachable node, and tells them the reason.
func (c *Collector) CloseConnections(selection activity.Selection, reason string) error {
	nodes := []ids.Node{selection.Owner.Sender.Node}
	if nodes[0] == 0 {
		nodes = append([]ids.Node{c.config.Self}, c.config.Mesh.Peers()...)
	}
	var failures []error
	for _, node := range nodes {
		if _, err := ask[bool](c, node, question{Subject: closeConnections, Selection: selection, Reason: reason}); err != nil {
			member, _ := c.config.Table.Member(node)
			failures = append(failures, fmt.Errorf("node %s did not answer, so its connections may still be open: %w", member.Name, err))
		}
	}
	return errors.Join(failures...)
}

// Reader is a consumer of a stream. Its name is unique within its connection.
type Reader struct {
	activity.Consumer
	Connection, Name string
}

// LocalReaders lists those of this node. It costs nothing while there are none.
func (c *Collector) LocalReaders() (readers []Reader) {
	for _, conn := range c.config.Registry.ConnectionsReading() {
		for _, ch := range conn.Channels {
			for _, consumer := range ch.Consumers {
				if consumer.Reading != nil {
					readers = append(readers, Reader{consumer, conn.Name(), fmt.Sprintf("%d.%d", ch.Number, consumer.ID)})
				}
			}
		}
	}
	return readers
}
