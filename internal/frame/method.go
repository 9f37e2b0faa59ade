package frame

import "slices"

// Method is a class id in the high half and a method id in the low half, as on the wire.
type Method uint32

const (
	methodSize = 4
	classBasic = 60
)

// The methods of AMQP 0-9-1 and of RabbitMQ's extensions to it.
const (
	ConnectionStart          Method = 10<<16 | 10
	ConnectionStartOK        Method = 10<<16 | 11
	ConnectionTune           Method = 10<<16 | 30
	ConnectionTuneOK         Method = 10<<16 | 31
	ConnectionOpen           Method = 10<<16 | 40
	ConnectionOpenOK         Method = 10<<16 | 41
	ConnectionClose          Method = 10<<16 | 50
	ConnectionCloseOK        Method = 10<<16 | 51
	ConnectionBlocked        Method = 10<<16 | 60
	ConnectionUnblocked      Method = 10<<16 | 61
	ConnectionUpdateSecret   Method = 10<<16 | 70
	ConnectionUpdateSecretOK Method = 10<<16 | 71

	ChannelOpen    Method = 20<<16 | 10
	ChannelOpenOK  Method = 20<<16 | 11
	ChannelFlow    Method = 20<<16 | 20
	ChannelFlowOK  Method = 20<<16 | 21
	ChannelClose   Method = 20<<16 | 40
	ChannelCloseOK Method = 20<<16 | 41

	AccessRequest   Method = 30<<16 | 10
	AccessRequestOK Method = 30<<16 | 11

	ExchangeDeclare   Method = 40<<16 | 10
	ExchangeDeclareOK Method = 40<<16 | 11
	ExchangeDelete    Method = 40<<16 | 20
	ExchangeDeleteOK  Method = 40<<16 | 21
	ExchangeBind      Method = 40<<16 | 30
	ExchangeBindOK    Method = 40<<16 | 31
	ExchangeUnbind    Method = 40<<16 | 40
	ExchangeUnbindOK  Method = 40<<16 | 51

	QueueDeclare   Method = 50<<16 | 10
	QueueDeclareOK Method = 50<<16 | 11
	QueueBind      Method = 50<<16 | 20
	QueueBindOK    Method = 50<<16 | 21
	QueuePurge     Method = 50<<16 | 30
	QueuePurgeOK   Method = 50<<16 | 31
	QueueDelete    Method = 50<<16 | 40
	QueueDeleteOK  Method = 50<<16 | 41
	QueueUnbind    Method = 50<<16 | 50
	QueueUnbindOK  Method = 50<<16 | 51

	BasicQos          Method = 60<<16 | 10
	BasicQosOK        Method = 60<<16 | 11
	BasicConsume      Method = 60<<16 | 20
	BasicConsumeOK    Method = 60<<16 | 21
	BasicCancel       Method = 60<<16 | 30
	BasicCancelOK     Method = 60<<16 | 31
	BasicPublish      Method = 60<<16 | 40
	BasicReturn       Method = 60<<16 | 50
	BasicDeliver      Method = 60<<16 | 60
	BasicGet          Method = 60<<16 | 70
	BasicGetOK        Method = 60<<16 | 71
	BasicGetEmpty     Method = 60<<16 | 72
	BasicAck          Method = 60<<16 | 80
	BasicReject       Method = 60<<16 | 90
	BasicRecoverAsync Method = 60<<16 | 100
	BasicRecover      Method = 60<<16 | 110
	BasicRecoverOK    Method = 60<<16 | 111
	BasicNack         Method = 60<<16 | 120

	ConfirmSelect   Method = 85<<16 | 10
	ConfirmSelectOK Method = 85<<16 | 11

	TxSelect     Method = 90<<16 | 10
	TxSelectOK   Method = 90<<16 | 11
	TxCommit     Method = 90<<16 | 20
	TxCommitOK   Method = 90<<16 | 21
	TxRollback   Method = 90<<16 | 30
	TxRollbackOK Method = 90<<16 | 31
)

// Settles reports whether the method is an ack, a nack or a reject.
func (m Method) Settles() bool { return m == BasicAck || m == BasicNack || m == BasicReject }

// Known reports whether the protocol has this method, for either peer to send.
func (m Method) Known() bool { return slices.Contains(methodIDs[uint16(m>>16)], uint16(m)) }

// methodIDs lists the methods of each class.
var methodIDs = map[uint16][]uint16{
	10: {10, 11, 20, 21, 30, 31, 40, 41, 50, 51, 60, 61, 70, 71},
	20: {10, 11, 20, 21, 40, 41},
	30: {10, 11},
	40: {10, 11, 20, 21, 30, 31, 40, 51},
	50: {10, 11, 20, 21, 30, 31, 40, 41, 50, 51},
	60: {10, 11, 20, 21, 30, 31, 40, 50, 60, 70, 71, 72, 80, 90, 100, 110, 111, 120},
	85: {10, 11},
	90: {10, 11, 20, 21, 30, 31},
}
