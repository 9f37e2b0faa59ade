package mqttfront

import (
	"bytes"
	"encoding/binary"
	"maps"
	"math"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/trefoil-mq/trefoil/internal/amqp"
	"github.com/trefoil-mq/trefoil/internal/message"
	"github.com/trefoil-mq/trefoil/internal/mqtt"
)

// envelope is what a subscriber gets of a message beside its body. For one that came over MQTT it is stored as its own part:
//
//	| publisher 8 | expires at, in Unix milliseconds | length of the topic 1 | topic | properties |
type envelope struct {
	qos        uint8
	retain     bool
	publisher  uint64
	expiresAt  int64  // zero for never
	topic      []byte // only if it has dots, which the key cannot tell from slashes
	properties mqtt.Properties
}

// The flags of a stored message. The values are stored.
const (
	flagRetain   = message.MQTTRetained
	flagQoSShift = 1
	flagDelayed  = 1 << 3 // a will that has waited, and whose expiry no queue knows
)

// converter makes messages of publishes, in space that it reuses.
type converter struct{ exchange, key, own, properties []byte }

// maxKeptProperties is the largest buffer worth keeping, in bytes.
const maxKeptProperties = 4 << 10

// fromPublish returns a message that stays good until the next call. A will's expiry counts from the end of its delay.
func (v *converter) fromPublish(c *connection, p *mqtt.Publish, delay time.Duration) message.Message {
	if cap(v.properties) > maxKeptProperties {
		v.own, v.properties = nil, nil
	}
	view, flags := message.View{Flags: amqp.FlagDeliveryMode, DeliveryMode: message.Transient}, p.QoS<<flagQoSShift
	if p.QoS > 0 || delay > 0 {
		view.DeliveryMode = message.Persistent
	}
	if p.Retain {
		flags |= flagRetain
	}
	var expiresAt int64
	if expiry, expires := p.Properties.Get(mqtt.MessageExpiry); expires {
		expiresAt = c.Broker().Date().Add(delay + seconds(expiry.Number)).UnixMilli()
		if delay > 0 {
			flags |= flagDelayed
		} else {
			view.Flags, view.Expiration = view.Flags|amqp.FlagExpiration, strconv.AppendInt(nil, min(seconds(expiry.Number), MaxSessionExpiry).Milliseconds(), 10)
		}
	}
	v.own = append(binary.AppendUvarint(le.AppendUint64(v.own[:0], c.digest), uint64(expiresAt)), 0)
	if bytes.IndexByte(p.Topic, '.') >= 0 {
		v.own[len(v.own)-1] = byte(len(p.Topic))
		v.own = append(v.own, p.Topic...)
	}
	if len(p.Properties) > 0 {
		v.own = passOn(v.own, p.Properties, &view)
	}
	v.exchange, v.key = append(v.exchange[:0], c.options.Exchange...), appendKey(v.key[:0], p.Topic)
	v.properties = message.AppendMQTT(v.properties[:0], flags, v.own, &view)
	return message.Message{Protocol: message.MQTT, Exchange: v.exchange, Key: v.key, Properties: v.properties, Body: p.Payload}
}

func appendKey(dst, topic []byte) []byte {
	for _, b := range topic {
		if b == '/' {
			b = '.'
		}
		dst = append(dst, b)
	}
	return dst
}

// passOn appends the properties that subscribers get, and gives the view those that AMQP has a place for.
func passOn(kept, properties mqtt.Properties, view *message.View) mqtt.Properties {
	headers := amqp.Table{}
	for v := range properties.All() {
		short := len(v.Bytes) <= amqp.MaxShortString
		switch name := string(v.Name); v.Property {
		case mqtt.MessageExpiry, mqtt.TopicAlias, mqtt.WillDelay:
			continue
		case mqtt.ContentType:
			if short {
				view.Flags, view.ContentType = view.Flags|amqp.FlagContentType, v.Bytes
			}
		case mqtt.CorrelationData:
			if short && mqtt.IsText(v.Bytes) {
				view.Flags, view.CorrelationID = view.Flags|amqp.FlagCorrelationID, v.Bytes
			} else {
				headers[message.LongCorrelationHeader] = string(v.Bytes)
			}
		case mqtt.ResponseTopic:
			headers[message.ReplyTopicHeader] = string(appendKey(nil, v.Bytes))
		case mqtt.UserProperty:
			if _, taken := headers[name]; !taken && len(name) <= amqp.MaxShortString && name != "CC" && name != "BCC" {
				headers[name] = string(v.Bytes)
			}
		}
		kept = kept.Add(v)
	}
	if len(headers) > 0 {
		view.SetHeaders(headers)
	}
	return kept
}

