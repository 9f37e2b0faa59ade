package amqpfront

import (
	"context"
	"errors"
	"time"

	"github.com/trefoil-mq/trefoil/amqpfront/internal/frame"
	"github.com/trefoil-mq/trefoil/broker"
	"github.com/trefoil-mq/trefoil/broker/activity"
	"github.com/trefoil-mq/trefoil/internal/format"
	"github.com/trefoil-mq/trefoil/internal/ids"
	"github.com/trefoil-mq/trefoil/internal/queue"
)

// channel runs its commands in order, independently of the other channels. It is under its
// connection's mutex. A number that is opened again gets a new channel.
type channel struct {
	conn   *connection
	number uint16
	state  channelState

	running     frame.Method     // of the operation that runs, or zero
	runningSize int              // of its command, in bytes
	afterAnswer []byte           // frames to send when it ends
	backlog     []*frame.Command // parked behind it, or behind a publish that is held back
	closeParked bool
	gaveUp      bool   // a held publish was abandoned, so no later settlement may take effect
	lastQueue   string // the most recently declared
	requests    int    // cancels and flushes that queues have yet to answer

	traffic  activity.Traffic
	oversize oversize
	confirms confirms
	tx       *transaction // nil unless selected

	consumers map[string]*consumer
	replies   *broker.Mailbox // of the direct reply-to consumer, if there is one
	getSource *source         // of the last basic.get
	acknowledging
	prefetching
}

type channelState uint8

const (
	channelOpen    channelState = iota
	channelClosing              // we have sent channel.close
	channelCrossed              // and the client has sent its own
	channelClosed
)

// operationTimeout bounds a method's wait for the catalog or a queue. The connection then closes
// with an error that names what did not answer.
const operationTimeout = 30 * time.Second

var errNotOpen = frame.Errorf(frame.ChannelError, "expected 'channel.open'")

func (c *connection) channel(number uint16) *channel {
	if c.recent == nil || c.recent.number != number {
		c.recent = c.channels[number]
	}
	return c.recent
}

func (c *connection) handleChannelFrame(f frame.Frame) error {
	if c.state != running {
		return c.unexpectedMethod()
	}
	switch ch := c.channel(f.Channel); {
	case ch == nil && f.Method() != frame.ChannelOpen && f.Method() != frame.ChannelCloseOK:
		return errNotOpen
	case ch == nil || ch.state != channelOpen:
		c.assembler.Drop(f.Channel)
		c.abandonUnread(f)
		if f.Type != frame.TypeMethod || f.Method() == frame.BasicPublish {
			return nil
		}
	}
	command, err := c.assembler.Add(f)
	if command != nil {
		c.dispatch(command, false)
	}
	return err
}

// dispatch runs a command or parks it. Unless it is owned, it points into the read buffer.
func (c *connection) dispatch(command *frame.Command, owned bool) {
	publish := command.Method == frame.BasicPublish
	switch ch := c.channel(command.Channel); {
	case publish && (c.state != running || ch == nil || ch.state != channelOpen):
		c.abandon(command)
	case c.state != running:
	case ch == nil:
		c.openChannel(command)
	case ch.state != channelOpen:
		ch.handleWhileClosing(command)
	case ch.gaveUp && command.Method.Settles():
	case ch.mustWait():
		ch.park(command, owned)
	case publish && !c.mayPublish():
		ch.holdBack(command, owned)
	default:
		if err := ch.handle(command); err != nil {
			ch.fail(err, command.Method)
		} else if ch.busy() {
			ch.runningSize = command.Size()
			c.runningBytes += ch.runningSize
		}
	}
}

func (c *connection) openChannel(command *frame.Command) {
	switch {
	case command.Method == frame.ChannelCloseOK: // The late half of two closes that crossed.
	case command.Method != frame.ChannelOpen:
		c.abort(errNotOpen, command.Method)
	case len(c.channels) >= c.channelMax:
		c.abort(frame.Errorf(frame.NotAllowed, "number of channels opened (%d) has reached the negotiated channel_max (%d)",
			len(c.channels), c.channelMax), command.Method)
	default:
		ch := &channel{conn: c, number: command.Channel}
		ch.nextTimeout = never
		c.channels[ch.number] = ch
		c.counters.ChannelsOpened++
		ch.admit()
	}
}

