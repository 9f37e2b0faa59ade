package client

import (
	"bytes"
	"cmp"
	"context"
	"io"
	"net"
	"time"

	"github.com/trefoil-mq/trefoil/broker"
	"github.com/trefoil-mq/trefoil/internal/amqp"
	"github.com/trefoil-mq/trefoil/internal/frame"
	"github.com/trefoil-mq/trefoil/internal/link"
)

var errNotAMQP = noGreeting(nil, "AMQP 0-9-1")

// Dial connects and logs in. The broker shows the connection under the name. A nil dial uses the network.
func Dial(ctx context.Context, uri link.URI, name string, dial DialFunc) (*Conn, error) {
	c := &Conn{answers: make(chan answer, 1)}
	if err := c.connect(ctx, uri, dial, func() (pulse, error) {
		interval, err := c.logIn(c.stream, uri, name)
		return pulse{frame.Heartbeat(), interval / 2, 2 * interval}, err
	}, c.read); err != nil {
		return nil, err
	}
	return c, nil
}

func (c *Conn) logIn(stream net.Conn, uri link.URI, name string) (heartbeat time.Duration, _ error) {
	c.reader.frames, c.reader.fill = frame.NewReader(c.in, frame.MaxSize), c.fill
	c.reader.assembler = frame.Assembler{MaxBody: broker.HighestMaxMessageSize, MaxPartial: broker.HighestMaxMessageSize + 2*frame.MaxSize, Client: true}
	arguments, err := c.negotiate(stream, []byte(frame.ProtocolHeader), frame.ConnectionStart)
	server, decodeErr := frame.DecodeStart(arguments)
	if err != nil || decodeErr != nil {
		return 0, noGreeting(err, "AMQP 0-9-1")
	}
	c.cluster, _ = server["cluster_name"].(string)
	if arguments, err = c.negotiate(stream, introduction(uri, name).Encode(), frame.ConnectionTune); err != nil {
		return 0, err
	}
	offer, err := frame.DecodeTuning(arguments)
	if err != nil {
		return 0, err
	}
	terms := frame.Tuning{ChannelMax: channel, FrameMax: max(lower(offer.FrameMax, frame.MaxSize), frame.MinSize)}
	terms.Heartbeat = lower(offer.Heartbeat, uint16(uri.Heartbeat/time.Second))
	c.frameMax = int(terms.FrameMax)
	_, err = c.negotiate(stream, append(frame.TuneOK(terms), frame.Open(uri.VHost)...), frame.ConnectionOpenOK)
	return time.Duration(terms.Heartbeat) * time.Second, err
}

// lower takes zero for no bound.
func lower[T uint16 | uint32](a, b T) T { return min(cmp.Or(a, b), cmp.Or(b, a)) }

func introduction(uri link.URI, name string) frame.StartOK {
	m := frame.StartOK{Mechanism: "PLAIN", Response: []byte("\x00" + uri.User + "\x00" + uri.Password), Properties: amqp.Table{
		"product": "Trefoil", "connection_name": name,
		"capabilities": amqp.Table{"authentication_failure_close": true, "basic.nack": true, "connection.blocked": true, "consumer_cancel_notify": true},
	}}
	if uri.External {
		m.Mechanism, m.Response = "EXTERNAL", nil
	}
	return m
}

// negotiate is one step of the handshake, before the connection's goroutines run.
func (c *Conn) negotiate(stream io.Writer, request []byte, expected frame.Method) ([]byte, error) {
	if _, err := stream.Write(request); err != nil {
		return nil, err
	}
	switch command, err := c.reader.next(func() {}); {
	case err != nil:
		return nil, err
	case command.Method == frame.ConnectionClose:
		return nil, refusal(command)
	case command.Method != expected:
		return nil, errNotAMQP
	default:
		return bytes.Clone(command.Arguments), nil
	}
}
