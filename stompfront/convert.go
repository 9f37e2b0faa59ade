package stompfront

import (
	"maps"
	"math"
	"slices"
	"strconv"

	"github.com/trefoil-mq/trefoil/internal/amqp"
	"github.com/trefoil-mq/trefoil/internal/message"
	"github.com/trefoil-mq/trefoil/internal/stomp"
)

type textProperty struct {
	header string
	flag   uint16
	value  *[]byte
}

func textProperties(v *message.View) [9]textProperty {
	return [...]textProperty{
		{"content-type", amqp.FlagContentType, &v.ContentType}, {"content-encoding", amqp.FlagContentEncoding, &v.ContentEncoding},
		{"correlation-id", amqp.FlagCorrelationID, &v.CorrelationID}, {"reply-to", amqp.FlagReplyTo, &v.ReplyTo},
		{"expiration", amqp.FlagExpiration, &v.Expiration}, {"amqp-message-id", amqp.FlagMessageID, &v.MessageID},
		{"type", amqp.FlagType, &v.Type}, {"user-id", amqp.FlagUserID, &v.UserID}, {"app-id", amqp.FlagAppID, &v.AppID},
	}
}

// ofFrame are the headers that speak of one frame. A message neither takes them along, nor can bring its own.
var ofFrame = []string{"destination", "content-length", "receipt", "transaction", "subscription", "message-id", "ack", "redelivered"}

// viewOf reads a SEND. Of a repeated header the first counts.
func viewOf(f *stomp.Frame) (v message.View, err error) {
	headers, properties := amqp.Table{}, textProperties(&v)
	for _, h := range slices.Backward(f.Headers) {
		var n int64
		at := slices.IndexFunc(properties[:], func(p textProperty) bool { return p.header == h.Name })
		switch {
		case len(h.Name) > amqp.MaxShortString || at >= 0 && len(h.Value) > amqp.MaxShortString:
			err = mistakef("Invalid header", "The name or the value of '%.40s' has more than %d bytes.", h.Name, amqp.MaxShortString)
		case at >= 0:
			v.Flags, *properties[at].value = v.Flags|properties[at].flag, []byte(h.Value)
		case h.Name == "priority":
			n, err = number(h, 0, math.MaxUint8)
			v.Flags, v.Priority = v.Flags|amqp.FlagPriority, uint8(n)
		case h.Name == "timestamp":
			n, err = number(h, 0, math.MaxInt64)
			v.Flags, v.Timestamp = v.Flags|amqp.FlagTimestamp, uint64(n)
		case h.Name != "persistent" && !slices.Contains(ofFrame, h.Name):
			headers[h.Name] = h.Value
		}
		if err != nil {
			return v, err
		}
	}
	if flag(f, "persistent", false) {
		v.Flags, v.DeliveryMode = v.Flags|amqp.FlagDeliveryMode, message.Persistent
	}
	if len(headers) > 0 {
		v.SetHeaders(headers)
	}
	return v, nil
}

// addHeaders completes a MESSAGE. Tables and arrays have no text, and are left out.
func addHeaders(f *stomp.Frame, v *message.View) {
	if form, _ := formOf(string(v.ReplyTo)); form == "" || form == formTemporary {
		v.ReplyTo = append([]byte(formReply), v.ReplyTo...)
	}
	for _, p := range textProperties(v) {
		if v.Flags&p.flag != 0 {
			f.Add(p.header, string(*p.value))
		}
	}
	if v.DeliveryMode == message.Persistent {
		f.Add("persistent", "true")
	}
	if v.Flags&amqp.FlagPriority != 0 {
		f.Add("priority", strconv.Itoa(int(v.Priority)))
	}
	if v.Flags&amqp.FlagTimestamp != 0 {
		f.Add("timestamp", strconv.FormatUint(v.Timestamp, 10))
	}
	if len(v.Headers) == 0 {
		return
	}
	own := stomp.Frame{Headers: f.Headers}
	headers, _ := amqp.DecodeTable(v.Headers)
	for _, name := range slices.Sorted(maps.Keys(headers)) {
		text, simple := amqp.Text(headers[name])
		// The broker has checked the property user-id, and no header may pass for that.
		if _, taken := own.Lookup(name); simple && !taken && name != "" && name != "user-id" && !slices.Contains(ofFrame, name) {
			f.Add(name, text)
		}
	}
}
