package broker

import (
	"slices"

	"github.com/trefoil-mq/trefoil/internal/amqp"
	"github.com/trefoil-mq/trefoil/internal/message"
	"github.com/trefoil-mq/trefoil/internal/queue"
	"github.com/trefoil-mq/trefoil/internal/topology"
)

// deaths is the x-death header: a table for each pair of queue and reason, the latest first.
type deaths []amqp.Table

const reasonRejected = "rejected"

func reasonName(reason queue.Reason) string {
	switch reason {
	case queue.Expired:
		return "expired"
	case queue.Overflowed:
		return "maxlen"
	case queue.OverDeliveryLimit:
		return "delivery_limit"
	default:
		return reasonRejected
	}
}

// recordDeath turns a message that died in source into the one for its dead-letter exchange.
// As in RabbitMQ, a history that a client published is replaced, not continued.
func recordDeath(m *message.Stored, source *topology.Queue, letter queue.DeadLetter) (message.View, deaths) {
	properties, _ := m.View()
	reason, exchange := reasonName(letter.Reason), string(m.Exchange)
	keys := []any{string(m.Key)}
	for _, key := range m.CC {
		keys = append(keys, key)
	}
	death := amqp.Table{
		"queue": source.Name, "reason": reason, "count": int64(1), "exchange": exchange,
		"routing-keys": keys, "time": amqp.Timestamp(letter.DiedAt / 1000),
	}
	if m.Protocol == message.AMQP10 {
		death[message.FirstDeathTime], death[message.LastDeathTime] = letter.DiedAt, letter.DiedAt
	}
	if properties.Flags&amqp.FlagExpiration != 0 {
		death["original-expiration"] = string(properties.Expiration)
	}

	headers := amqp.Table{"x-last-death-queue": source.Name, "x-last-death-reason": reason, "x-last-death-exchange": exchange}
	var history deaths
	if m.Died {
		history = parseDeaths(properties.Headers)
	} else {
		headers["x-first-death-queue"], headers["x-first-death-reason"], headers["x-first-death-exchange"] = source.Name, reason, exchange
	}
	history = history.add(death)
	headers["x-death"] = history.field()

	properties.Flags = properties.Flags&^amqp.FlagExpiration | amqp.FlagHeaders
	properties.Expiration, properties.Headers = nil, amqp.SortFields(amqp.SetFields(properties.Headers, headers))
	m.SetView(&properties)
	m.Died, m.Exchange = true, []byte(source.Behaviour.DeadLetterExchange)
	if source.Behaviour.HasDeadLetterKey {
		m.Key, m.CC, m.BCC = []byte(source.Behaviour.DeadLetterKey), nil, nil
	}
	return properties, history
}

func parseDeaths(headers []byte) (history deaths) {
	field, _ := amqp.FindField(headers, "x-death")
	list, _ := field.([]any)
	for _, element := range list {
		if death, ok := element.(amqp.Table); ok {
			history = append(history, death)
		}
	}
	return history
}

// add puts a death first. A repeat keeps the details of its first time, and counts one more.
func (d deaths) add(death amqp.Table) deaths {
	for i, earlier := range d {
		if amqp.Equal(earlier["queue"], death["queue"]) && amqp.Equal(earlier["reason"], death["reason"]) {
			count, _ := amqp.Integer(earlier["count"])
			earlier["count"] = count + 1
			if last, kept := death[message.LastDeathTime]; kept {
				earlier[message.LastDeathTime] = last
			}
			return slices.Concat(deaths{earlier}, d[:i], d[i+1:])
		}
	}
	return slices.Insert(d, 0, death)
}

// field keeps RabbitMQ's order of keys, which shows in languages whose maps have one.
func (d deaths) field() []any {
	list := make([]any, len(d))
	for i, death := range d {
		list[i] = amqp.InOrder(death, "original-expiration", "count", "reason", "queue", "time", "exchange", "routing-keys", message.FirstDeathTime, message.LastDeathTime)
	}
	return list
}

// closesCycle reports whether the message died in this queue before, with no rejection then or
// since. No client takes part in such a cycle, so nothing would ever end it.
func (d deaths) closesCycle(queueName string) bool {
	for _, death := range d {
		if amqp.Equal(death["reason"], reasonRejected) {
			return false
		}
		if amqp.Equal(death["queue"], queueName) {
			return true
		}
	}
	return false
}

func (d deaths) diedIn(queueName string) bool {
	return slices.ContainsFunc(d, func(death amqp.Table) bool { return amqp.Equal(death["queue"], queueName) })
}

func (d deaths) hadKey(key string) bool {
	return slices.ContainsFunc(d, func(death amqp.Table) bool {
		keys, _ := death["routing-keys"].([]any)
		return slices.ContainsFunc(keys, func(had any) bool { return amqp.Equal(had, key) })
	})
}

// revived reports whether the message was a dead letter once, and has been replayed or published again.
func revived(m *message.Stored) bool {
	if m.Died {
		return false
	}
	properties, _ := m.View()
	_, present := properties.Header("x-death")
	return present
}
