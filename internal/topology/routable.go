package topology

import "github.com/trefoil-mq/trefoil/internal/amqp"

// Routable is what routing needs to know of a message. Routing keeps no reference to it.
type Routable struct {
	Exchange, Key []byte
	ExtraKeys     []string         // from the CC and BCC headers
	Properties    *amqp.Properties // may be nil
	Published     bool             // by a client, so the exchange counts it
}