func (ch *channel) handle(command *frame.Command) error {
	method, arguments := command.Method, command.Arguments
	if method == frame.BasicPublish {
		return ch.publish(command)
	}
	if method.Settles() {
		return ch.acknowledge(method, arguments)
	}
	afterAcks := len(ch.conn.settling) > 0
	ch.conn.sendSettlements() // Whatever follows must see their effect.
	switch method {
	case frame.ChannelOpen:
		return frame.Errorf(frame.ChannelError, "second 'channel.open' seen")
	case frame.ChannelFlow:
		return ch.flow(arguments)
	case frame.ChannelClose:
		return ch.close()
	case frame.AccessRequest:
		ch.reply(frame.AccessRequestOK) // A leftover of AMQP 0-8 that old clients still send.
		return nil
	case frame.ExchangeDeclare:
		return ch.declareExchange(arguments)
	case frame.ExchangeDelete:
		return ch.deleteExchange(arguments)
	case frame.ExchangeBind, frame.ExchangeUnbind, frame.QueueBind, frame.QueueUnbind:
		return ch.changeBinding(method, arguments)
	case frame.QueueDeclare:
		return ch.declareQueue(arguments)
	case frame.QueuePurge, frame.QueueDelete:
		return ch.emptyQueue(method, arguments)
	case frame.BasicQos:
		return ch.qos(arguments)
	case frame.BasicConsume:
		return ch.consume(arguments)
	case frame.BasicCancel:
		return ch.cancel(arguments, afterAcks)
	case frame.BasicGet:
		return ch.get(arguments)
	case frame.BasicRecover, frame.BasicRecoverAsync:
		return ch.recover(method, arguments)
	case frame.ConfirmSelect:
		return ch.selectConfirms(arguments)
	case frame.TxSelect:
		return ch.selectTx()
	case frame.TxCommit:
		return ch.commit()
	case frame.TxRollback:
		return ch.rollback()
	case frame.BasicCancelOK:
		return nil // Some clients answer our basic.cancel, although it asks for no answer.
	default:
		return refuseMethod(method, frame.Errorf(frame.CommandInvalid, "unimplemented method"))
	}
}

// refuseMethod tells a method that we lack from one that is only misplaced.
func refuseMethod(method frame.Method, misplaced error) error {
	if method.Known() {
		return misplaced
	}
	return frame.Errorf(frame.NotImplemented, "AMQP 0-9-1 has no method %d in class %d", uint16(method), method>>16)
}

// begin runs an operation that may wait, on a goroutine of its own but with the mutex held. The
// channel's later commands are parked until it returns. The channel may close during any wait.
func (ch *channel) begin(method frame.Method, operation func(context.Context) error) {
	c := ch.conn
	ch.running = method
	c.operations++
	c.server.tasks.Go(func() {
		ctx, cancel := context.WithTimeout(c.ctx, operationTimeout)
		defer cancel()
		c.mu.Lock()
		defer c.unlock()
		if err := operation(ctx); err != nil && c.ctx.Err() == nil {
			ch.fail(err, method)
		}
		if len(ch.afterAnswer) > 0 {
			ch.send(ch.afterAnswer)
		}
		c.runningBytes -= ch.runningSize
		ch.running, ch.runningSize, ch.afterAnswer = 0, 0, nil
		c.operations--
		ch.replay()
	})
}

func (ch *channel) busy() bool { return ch.running != 0 }

func (ch *channel) send(frames []byte) {
	if ch.state == channelOpen {
		ch.conn.send(frames)
	}
}

func (ch *channel) reply(method frame.Method) { ch.send(frame.Reply(ch.number, method)) }

