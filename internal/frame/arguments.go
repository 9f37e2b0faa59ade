package frame

import "github.com/trefoil-mq/trefoil/internal/amqp"

// StartOK is the arguments of connection.start-ok.
type StartOK struct {
	Properties amqp.Table
	Mechanism  string
	Response   []byte // a view into the input
}

// DecodeStartOK reads connection.start-ok.
func DecodeStartOK(arguments []byte) (StartOK, error) {
	d := decoder{all: arguments}
	m := StartOK{Properties: d.table(), Mechanism: d.shortString(), Response: d.longBytes()}
	d.shortBytes() // locale
	return m, d.finish()
}

// Tuning is the arguments of connection.tune and connection.tune-ok.
type Tuning struct {
	ChannelMax uint16
	FrameMax   uint32
	Heartbeat  uint16 // seconds
}

// DecodeTuning reads connection.tune-ok.
func DecodeTuning(arguments []byte) (Tuning, error) {
	d := decoder{all: arguments}
	m := Tuning{ChannelMax: d.short(), FrameMax: d.long(), Heartbeat: d.short()}
	return m, d.finish()
}

// DecodeOpen reads connection.open.
func DecodeOpen(arguments []byte) (vhost string, err error) {
	d := decoder{all: arguments}
	vhost = d.shortString()
	d.shortBytes() // reserved
	d.octet()      // reserved
	return vhost, d.finish()
}

// DecodeUpdateSecret reads connection.update-secret.
func DecodeUpdateSecret(arguments []byte) (secret string, err error) {
	d := decoder{all: arguments}
	secret = string(d.longBytes())
	d.shortBytes() // the reason
	return secret, d.finish()
}

// DecodeFlag reads a method whose one argument is a flag: channel.flow (active),
// basic.recover (requeue) or confirm.select (no-wait).
func DecodeFlag(arguments []byte) (flag bool, err error) {
	d := decoder{all: arguments}
	d.bits(&flag)
	return flag, d.finish()
}

// Declare is the arguments of exchange.declare and queue.declare.
type Declare struct {
	Name                                 string
	Passive, Durable, AutoDelete, NoWait bool
	Type                                 string // of an exchange
	Internal                             bool   // of an exchange
	Exclusive                            bool   // of a queue
	Arguments                            amqp.Table
}

// DecodeExchangeDeclare reads exchange.declare.
func DecodeExchangeDeclare(arguments []byte) (Declare, error) {
	d := decoder{all: arguments}
	d.skipTicket()
	m := Declare{Name: d.shortString(), Type: d.shortString()}
	d.bits(&m.Passive, &m.Durable, &m.AutoDelete, &m.Internal, &m.NoWait)
	m.Arguments = d.table()
	return m, d.finish()
}

// DecodeQueueDeclare reads queue.declare.
func DecodeQueueDeclare(arguments []byte) (Declare, error) {
	d := decoder{all: arguments}
	d.skipTicket()
	m := Declare{Name: d.shortString()}
	d.bits(&m.Passive, &m.Durable, &m.Exclusive, &m.AutoDelete, &m.NoWait)
	m.Arguments = d.table()
	return m, d.finish()
}

// Removal is the arguments of exchange.delete, queue.delete and queue.purge.
type Removal struct {
	Name                      string
	IfUnused, IfEmpty, NoWait bool
}

// DecodeRemoval reads exchange.delete, queue.delete or queue.purge.
func DecodeRemoval(method Method, arguments []byte) (Removal, error) {
	d := decoder{all: arguments}
	d.skipTicket()
	m := Removal{Name: d.shortString()}
	switch method {
	case ExchangeDelete:
		d.bits(&m.IfUnused, &m.NoWait)
	case QueueDelete:
		d.bits(&m.IfUnused, &m.IfEmpty, &m.NoWait)
	default:
		d.bits(&m.NoWait)
	}
	return m, d.finish()
}

// Binding is the arguments of the bind and unbind methods of queues and exchanges.
type Binding struct {
	Destination, Source, Key string
	NoWait                   bool
	Arguments                amqp.Table
}

// DecodeBinding reads a bind or an unbind.
func DecodeBinding(method Method, arguments []byte) (Binding, error) {
	d := decoder{all: arguments}
	d.skipTicket()
	m := Binding{Destination: d.shortString(), Source: d.shortString(), Key: d.shortString()}
	if method != QueueUnbind { // The specification gives it no no-wait flag.
		d.bits(&m.NoWait)
	}
	m.Arguments = d.table()
	return m, d.finish()
}

// Qos is the arguments of basic.qos.
type Qos struct {
	PrefetchSize  uint32
	PrefetchCount uint16
	Global        bool
}

// DecodeQos reads basic.qos.
func DecodeQos(arguments []byte) (Qos, error) {
	d := decoder{all: arguments}
	m := Qos{PrefetchSize: d.long(), PrefetchCount: d.short()}
	d.bits(&m.Global)
	return m, d.finish()
}

// Consume is the arguments of basic.consume.
type Consume struct {
	Queue, Tag                        string
	NoLocal, NoAck, Exclusive, NoWait bool
	Arguments                         amqp.Table
}

// DecodeConsume reads basic.consume.
func DecodeConsume(arguments []byte) (Consume, error) {
	d := decoder{all: arguments}
	d.skipTicket()
	m := Consume{Queue: d.shortString(), Tag: d.shortString()}
	d.bits(&m.NoLocal, &m.NoAck, &m.Exclusive, &m.NoWait)
	m.Arguments = d.table()
	return m, d.finish()
}

// DecodeCancel reads basic.cancel.
func DecodeCancel(arguments []byte) (tag string, noWait bool, err error) {
	d := decoder{all: arguments}
	tag = d.shortString()
	d.bits(&noWait)
	return tag, noWait, d.finish()
}

// DecodeGet reads basic.get.
func DecodeGet(arguments []byte) (queue string, noAck bool, err error) {
	d := decoder{all: arguments}
	d.skipTicket()
	queue = d.shortString()
	d.bits(&noAck)
	return queue, noAck, d.finish()
}

// Publish is the arguments of basic.publish. Its slices are views into the input.
type Publish struct {
	Exchange, Key        []byte
	Mandatory, Immediate bool
}

// DecodePublish reads basic.publish.
func DecodePublish(arguments []byte) (Publish, error) {
	d := decoder{all: arguments}
	d.skipTicket()
	m := Publish{Exchange: d.shortBytes(), Key: d.shortBytes()}
	d.bits(&m.Mandatory, &m.Immediate)
	return m, d.finish()
}

// Settlement is the arguments of basic.ack, basic.nack and basic.reject.
type Settlement struct {
	Tag               uint64
	Multiple, Requeue bool
}

// DecodeSettlement reads an ack, a nack or a reject.
func DecodeSettlement(method Method, arguments []byte) (Settlement, error) {
	d := decoder{all: arguments}
	m := Settlement{Tag: d.longLong()}
	switch method {
	case BasicAck:
		d.bits(&m.Multiple)
	case BasicNack:
		d.bits(&m.Multiple, &m.Requeue)
	default:
		d.bits(&m.Requeue)
	}
	return m, d.finish()
}
