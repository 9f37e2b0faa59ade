package frame

import (
	"reflect"
	"testing"

	"github.com/trefoil-mq/trefoil/internal/amqp"
)

// decodeArguments calls the method's decoder. It gives nil for a method that has none.
func decodeArguments(method Method, arguments []byte) (any, error) {
	switch method {
	case ConnectionStartOK:
		return DecodeStartOK(arguments)
	case ConnectionTuneOK:
		return DecodeTuning(arguments)
	case ConnectionOpen:
		return DecodeOpen(arguments)
	case ChannelFlow, BasicRecover, ConfirmSelect:
		return DecodeFlag(arguments)
	case ExchangeDeclare:
		return DecodeExchangeDeclare(arguments)
	case QueueDeclare:
		return DecodeQueueDeclare(arguments)
	case ExchangeDelete, QueueDelete, QueuePurge:
		return DecodeRemoval(method, arguments)
	case ExchangeBind, ExchangeUnbind, QueueBind, QueueUnbind:
		return DecodeBinding(method, arguments)
	case BasicQos:
		return DecodeQos(arguments)
	case BasicConsume:
		return DecodeConsume(arguments)
	case BasicCancel:
		tag, noWait, err := DecodeCancel(arguments)
		return Consume{Tag: tag, NoWait: noWait}, err
	case BasicGet:
		queue, noAck, err := DecodeGet(arguments)
		return Consume{Queue: queue, NoAck: noAck}, err
	case BasicPublish:
		return DecodePublish(arguments)
	case BasicAck, BasicNack, BasicReject:
		return DecodeSettlement(method, arguments)
	}
	return nil, nil
}

const (
	ticket   = "\x00\x00"
	noFields = "\x00\x00\x00\x00"
	oneField = "\x00\x00\x00\x04\x01kt\x01"
	tag258   = "\x00\x00\x00\x00\x00\x00\x01\x02"
)

var oneTable = amqp.Table{"k": true}

var methodCases = []struct {
	method    Method
	arguments string
	want      any
}{
	{ConnectionStartOK, oneField + "\x05PLAIN\x00\x00\x00\x02pw\x02en", StartOK{oneTable, "PLAIN", []byte("pw")}},
	{ConnectionTuneOK, "\x07\xff\x00\x02\x00\x00\x00\x3c", Tuning{2047, 131072, 60}},
	{ConnectionOpen, "\x01/\x00\x00", "/"},
	{ChannelFlow, "\x01", true},
	{ConfirmSelect, "\xfe", false},
	{ExchangeDeclare, ticket + "\x01e\x01t\x15" + oneField, Declare{Name: "e", Type: "t", Passive: true, AutoDelete: true, NoWait: true, Arguments: oneTable}},
	{ExchangeDeclare, ticket + "\x00\x00\x06" + noFields, Declare{Durable: true, AutoDelete: true}},
	{ExchangeDeclare, ticket + "\x00\x00\x18" + noFields, Declare{Internal: true, NoWait: true}},
	{QueueDeclare, ticket + "\x01q\x15" + oneField, Declare{Name: "q", Passive: true, Exclusive: true, NoWait: true, Arguments: oneTable}},
	{QueueDeclare, ticket + "\x00\x06" + noFields, Declare{Durable: true, Exclusive: true}},
	{QueueDeclare, ticket + "\x00\x18" + noFields, Declare{AutoDelete: true, NoWait: true}},
	{ExchangeDelete, ticket + "\x01e\x02", Removal{Name: "e", NoWait: true}},
	{QueueDelete, ticket + "\x01q\x02", Removal{Name: "q", IfEmpty: true}},
	{QueueDelete, ticket + "\x01q\x01", Removal{Name: "q", IfUnused: true}},
	{QueuePurge, ticket + "\x01q\x01", Removal{Name: "q", NoWait: true}},
	{QueueBind, ticket + "\x01q\x01e\x01k\x01" + oneField, Binding{"q", "e", "k", true, oneTable}},
	{QueueUnbind, ticket + "\x01q\x01e\x01k" + oneField, Binding{"q", "e", "k", false, oneTable}},
	{ExchangeUnbind, ticket + "\x01d\x01s\x00\x01" + noFields, Binding{"d", "s", "", true, nil}},
	{BasicQos, "\x00\x00\x00\x01\x01\x00\x01", Qos{1, 256, true}},
	{BasicConsume, ticket + "\x01q\x01c\x0a" + oneField, Consume{Queue: "q", Tag: "c", NoAck: true, NoWait: true, Arguments: oneTable}},
	{BasicConsume, ticket + "\x00\x00\x0c" + noFields, Consume{Exclusive: true, NoWait: true}},
	{BasicCancel, "\x01c\x01", Consume{Tag: "c", NoWait: true}},
	{BasicGet, ticket + "\x01q\x01", Consume{Queue: "q", NoAck: true}},
	{BasicPublish, publishArguments, Publish{Exchange: []byte("ex"), Key: []byte("key"), Mandatory: true}},
	{BasicAck, tag258 + "\x01", Settlement{Tag: 258, Multiple: true}},
	{BasicNack, tag258 + "\x02", Settlement{Tag: 258, Requeue: true}},
	{BasicReject, tag258 + "\x01", Settlement{Tag: 258, Requeue: true}},
}

func TestArgumentsAreReadInWireOrder(t *testing.T) {
	for _, c := range methodCases {
		if got, err := decodeArguments(c.method, []byte(c.arguments)); err != nil || !reflect.DeepEqual(got, c.want) {
			t.Errorf("method %#x, %q: got %+v, %v; want %+v", c.method, c.arguments, got, err, c.want)
		}
	}
}

func TestArgumentsOfTheWrongLengthAreRefused(t *testing.T) {
	for _, c := range methodCases {
		wrong := []string{c.arguments + "\x00"}
		for length := range len(c.arguments) {
			wrong = append(wrong, c.arguments[:length])
		}
		for _, arguments := range wrong {
			if _, err := decodeArguments(c.method, []byte(arguments)); codeOf(err) != FrameError {
				t.Errorf("method %#x, %q: %v", c.method, arguments, err)
			}
		}
	}
}

func TestAMalformedTableIsRefused(t *testing.T) {
	for _, table := range []string{"\x00\x00\x00\x03\x01k?", "\xff\xff\xff\xff"} {
		if _, err := DecodeQueueDeclare([]byte(ticket + "\x01q\x00" + table)); codeOf(err) != FrameError {
			t.Errorf("%q: %v", table, err)
		}
	}
}
