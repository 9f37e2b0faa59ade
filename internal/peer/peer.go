// Package peer is the vocabulary of messages between nodes. Package rpc carries them.
package peer

import (
	"context"
	"errors"

	"github.com/trefoil-mq/trefoil/internal/ids"
)

// Topic selects the handler of a message or call. The values are on the wire.
type Topic uint32

// The topics, by the package that handles them.
const (
	Queues    Topic = 1  // raftq
	Replies   Topic = 2  // broker
	Cluster   Topic = 3  // cluster
	Admin     Topic = 4  // node
	Alarms    Topic = 5  // alarm
	Drain     Topic = 6  // node
	Usage     Topic = 7  // broker
	Clock     Topic = 8  // clock
	Pauses    Topic = 9  // broker
	Events    Topic = 10 // event
	Endpoints Topic = 11 // broker
	Relays    Topic = 12 // broker
	Claims    Topic = 13 // broker
)

// Message is a small head, by convention a protobuf message, and bulk bytes that travel
// without being marshalled. Neither may change after it is handed over.
type Message struct {
	Head  []byte
	Blobs [][]byte
}

// Handler takes one-way messages in the order in which a peer sent them. It owns the message.
// It runs on the peer's receive loop, so it must not block.
type Handler func(from ids.Node, message Message)

// Responder answers a call on a goroutine of its own. The caller gets the text of its error.
type Responder func(ctx context.Context, from ids.Node, request Message) (Message, error)

// ErrUnreachable means that a peer is suspected or unknown. A call may still have been handled.
var ErrUnreachable = errors.New("the peer is unreachable")
