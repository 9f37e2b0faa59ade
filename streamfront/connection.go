package streamfront

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"sync"

	"github.com/trefoil-mq/trefoil/broker"
	"github.com/trefoil-mq/trefoil/broker/auth"
	"github.com/trefoil-mq/trefoil/broker/front"
	"github.com/trefoil-mq/trefoil/internal/errs"
	"github.com/trefoil-mq/trefoil/internal/ids"
	"github.com/trefoil-mq/trefoil/internal/seqmap"
	wire "github.com/trefoil-mq/trefoil/internal/streamframe"
)

// Serve starts to accept connections.
func Serve(config front.Config) *front.Server { return front.Serve(config, serve) }

// connection is one client's.
type connection struct {
	*front.Conn
	// These are the reading goroutine's.
	principal *auth.Principal
	version   uint16 // of the frame that is being handled
	channel   *broker.Channel
	core      *broker.Publisher
	reviewed  ids.Version // of the table; the ticker's own

	mu            sync.Mutex
	knowsNewest   bool // the client takes version 2 of Deliver
	publishers    map[uint8]*publisher
	unconfirmed   seqmap.Map[publish] // by token
	tokens        uint64
	subscriptions map[uint8]*subscription
	updates       uint32 // the correlation id of our last request
}

// fault is a reason to close a connection that has a code of its own.
type fault struct {
	code wire.Code
	text string
}

func (f fault) Error() string { return f.text }

// frameOverhead is what a frame may take beyond the largest message, in bytes.
const frameOverhead = 64 << 10

func serve(conn *front.Conn) {
	c := &connection{Conn: conn, publishers: map[uint8]*publisher{}, subscriptions: map[uint8]*subscription{}}
	c.Listing.Protocol = "stream"
	if !c.Greet(farewell) {
		return
	}
	for err := error(nil); !errors.Is(err, front.ErrGone); {
		var frame []byte
		if frame, err = c.next(); err == nil {
			err = c.handle(frame)
		}
		if err != nil && !errors.Is(err, front.ErrGone) {
			c.Abort(err)
		}
	}
	c.Leaving.Store(true)
	if c.Stop(); c.Core != nil {
		c.CloseCore()
	}
}

func farewell(cause error) []byte {
	code := codeOf(cause)
	if errs.KindOf(cause) == errs.Disconnected {
		code = wire.OK // As RabbitMQ says it, and clients then reconnect.
	}
	return wire.Begin(nil, wire.Close).U32(1).Code(code).Text(cause.Error()).End()
}

var codes = map[errs.Kind]wire.Code{
	errs.Forbidden: wire.AccessRefused, errs.NotFound: wire.NoStream, errs.Failed: wire.NotAvailable, errs.Disconnected: wire.NotAvailable,
	errs.Invalid: wire.PreconditionFailed, errs.Locked: wire.PreconditionFailed, errs.NotAllowed: wire.PreconditionFailed, errs.Unsupported: wire.PreconditionFailed,
}

// codeOf is the one place that gives an error its code.
func codeOf(err error) wire.Code {
	switch f, isFault := errors.AsType[fault](err); {
	case err == nil:
		return wire.OK
	case isFault:
		return f.code
	case errors.Is(err, broker.ErrExists):
		return wire.StreamExists
	}
	return cmp.Or(codes[errs.KindOf(err)], wire.InternalError)
}

// next returns a frame without its size. It stays good until the next call.
func (c *connection) next() ([]byte, error) {
	if err := c.Admit(0); err != nil {
		return nil, err
	}
	head, err := c.Take(wire.SizeBytes)
	if err != nil {
		return nil, err
	}
	size, most := int(binary.BigEndian.Uint32(head)), c.MaxHandshakeFrame()
	if c.Core != nil {
		most = max(c.Broker().MaxMessageSize(), frameMax) + frameOverhead
	}
	if size > most {
		c.Abort(fault{wire.FrameTooLarge, fmt.Sprintf("a frame has %d bytes, expected at most %d", size, most)})
		_, _ = io.Copy(io.Discard, c.In) // Until the client has read that, or its time is up.
		return nil, front.ErrGone
	}
	return c.Take(size)
}

// A handler reads a command's fields. It acts only if all were there, and an error closes the connection.
type handler struct {
	handle func(*connection, *wire.Reader) error
	early  bool // it is allowed before the connection is open
}