// envelopeOf reports false for a message that has expired where no queue could see to that.
func (c *connection) envelopeOf(m *message.Message) (e envelope, live bool) {
	flags, own, _ := m.CutMQTT()
	if len(own) < 8 {
		return c.convert(m), true
	}
	e = envelope{qos: min(flags>>flagQoSShift&3, 2), retain: flags&flagRetain != 0, publisher: le.Uint64(own)}
	expiresAt, n := binary.Uvarint(own[8:])
	if own = own[8+max(n, 0):]; len(own) > 0 && int(own[0]) < len(own) {
		e.expiresAt, e.topic, e.properties = int64(expiresAt), own[1:1+int(own[0])], own[1+int(own[0]):]
	}
	if len(e.topic) > 0 && !bytes.Equal(appendKey(nil, e.topic), m.Key) { // It is a dead letter with another key.
		e.topic = nil
	}
	if e.expiresAt == 0 {
		return e, true
	}
	if flags&flagDelayed != 0 {
		return e, c.Broker().Date().UnixMilli() < e.expiresAt
	}
	if view, _ := m.View(); view.Flags&amqp.FlagExpiration == 0 { // A dead letter has none.
		e.expiresAt = 0
	}
	return e, true
}

// convert is for a message of another protocol. It leaves out what a client could not receive.
func (c *connection) convert(m *message.Message) (e envelope) {
	view, _ := m.View()
	if view.DeliveryMode == message.Persistent {
		e.qos = 1
	}
	if c.version < mqtt.V5 {
		return e
	}
	if ms, err := strconv.ParseInt(string(view.Expiration), 10, 64); err == nil {
		e.expiresAt = c.Broker().Date().UnixMilli() + ms
	}
	headers, _ := amqp.DecodeTable(view.Headers)
	add := func(property mqtt.Property, value []byte, valid bool) {
		if valid && len(value) > 0 && len(value) <= mqtt.MaxText {
			e.properties = e.properties.Add(mqtt.Value{Property: property, Bytes: value})
		}
	}
	if long, present := amqp.FindBytes(view.Headers, message.LongCorrelationHeader); present {
		view.CorrelationID = long
	}
	replyKey, _ := amqp.FindBytes(view.Headers, message.ReplyTopicHeader)
	if escaped, here := strings.CutPrefix(string(view.ReplyTo), message.ExchangeAddress(c.options.Exchange)); here {
		key, _ := url.PathUnescape(escaped)
		replyKey = []byte(key)
	}
	add(mqtt.ContentType, view.ContentType, mqtt.IsText(view.ContentType))
	add(mqtt.CorrelationData, view.CorrelationID, true)
	add(mqtt.ResponseTopic, appendTopic(nil, replyKey), len(replyKey) > 0)
	for _, name := range slices.Sorted(maps.Keys(headers)) {
		text, simple := amqp.Text(headers[name])
		if simple && name != message.LongCorrelationHeader && name != message.ReplyTopicHeader && mqtt.IsText([]byte(name)) && mqtt.IsText([]byte(text)) {
			e.properties = e.properties.Add(mqtt.Value{Property: mqtt.UserProperty, Name: []byte(name), Bytes: []byte(text)})
		}
	}
	return e
}

// appendTopic puts _ for what a topic cannot have, and for the empty key.
func appendTopic(dst, key []byte) []byte {
	if len(key) == 0 {
		return append(dst, '_')
	}
	for _, r := range string(key) {
		switch {
		case r == '.':
			r = '/'
		case mqtt.NotInTopic(r):
			r = '_'
		}
		dst = utf8.AppendRune(dst, r)
	}
	return dst
}

func asText(text string) []byte {
	return []byte(strings.Map(func(r rune) rune {
		if mqtt.Disallowed(r) {
			return ' '
		}
		return r
	}, text))
}

// secondsLeft rounds up, since a message with none left would not have been sent.
func secondsLeft(expiresAt int64, now time.Time) uint32 {
	return uint32(min(max((expiresAt-now.UnixMilli()+999)/1000, 1), math.MaxUint32))
}
