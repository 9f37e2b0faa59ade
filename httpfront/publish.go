package httpfront

import (
	"cmp"
	"encoding/base64"
	"errors"

	"github.com/trefoil-mq/trefoil/broker"
	"github.com/trefoil-mq/trefoil/broker/stats"
	"github.com/trefoil-mq/trefoil/internal/amqp"
	"github.com/trefoil-mq/trefoil/internal/jsondoc"
	"github.com/trefoil-mq/trefoil/internal/message"
	"github.com/trefoil-mq/trefoil/internal/queue"
)

// messageHandlers serves what is done to messages.
type messageHandlers struct {
	broker *broker.Broker
	stats  *stats.Collector
}

// publish answers once every destination has stored the message, as a confirm would.
func (h messageHandlers) publish(r *request) (answer, error) {
	// Twice the largest message has room for it in base64, or as text with some escapes.
	m, err := decodeUpTo(r, 2*int64(h.broker.MaxMessageSize())+maxBodyBytes, r.readMessage)
	if err != nil {
		return answer{}, err
	}
	m.Exchange = []byte(r.exchangeName("exchange"))
	if alarm := h.broker.AlarmIn(r.name("vhost")); alarm != "" {
		return answer{}, unavailable("the cluster is " + alarm + ", so it accepts no messages")
	}
	var outcome queue.Outcome
	err = r.onChannel(func(channel *broker.Channel) (err error) {
		if outcome, err = channel.Publish(r.ctx, &m); errors.Is(err, broker.ErrBlocked) {
			return unavailable(err.Error())
		}
		return cmp.Or(err, publishErrors[outcome])
	})
	if err != nil {
		return answer{}, err
	}
	return one(r, map[string]bool{"routed": outcome == queue.Stored})
}

func (r *request) readMessage(o *jsondoc.Object) (m message.Message) {
	o.Require("routing_key", "payload")
	if m.Key = []byte(o.Name("routing_key", "")); len(m.Key) > amqp.MaxShortString {
		o.Fail("routing_key", "has %d bytes, expected at most %d", len(m.Key), amqp.MaxShortString)
	}
	var err error
	switch payload, encoding := o.Text("payload", ""), o.Word("payload_encoding", "string"); encoding {
	case "string":
		m.Body = []byte(payload)
	case "base64":
		if m.Body, err = base64.StdEncoding.DecodeString(payload); err != nil {
			o.Fail("payload", "is not base64: %v", err)
		}
	default:
		o.Fail("payload_encoding", "is %.64q, expected string or base64", encoding)
	}
	m.Properties = r.readProperties(o)
	return m
}

var publishErrors = map[queue.Outcome]error{
	queue.Refused:     badRequest("Unable to publish message. Check queue limits."),
	queue.Congested:   badRequest("Unable to publish message. A queue has as many dead letters or parked messages as its limit allows."),
	queue.Interrupted: unavailable("a queue has lost a majority of its copies and takes no messages: see trefoil status"),
	queue.Unknown:     unavailable("a queue did not answer, so the message may or may not be stored: check that most of its replicas run"),
}