var handlers = map[wire.Key]handler{
	wire.PeerProperties: {(*connection).introduce, true}, wire.SASLHandshake: {(*connection).offerMechanisms, true},
	wire.SASLAuthenticate: {(*connection).authenticate, true}, wire.Open: {(*connection).open, true},
	wire.Tune: {(*connection).tune, true}, wire.Tune | wire.Response: {(*connection).tune, true},
	wire.CommandVersions: {(*connection).exchangeVersions, true}, wire.Close: {(*connection).close, true},
	wire.Heartbeat: {func(*connection, *wire.Reader) error { return nil }, true},

	wire.DeclarePublisher: {handle: (*connection).declarePublisher}, wire.DeletePublisher: {handle: (*connection).deletePublisher},
	wire.Publish: {handle: (*connection).publish}, wire.QuerySequence: {handle: (*connection).querySequence},

	wire.Subscribe: {handle: (*connection).subscribe}, wire.Unsubscribe: {handle: (*connection).unsubscribe},
	wire.Credit: {handle: (*connection).credit}, wire.ConsumerUpdate | wire.Response: {handle: (*connection).takeUpdate},
	wire.StoreOffset: {handle: (*connection).storeOffset}, wire.QueryOffset: {handle: (*connection).queryOffset},

	wire.Create: {handle: (*connection).create}, wire.Delete: {handle: (*connection).delete},
	wire.CreateSuperStream: {handle: (*connection).createSuperStream}, wire.DeleteSuperStream: {handle: (*connection).deleteSuperStream},
	wire.Metadata: {handle: (*connection).metadata}, wire.Stats: {handle: (*connection).stats},
	wire.Route: {handle: (*connection).route}, wire.Partitions: {handle: (*connection).partitions},
}

func (c *connection) handle(frame []byte) error {
	r := wire.Reader{Rest: frame}
	key := wire.Key(r.U16())
	c.version = r.U16()
	h, known := handlers[key]
	switch {
	case c.Closing() && key&^wire.Response == wire.Close:
		return front.ErrGone
	case c.Closing():
		return nil
	case !known || c.version < 1 || c.version > highestVersion(key):
		return fault{wire.UnknownFrame, fmt.Sprintf("the command %#x is unknown in version %d", uint16(key), c.version)}
	case !h.early && c.Core == nil:
		return fault{wire.AccessRefused, fmt.Sprintf("the command %#x came before the connection was open", uint16(key))}
	}
	if err := h.handle(c, &r); err != nil || !r.Failed {
		return err
	}
	return fault{wire.UnknownFrame, fmt.Sprintf("the command %#x is cut short, or has more than %d elements in an array", uint16(key), wire.MaxElements)}
}

func highestVersion(key wire.Key) uint16 {
	if key == wire.Publish || key == wire.Deliver {
		return 2
	}
	return 1
}

// wait runs what may need the cluster. The protocol has only codes, so a refusal's reason goes to the log.
func (c *connection) wait(what string, do func(context.Context) error) error {
	err := c.Wait(do)
	if kind := errs.KindOf(err); kind != 0 && kind != errs.NotFound && !errors.Is(err, broker.ErrExists) {
		c.LogRefusal(kind, "refused to "+what, "reason", err.Error())
	}
	return err
}

// answer begins the response to a request.
func answer(key wire.Key, correlation uint32, err error) wire.Writer {
	return wire.Begin(nil, key|wire.Response).U32(correlation).Code(codeOf(err))
}

func (c *connection) send(frame wire.Writer) { c.Out.Send(frame.End()) }

// tick drops the publishers of streams that have been deleted. Subscriptions hear of that themselves.
func (c *connection) tick() {
	if version := c.Broker().TableVersion(); version != c.reviewed {
		c.reviewed = version
		c.mu.Lock()
		defer c.mu.Unlock()
		for _, p := range c.publishers {
			if !c.Core.Exists(p.stream) {
				c.dropStream(p.stream.Name)
			}
		}
	}
}

// dropStream ends all that the connection does with a stream, which is what a client takes the notice for. It needs the mutex.
func (c *connection) dropStream(name string) {
	for id, p := range c.publishers {
		if p.stream.Name == name {
			delete(c.publishers, id)
		}
	}
	for _, s := range c.subscriptions {
		if s.stream == name {
			s.end()
		}
	}
	c.listPublishers()
	c.send(wire.Begin(nil, wire.MetadataUpdate).Code(wire.NotAvailable).Text(name))
}
