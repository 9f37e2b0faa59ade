package stats

import (
	"bytes"
	"context"
	"encoding/gob"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/trefoil-mq/trefoil/broker/activity"
	"github.com/trefoil-mq/trefoil/broker/history"
	"github.com/trefoil-mq/trefoil/internal/ids"
	"github.com/trefoil-mq/trefoil/internal/peer"
	"github.com/trefoil-mq/trefoil/internal/queue"
)

// question is the head of a call on peer.Admin. It and its answer are gobs: nothing here is stored,
// and gob skips the fields that another release added or dropped.
type question struct {
	Subject subject
	// Queue narrows aboutQueues to one, and names that of aboutLines.
	Queue    ids.Queue
	Link     ids.Link          // for restartLink
	Queues   []ids.Queue       // for aboutPublishers
	Messages []queue.MessageID // for aboutHolders
	Within   time.Duration     // for aboutChanges
	From     history.Subject   // for aboutHistory
	// For closeConnections.
	Selection activity.Selection
	Reason    string
}

type subject uint8

// The values are on the wire.
const (
	aboutNode subject = iota + 1
	aboutQueues
	aboutClients
	closeConnections
	aboutDiscards
	aboutExchanges
	aboutLines
	aboutLinks
	restartLink
	aboutLimitedQueues
	aboutOldLogins
	aboutPublishers
	aboutStuckConsumers
	aboutHolders
	aboutChanges
	aboutHistory
)

// askTimeout bounds the wait for a node that is connected but slow. The mesh gives up on a frozen one sooner.
const askTimeout = time.Second

func (c *Collector) answer(ctx context.Context, _ ids.Node, request peer.Message) (peer.Message, error) {
	q, err := decode[question](request)
	if err != nil {
		return peer.Message{}, err
	}
	switch q.Subject {
	case aboutNode:
		return encode(c.Local())
	case aboutQueues:
		return encode(c.reports(q.Queue))
	case aboutLimitedQueues:
		return encode(c.limitedReports())
	case aboutOldLogins:
		return encode(c.config.Registry.OldLogins())
	case aboutClients:
		return encode(c.config.Registry.Connections())
	case aboutPublishers:
		return encode(c.localPublishers(q.Queues))
	case aboutStuckConsumers:
		return encode(c.config.Registry.StuckConsumers())
	case aboutHolders:
		return encode(c.config.Registry.Holders(q.Queue, q.Messages))
	case aboutChanges:
		return encode(c.localChanges(q.Within))
	case aboutHistory:
		return encode(c.History.Page(q.From))
	case aboutDiscards:
		return encode(c.discards(ctx))
	case aboutExchanges:
		return encode(c.config.Table.Traffic())
	case aboutLines:
		if lines, ok := c.config.Replicas.Lines(q.Queue, rankedLines); ok {
			return encode(lines)
		}
		return peer.Message{}, errors.New("this node has no copy of the queue")
	case aboutLinks:
		return encode(c.LocalLinks())
	case restartLink:
		c.config.Links.Restart(q.Link)
		return encode(true)
	case closeConnections:
		c.config.Registry.CloseConnections(q.Selection, q.Reason)
		return encode(true)
	default:
		return peer.Message{}, fmt.Errorf("this node does not know question %d: upgrade it", q.Subject)
	}
}

// askAll returns the answers of the nodes that gave one, this one included.
func askAll[T any](c *Collector, q question) map[ids.Node]T {
	return askEach[T](c, func(ids.Node) question { return q })
}

func askEach[T any](c *Collector, questionFor func(ids.Node) question) map[ids.Node]T {
	var (
		asking  sync.WaitGroup
		mu      sync.Mutex
		answers = map[ids.Node]T{}
	)
	for _, node := range append([]ids.Node{c.config.Self}, c.config.Mesh.Peers()...) {
		asking.Go(func() {
			if answer, err := ask[T](c, node, questionFor(node)); err == nil {
				mu.Lock()
				defer mu.Unlock()
				answers[node] = answer
			}
		})
	}
	asking.Wait()
	return answers
}

func ask[T any](c *Collector, node ids.Node, q question) (answer T, err error) {
	message, err := encode(q)
	if err != nil {
		return answer, err
	}
	ctx, cancel := context.WithTimeout(context.Background(), askTimeout)
	defer cancel()
	if node == c.config.Self {
		message, err = c.answer(ctx, node, message) // However slow, this node is never left out.
	} else {
		message, err = c.config.Mesh.Call(ctx, node, peer.Admin, message)
	}
	if err != nil {
		return answer, err
	}
	return decode[T](message)
}

func encode[T any](value T) (peer.Message, error) {
	var head bytes.Buffer
	err := gob.NewEncoder(&head).Encode(value)
	return peer.Message{Head: head.Bytes()}, err
}

func decode[T any](message peer.Message) (value T, err error) {
	err = gob.NewDecoder(bytes.NewReader(message.Head)).Decode(&value)
	return value, err
}
