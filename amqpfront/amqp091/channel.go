package amqp091

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"

	"github.com/trefoil-mq/trefoil/broker"
	"github.com/trefoil-mq/trefoil/internal/errs"
	"github.com/trefoil-mq/trefoil/internal/frame"
)

// channel is one channel number. It runs its commands in order, independently of the other channels.
// Its methods expect mu to be held, except dispatch, outlook and those that the core or a timer calls.
type channel struct {
	conn   *connection
	number uint16
	isOpen atomic.Bool // spares most frames the mutex

	mu      sync.Mutex
	state   channelState
	backlog backlog

	// These begin afresh each time that the number is opened.
	core       *broker.Channel
	lastQueue  string       // the most recently declared
	publisher  *publisher   // nil until it is needed
	deliveries *deliveries  // likewise
	tx         *transaction // nil unless selected
}

type channelState uint8

const (
	channelClosed channelState = iota
	channelOpen
	channelClosing // we have sent channel.close
	channelCrossed // and the client has sent its own
)

func (ch *channel) locked(do func()) {
	ch.mu.Lock()
	defer ch.mu.Unlock()
	do()
}

// outlook is the state that the next command will meet. Behind other commands it is taken for open.
func (ch *channel) outlook() channelState {
	if ch.isOpen.Load() {
		return channelOpen
	}
	ch.mu.Lock()
	defer ch.mu.Unlock()
	if ch.mustWait() {
		return channelOpen
	}
	return ch.state
}

func (ch *channel) setState(state channelState) {
	ch.state = state
	ch.isOpen.Store(state == channelOpen)
}

// run reports false for a publish that the node cannot take now.
func (ch *channel) run(command *frame.Command) bool {
	publish, afterAcks := command.Method == frame.BasicPublish, ch.deliveries != nil && len(ch.deliveries.settling) > 0
	if !publish && !command.Method.Settles() { // It must see the effect of earlier acks, and come after earlier returns.
		ch.sendSettlements()
		ch.sendOutcomes()
	}
	var err error
	switch {
	case publish && (!ch.conn.Running() || ch.state != channelOpen):
		abandon(ch.conn.Core, command.Arguments)
	case publish:
		if err = ch.publish(command); errors.Is(err, broker.ErrBlocked) {
			return ch.giveUp(command)
		}
	case !ch.conn.Running():
	case ch.state != channelOpen:
		ch.handleWhileClosed(command)
	case !command.Method.Settles():
		err = ch.handle(command.Method, command.Arguments, afterAcks)
		ch.backlog.charge(&ch.conn.Load, command)
	case !ch.backlog.gaveUp:
		err = ch.acknowledge(command.Method, command.Arguments)
	}
	if err != nil {
		ch.fail(err, command.Method)
	}
	return true
}

func (ch *channel) handle(method frame.Method, arguments []byte, afterAcks bool) error {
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

func (ch *channel) send(frames []byte) {
	if ch.state == channelOpen {
		ch.conn.Out.Send(frames)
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

func (ch *channel) handleWhileClosed(command *frame.Command) {
	switch method := command.Method; {
	case method == frame.ChannelCloseOK: // Also the late half of two closes that crossed.
		ch.forget()
	case method == frame.ChannelOpen && ch.state != channelClosing:
		ch.forget()
		ch.open()
	case ch.state == channelClosed:
		ch.conn.abort(errNotOpen, method)
	case method == frame.ChannelClose:
		ch.conn.Out.Send(frame.Reply(ch.number, frame.ChannelCloseOK))
		ch.setState(channelCrossed)
	}
}

func (ch *channel) open() {
	c := ch.conn
	ch.setState(channelOpen)
	if others := int(c.openChannels.Add(1)) - 1; others >= c.terms.channelMax {
		c.abort(frame.Errorf(frame.NotAllowed, "number of channels opened (%d) has reached the negotiated channel_max (%d)",
			others, c.terms.channelMax), frame.ChannelOpen)
		return
	}
	ch.ask(frame.ChannelOpen, false, func(ctx context.Context) ([]byte, error) {
		core, err := c.Core.OpenChannel(ctx, ch.number)
		ch.locked(func() { ch.core = core })
		return frame.Reply(ch.number, frame.ChannelOpenOK), err
	})
}

// close answers once the queues have committed what the channel did, so that the client's next
// step sees it through any node.
func (ch *channel) close() error {
	core := ch.core
	ch.release()
	ch.begin(frame.ChannelClose, func(ctx context.Context) error {
		if core.Flush(ctx); ch.conn.Core.Err() != nil {
			return ch.conn.Core.Err()
		}
		ch.locked(func() {
			ch.reply(frame.ChannelCloseOK)
			ch.forget()
		})
		return nil
	})
	return nil
}

// fail closes the channel from our side, or the connection if the reply code demands it.
func (ch *channel) fail(err error, blamed frame.Method) {
	if ch.state != channelOpen {
		return
	}
	c, reason := ch.conn, replyFor(err)
	ch.deliveries.flush()
	if ch.sendOutcomes(); reason.Code.ClosesConnection() {
		c.abort(reason, blamed)
		return
	}
	c.LogRefusal(errs.Kind(reason.Code), "closing a channel", "channel", ch.number, "reason", reason.Error())
	ch.release()
	ch.send(frame.Close(ch.number, reason, blamed))
	ch.setState(channelClosing)
}

// release gives back all that the channel holds.
func (ch *channel) release() {
	ch.discardTransaction()
	ch.deliveries.close()
	ch.deliveries = nil
	if ch.core != nil {
		ch.core.Stop()
	}
}

// forget frees the number.
func (ch *channel) forget() {
	if ch.state == channelClosed {
		return
	}
	if ch.release(); ch.core != nil {
		ch.core.Close()
	}
	ch.setState(channelClosed)
	ch.core, ch.lastQueue, ch.publisher, ch.tx, ch.backlog.gaveUp = nil, "", nil, nil, false
	ch.conn.openChannels.Add(-1)
}
