// Package amqpfront serves AMQP 0-9-1 and 1.0 on the same listeners. A client's first eight bytes
// say which it speaks, and each has a package below this one. It is no API.
package amqpfront

import (
	"github.com/trefoil-mq/trefoil/amqpfront/amqp091"
	"github.com/trefoil-mq/trefoil/amqpfront/amqp10"
	"github.com/trefoil-mq/trefoil/broker/front"
	wire "github.com/trefoil-mq/trefoil/internal/amqp10"
	"github.com/trefoil-mq/trefoil/internal/frame"
)

// header09 is that of AMQP 0-9, which old py-amqp sends.
const header09 = "AMQP\x01\x01\x00\x09"

// Serve starts to accept connections.
func Serve(config front.Config) *front.Server { return front.Serve(config, serve) }

func serve(c *front.Conn) {
	header, err := c.In.Take(len(frame.ProtocolHeader))
	if err != nil {
		return
	}
	switch string(header) {
	case frame.ProtocolHeader, header09:
		amqp091.Serve(c)
	case wire.SASLHeader:
		amqp10.Serve(c)
	case wire.Header: // The answer tells it that it must log in.
		c.Log("refused an AMQP 1.0 client that did not begin with SASL")
		c.Out.Send([]byte(wire.SASLHeader))
	default:
		c.Out.Send([]byte(frame.ProtocolHeader))
	}
}
