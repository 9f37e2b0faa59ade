package amqp091

import (
	"context"

	"github.com/trefoil-mq/trefoil/broker"
	"github.com/trefoil-mq/trefoil/internal/frame"
	"github.com/trefoil-mq/trefoil/internal/topology"
)

// queueName applies the specification's shorthand: no name means the last queue declared.
func (ch *channel) queueName(name string) (string, error) {
	switch {
	case name != "":
		return name, nil
	case ch.lastQueue == "":
		return "", frame.Errorf(frame.NotFound, "no previously declared queue")
	default:
		return ch.lastQueue, nil
	}
}

func (ch *channel) declareExchange(arguments []byte) error {
	m, err := frame.DecodeExchangeDeclare(arguments)
	if err != nil {
		return err
	}
	ch.ask(frame.ExchangeDeclare, m.NoWait, func(ctx context.Context) ([]byte, error) {
		answer := frame.Reply(ch.number, frame.ExchangeDeclareOK)
		if m.Passive {
			return answer, ch.conn.Core.InspectExchange(ctx, m.Name)
		}
		return answer, ch.conn.Core.DeclareExchange(ctx, topology.Exchange{
			Name: m.Name, Type: m.Type, Durable: m.Durable, AutoDelete: m.AutoDelete, Internal: m.Internal, Arguments: m.Arguments,
		})
	})
	return nil
}

func (ch *channel) deleteExchange(arguments []byte) error {
	m, err := frame.DecodeRemoval(frame.ExchangeDelete, arguments)
	if err != nil {
		return err
	}
	ch.ask(frame.ExchangeDelete, m.NoWait, func(ctx context.Context) ([]byte, error) {
		return frame.Reply(ch.number, frame.ExchangeDeleteOK), ch.conn.Core.DeleteExchange(ctx, m.Name, m.IfUnused)
	})
	return nil
}

var bindingAnswers = map[frame.Method]frame.Method{
	frame.QueueBind: frame.QueueBindOK, frame.QueueUnbind: frame.QueueUnbindOK,
	frame.ExchangeBind: frame.ExchangeBindOK, frame.ExchangeUnbind: frame.ExchangeUnbindOK,
}

func (ch *channel) changeBinding(method frame.Method, arguments []byte) error {
	m, err := frame.DecodeBinding(method, arguments)
	if err != nil {
		return err
	}
	binding := topology.Binding{
		Source: m.Source, Destination: m.Destination, Key: m.Key, Arguments: m.Arguments,
		ToExchange: method == frame.ExchangeBind || method == frame.ExchangeUnbind,
	}
	if !binding.ToExchange {
		if binding.Destination, err = ch.queueName(m.Destination); err != nil {
			return err
		}
		if m.Destination == "" && m.Key == "" {
			binding.Key = binding.Destination
		}
	}
	ch.ask(method, m.NoWait, func(ctx context.Context) ([]byte, error) {
		answer := frame.Reply(ch.number, bindingAnswers[method])
		if method == frame.QueueBind || method == frame.ExchangeBind {
			return answer, ch.conn.Core.Bind(ctx, binding)
		}
		return answer, ch.conn.Core.Unbind(ctx, binding)
	})
	return nil
}

func (ch *channel) declareQueue(arguments []byte) error {
	m, err := frame.DecodeQueueDeclare(arguments)
	if err != nil {
		return err
	}
	ch.ask(frame.QueueDeclare, m.NoWait, func(ctx context.Context) (_ []byte, err error) {
		var status broker.QueueStatus
		if m.Passive {
			status, err = ch.conn.Core.InspectQueue(ctx, m.Name)
		} else {
			status, err = ch.conn.Core.DeclareQueue(ctx, broker.QueueDeclaration{
				Name: m.Name, Durable: m.Durable, Exclusive: m.Exclusive, AutoDelete: m.AutoDelete, Arguments: m.Arguments,
			})
		}
		ch.locked(func() { ch.lastQueue = status.Name })
		return frame.Declared(ch.number, status.Name, status.Ready, status.Consumers), err
	})
	return nil
}

// emptyQueue handles queue.purge and queue.delete.
func (ch *channel) emptyQueue(method frame.Method, arguments []byte) error {
	m, err := frame.DecodeRemoval(method, arguments)
	if err != nil {
		return err
	}
	name, err := ch.queueName(m.Name)
	if err != nil {
		return err
	}
	ch.ask(method, m.NoWait, func(ctx context.Context) ([]byte, error) {
		if method == frame.QueuePurge {
			removed, err := ch.conn.Core.PurgeQueue(ctx, name)
			return frame.Counted(ch.number, frame.QueuePurgeOK, removed), err
		}
		removed, err := ch.conn.Core.DeleteQueue(ctx, name, m.IfUnused, m.IfEmpty)
		return frame.Counted(ch.number, frame.QueueDeleteOK, removed), err
	})
	return nil
}
