package stompfront

import (
	"cmp"
	"errors"
	"fmt"
	"strings"

	"github.com/trefoil-mq/trefoil/broker"
	"github.com/trefoil-mq/trefoil/broker/front"
	"github.com/trefoil-mq/trefoil/internal/errs"
	"github.com/trefoil-mq/trefoil/internal/ids"
	"github.com/trefoil-mq/trefoil/internal/queue"
	"github.com/trefoil-mq/trefoil/internal/stomp"
	"github.com/trefoil-mq/trefoil/internal/topology"
)

// Options are what an operator may choose.
type Options struct {
	// VHost is that of a client which names no host. Empty is the default one.
	VHost string
}

// Web is STOMP over WebSockets. Each frame is a message of its own, as many clients need, and is binary only if it must be.
var Web = front.Web{Subprotocols: []string{"v12.stomp", "v11.stomp", "v10.stomp"}, Cut: stomp.Cut}

// Serve starts to accept connections.
func (o Options) Serve(config front.Config) *front.Server {
	o.VHost = cmp.Or(o.VHost, topology.DefaultVHost)
	return front.Serve(config, func(conn *front.Conn) { (&connection{Conn: conn, options: &o}).serve() })
}

// connection is one client's. All but what a subscription says belongs to the goroutine that reads.
type connection struct {
	*front.Conn
	options *Options
	// These two are set before anything else runs.
	version stomp.Version
	session string

	frame         stomp.Frame
	channel       *broker.Channel
	receipts      *front.Receipts[receipt]
	declared      map[string]ids.Queue // by destinations of the form /queue/
	subscriptions subscriptions
	settlements   front.Settlements
	transactions  map[string]*transaction
}

// mistake is an ERROR frame in the protocol's own words. The connection outlives it unless it is fatal, as in RabbitMQ.
type mistake struct {
	summary, detail string
	fatal           bool
}

func (m mistake) Error() string { return m.summary + ": " + m.detail }

func mistakef(summary, format string, args ...any) mistake {
	return mistake{summary: summary, detail: fmt.Sprintf(format, args...)}
}

func fatalf(summary, format string, args ...any) mistake {
	return mistake{summary, fmt.Sprintf(format, args...), true}
}

// maxReceipt bounds the id of a receipt, a transaction or a subscription, in bytes.
const maxReceipt = 255

func (c *connection) serve() {
	if c.Curt = true; !c.Greet(func(cause error) []byte { return c.errorFrame(cause, "") }) {
		return
	}
	for gone := false; !gone; {
		err := c.read()
		if err == nil {
			err = c.handle(&c.frame)
		}
		gone = c.report(err)
	}
	c.Leaving.Store(true)
	if c.Stop(); c.Core != nil {
		c.settlements.Flush()
		c.abortAll()
		c.CloseCore()
	}
}

// report tells the client of an error, after the receipts that it is owed, and says whether the connection is over.
func (c *connection) report(err error) (gone bool) {
	if err == nil || errors.Is(err, front.ErrGone) {
		return err != nil
	}
	if c.settlements.Flush(); c.receipts != nil && c.receipts.AwaitAll() != nil {
		return true
	}
	frame := c.errorFrame(err, c.frame.Get("receipt"))
	if m, own := errors.AsType[mistake](err); own && !m.fatal && c.Core != nil {
		c.LogRefusal(errs.Invalid, "refused a STOMP frame", "reason", err.Error())
		c.Out.Send(frame)
		return false
	}
	c.AbortWith(err, frame)
	return true
}

var kindNames = map[errs.Kind]string{
	errs.Disconnected: "connection_forced", errs.Forbidden: "access_refused", errs.NotFound: "not_found", errs.Locked: "resource_locked",
	errs.Invalid: "precondition_failed", errs.Malformed: "frame_error", errs.Overloaded: "resource_error", errs.NotAllowed: "not_allowed", errs.Unsupported: "not_implemented",
}

// errorFrame words a refusal by the core as AMQP does.
func (c *connection) errorFrame(cause error, receipt string) []byte {
	m, own := errors.AsType[mistake](cause)
	if !own {
		m.summary = cmp.Or(kindNames[errs.KindOf(cause)], "internal_error")
		m.detail = strings.ToUpper(m.summary) + " - " + cause.Error()
	}
	f := stomp.Frame{Command: "ERROR", Body: []byte(strings.ToValidUTF8(m.detail, "?") + "\n")}
	f.Add("message", m.summary)
	f.Add("content-type", "text/plain")
	if f.Add("version", "1.0,1.1,1.2"); receipt != "" && len(receipt) <= maxReceipt {
		f.Add("receipt-id", receipt)
	}
	return f.Append(nil, c.version)
}

var handlers = map[string]func(*connection, *stomp.Frame) error{
	"SUBSCRIBE": (*connection).subscribe, "UNSUBSCRIBE": (*connection).unsubscribe, "ACK": (*connection).settle, "NACK": (*connection).settle,
	"BEGIN": (*connection).begin, "COMMIT": (*connection).commit, "ABORT": (*connection).abort,
}

func (c *connection) handle(f *stomp.Frame) error {
	owed, handler := receipt{id: strings.Clone(f.Get("receipt"))}, handlers[f.Command]
	switch connects := f.Command == "CONNECT" || f.Command == "STOMP"; {
	case c.Closing():
		return front.ErrGone
	case len(owed.id) > maxReceipt:
		return fatalf("Invalid header", "The receipt has %d bytes, expected at most %d.", len(owed.id), maxReceipt)
	case connects && c.Core == nil:
		return c.connect(f)
	case c.Core == nil:
		return fatalf("Illegal command", "You must log in using CONNECT first")
	case f.Command == "SEND":
		return c.send(f, owed)
	case f.Command == "DISCONNECT":
		return c.disconnect(owed.id)
	case handler == nil:
		return fatalf("Bad command", "Could not interpret command %.40q", f.Command)
	}
	if err := handler(c, f); err != nil || owed.id == "" {
		return err
	}
	c.settlements.Flush()
	return c.receipts.Follow(owed)
}

// receipt is what a frame is owed. Every SEND has one, even without an id, so that later ones wait for it.
type receipt struct {
	id string
	// vital means that the client must hear of a refusal though it has not asked, because a transaction rests on it.
	vital bool
}

// answer runs on a goroutine of the core.
func (c *connection) answer(r receipt, outcome queue.Outcome) {
	switch refused := outcome != queue.Stored && outcome != queue.Unroutable; {
	case refused && (r.id != "" || r.vital):
		refusal := fatalf("Message refused", "A queue is full, or has lost a majority of its copies.")
		c.AbortWith(refusal, c.errorFrame(refusal, r.id))
	case r.id != "":
		c.Out.Encode(func(b *front.Buffer) { b.Bytes = c.appendReceipt(b.Bytes, r.id) })
	}
}

func (c *connection) appendReceipt(dst []byte, receipt string) []byte {
	return (&stomp.Frame{Command: "RECEIPT", Headers: []stomp.Header{{Name: "receipt-id", Value: receipt}}}).Append(dst, c.version)
}

// disconnect answers last of all, when the client's acknowledgements are committed too.
func (c *connection) disconnect(receipt string) error {
	if c.settlements.Flush(); receipt != "" && c.receipts.AwaitAll() == nil && !c.Closing() {
		c.AnswerClose(c.appendReceipt(nil, receipt))
	}
	return front.ErrGone
}
