package link

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/trefoil-mq/trefoil/internal/amqp"
	"github.com/trefoil-mq/trefoil/internal/amqp10"
	"github.com/trefoil-mq/trefoil/internal/message"
	"github.com/trefoil-mq/trefoil/internal/topology"
)

// AMQP10 is the protocol of an end that has an Address.
const AMQP10 = "amqp10"

func (v value) shovelEnd10(side string) ShovelEnd {
	end := ShovelEnd{URIs: v.uris(side + "-uri"), Protocol: AMQP10, Address: v.Word(side+"-address", "")}
	if end.Address == "" {
		v.Fail(side+"-address", "must be given for amqp10, such as /queues/orders")
	}
	for i := range end.URIs {
		uri := &end.URIs[i]
		if uri.VHost = cmp.Or(uri.VHost, topology.DefaultVHost); uri.Local() {
			v.Fail(side+"-uri", "names no host, which amqp10 needs: for this cluster, use the protocol local")
		}
	}
	return end
}

func (v value) changes() (c message.Changes) {
	pairs := func(key string, nameOf func(string) amqp10.Value) (list []amqp10.Value) {
		table := v.Table(key)
		for _, name := range slices.Sorted(maps.Keys(table)) {
			list = append(list, nameOf(name), message.ValueOf(table[name]))
		}
		return list
	}
	c.Annotations = pairs("dest-message-annotations", amqp10.Symbol[string])
	c.ApplicationProperties = pairs("dest-application-properties", amqp10.String[string])
	for name, field := range v.Table("dest-properties") {
		at := slices.Index(amqp10.PropertyNames[:], strings.ReplaceAll(name, "_", "-"))
		if at < 0 {
			v.Fail("dest-properties", "has %.64q, which is not a property of AMQP 1.0", name)
		} else if c.Properties[at] = propertyOf(at, field); c.Properties[at].IsNull() {
			v.Fail("dest-properties", "has a value of the wrong type for %s", name)
		}
	}
	return c
}

// propertyOf returns null for a value that does not suit the property.
func propertyOf(property int, field any) amqp10.Value {
	text, isText := field.(string)
	n, isNumber := amqp.Integer(field)
	switch property {
	case amqp10.AbsoluteExpiryTime, amqp10.CreationTime:
		if isNumber {
			return amqp10.Timestamp(n)
		}
	case amqp10.GroupSequence:
		if isNumber && n == int64(uint32(n)) {
			return amqp10.Uint(uint32(n))
		}
	case amqp10.UserID:
		if isText {
			return amqp10.Binary([]byte(text))
		}
	case amqp10.ContentType, amqp10.ContentEncoding:
		if isText {
			return amqp10.Symbol(text)
		}
	default:
		if isText {
			return amqp10.String(text)
		}
	}
	return amqp10.Value{}
}
