package httpfront

import (
	"cmp"
	"encoding/base64"

	"github.com/trefoil-mq/trefoil/broker"
	"github.com/trefoil-mq/trefoil/broker/activity"
	"github.com/trefoil-mq/trefoil/internal/amqp"
	"github.com/trefoil-mq/trefoil/internal/jsondoc"
	"github.com/trefoil-mq/trefoil/internal/queue"
)

// publish answers once every destination has stored the message, as a confirm would.
func (a *API) publish(r *request) (answer, error) {
	// Twice the largest message has room for it in base64, or as text with some escapes.
	message, err := decodeUpTo(r, 2*int64(a.config.MaxMessageSize)+maxBodyBytes, r.readMessage)
	if err != nil {
		return answer{}, err
	}
	if size, most := len(message.Body), a.config.MaxMessageSize; size > most {
		return answer{}, badRequest("message size %d is larger than configured max size %d", size, most)
	}
	message.Exchange = []byte(r.exchangeName("exchange"))
	if alarm := a.config.Broker.Alarm(); alarm != "" {
		return answer{}, unavailable("the cluster is " + alarm + ", so it accepts no messages")
	}
	var routed bool
	err = a.asClient(r, func(client *broker.Client) (err error) {
		routed, err = a.send(r, client, &broker.Publication{Message: message})
		return err
	})
	if err != nil {
		return answer{}, err
	}
	return one(r, map[string]bool{"routed": routed})
}

func (r *request) readMessage(o *jsondoc.Object) (m broker.Message) {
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

// outcomes has room for the answer of each destination, so that no queue waits for it.
type outcomes chan queue.Outcome

func (o outcomes) Published(tokens []uint64, outcome queue.Outcome) {
	for range tokens {
		o <- outcome
	}
}

func (a *API) send(r *request, client *broker.Client, p *broker.Publication) (routed bool, err error) {
	if err := client.Route(p, nil); err != nil {
		return false, err
	}
	a.stats.Count(func(c *activity.Counters) {
		c.Traffic[activity.Published]++
		c.Traffic[activity.Routed] += uint64(p.Queues())
		c.Sizes.Observe(len(p.Body))
	})
	answers := make(outcomes, p.Queues())
	routed = client.Send(p, answers, 0)
	for range p.Queues() {
		select {
		case outcome := <-answers:
			routed, err = routed || outcome == queue.Stored, cmp.Or(err, publishErrors[outcome])
		case <-r.ctx.Done():
			return false, publishErrors[queue.Unknown]
		}
	}
	if !routed && err == nil {
		client.CountUnroutable(&p.Message)
		a.stats.Count(func(c *activity.Counters) { c.Traffic[activity.Dropped]++ })
	}
	return routed, err
}

var publishErrors = map[queue.Outcome]error{
	queue.Refused:     badRequest("Unable to publish message. Check queue limits."),
	queue.Congested:   badRequest("Unable to publish message. A queue has as many dead letters or parked messages as its limit allows."),
	queue.Interrupted: unavailable("a queue has lost a majority of its copies and takes no messages: see trefoil status"),
	queue.Unknown:     unavailable("a queue did not answer, so the message may or may not be stored: check that most of its replicas run"),
}