func (ch *channel) flow(arguments []byte) error {
	active, err := frame.DecodeFlag(arguments)
	if err != nil {
		return err
	}
	if !active {
		return frame.Errorf(frame.NotImplemented, "active=false")
	}
	ch.reply(frame.ChannelFlowOK)
	return nil
}

// close answers once the queues have committed what the channel did, so that the client's next
// step sees it through any node.
func (ch *channel) close() error {
	ch.release()
	answer := func() {
		ch.conn.appendConfirms()
		ch.reply(frame.ChannelCloseOK)
		ch.forget()
	}
	if ch.settled() {
		answer()
		return nil
	}
	ch.begin(frame.ChannelClose, func(context.Context) error {
		ch.conn.waitAtMost(settleTimeout, ch.settled)
		answer()
		return nil
	})
	return nil
}

// loggedChannelErrors is how many errors of one kind are logged in a minute.
const loggedChannelErrors = 10

type channelError struct {
	user, vhost string
	code        frame.Code
}

// fail closes the channel from our side, or the connection if the reply code demands it.
func (ch *channel) fail(err error, blamed frame.Method) {
	if ch.state != channelOpen {
		return
	}
	reason := replyFor(err)
	if reason.Code.ClosesConnection() {
		ch.conn.abort(reason, blamed)
		return
	}
	if c := ch.conn; c.server.channelErrors.Allow(channelError{c.client.User(), c.client.VHost(), reason.Code}) {
		c.log("closing a channel", "channel", ch.number, "reason", reason.Error())
	}
	ch.conn.appendConfirms()
	ch.send(frame.Close(ch.number, reason, blamed))
	ch.state = channelClosing
	ch.release()
	ch.replay()
}

func (ch *channel) handleWhileClosing(command *frame.Command) {
	switch {
	case command.Method == frame.ChannelCloseOK:
		ch.forget()
	case command.Method == frame.ChannelClose:
		ch.conn.send(frame.Reply(ch.number, frame.ChannelCloseOK))
		ch.state = channelCrossed
	case command.Method == frame.ChannelOpen && ch.state == channelCrossed:
		ch.forget()
		ch.conn.openChannel(command)
	}
}

func (ch *channel) forget() {
	if ch.conn.channels[ch.number] == ch {
		ch.countClose()
	}
	ch.state, ch.conn.recent = channelClosed, nil
	delete(ch.conn.channels, ch.number)
	ch.conn.client.CountChannels(len(ch.conn.channels))
}

// release gives back all that the channel holds. Consumers go first, or they would be handed the
// very messages that return.
func (ch *channel) release() {
	ch.stopConsumers()
	ch.discardTransaction()
	ch.conn.sendSettlements()
	touched := map[ids.Queue]*source{}
	if s := ch.lastSettled; s != nil {
		touched[s.queue.ID] = s
	}
	for tag, u := range ch.unacked.after(0) {
		touched[u.source.queue.ID] = u.source
		how := queue.Requeue
		if ch.oversize.reason != nil && u.source.queue.Format >= format.Second {
			how = queue.ReturnUncounted
		}
		ch.retire(tag, u, how)
	}
	ch.conn.sendSettlements()
	ch.lastSettled = nil
	for _, s := range touched {
		ch.flush(s)
	}
}

// settled reports whether the queues have answered everything that the channel asked of them.
func (ch *channel) settled() bool { return ch.requests == 0 && ch.confirms.unanswered.len() == 0 }

// flush counts as a request until the source's queue has committed every earlier command.
func (ch *channel) flush(s *source) { s.session.Flush(ch.request(nil)) }

// request returns the callback for one request to a queue. It runs then, if given, under the mutex.
func (ch *channel) request(then func()) func(error) {
	ch.requests++
	return func(err error) {
		ch.conn.mu.Lock()
		defer ch.conn.unlock()
		if errors.Is(err, queue.ErrIncarnationEnded) {
			ch.conn.abort(broker.ErrIncarnationEnded, 0)
		}
		if then != nil {
			then()
		}
		ch.requests--
	}
}
