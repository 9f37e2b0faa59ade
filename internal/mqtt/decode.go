package mqtt

// Connect is a client's first packet.
type Connect struct {
	Version    Version
	CleanStart bool
	KeepAlive  uint16 // seconds
	Properties Properties
	ClientID   string
	Will       *Publish
	// HasUser tells an empty name from none.
	HasUser        bool
	User, Password string
}

// ParseConnect sets the Version also with an error, so that the refusal can be understood. It is zero if the packet is not MQTT's.
func ParseConnect(body []byte) (c Connect, _ error) {
	const reserved, clean, will, willQoS, willRetain, password, user = 1, 2, 4, 0x18, 0x20, 0x40, 0x80
	r := reader{rest: body, of: TypeConnect}
	name, level := string(r.binary()), Version(r.number(1))
	if name != "MQTT" && name != "MQIsdp" {
		return c, Errorf(UnsupportedVersion, "the protocol is %.20q, expected MQTT", name)
	}
	if c.Version = min(max(level, V31), V5); c.Version != level || (name == "MQIsdp") != (level == V31) {
		return c, Errorf(UnsupportedVersion, "the protocol level is %d, expected MQTT 3.1, 3.1.1 or 5", level)
	}
	flags := r.number(1)
	r.require(flags&reserved == 0 && flags&willQoS != willQoS, Malformed, "has flags that mean nothing")
	r.require(flags&will != 0 || flags&(willQoS|willRetain) == 0 || level == V31, Malformed, "describes a will that it lacks")
	r.require(flags&(user|password) != password || level == V5, Malformed, "has a password and no user")
	c.CleanStart, c.KeepAlive = flags&clean != 0, uint16(r.number(2))
	c.Properties, c.ClientID = r.properties(level, ofConnect), string(r.text())
	if flags&will != 0 {
		c.Will = &Publish{QoS: uint8(flags & willQoS >> 3), Retain: flags&willRetain != 0, Properties: r.properties(level, ofWill), Topic: r.text(), Payload: r.binary()}
		r.require(IsTopic(c.Will.Topic), BadTopic, "has a will whose topic is empty, or has a wildcard or a control character")
	}
	if c.HasUser = flags&user != 0; c.HasUser {
		c.User = string(r.text())
	}
	if flags&password != 0 {
		c.Password = string(r.binary())
	}
	return c, r.end()
}

// Publish is a message in either direction.
type Publish struct {
	QoS         uint8
	Retain, Dup bool
	ID          uint16 // zero at QoS 0
	Topic       []byte // empty if an alias stands for it
	Properties  Properties
	Payload     []byte
}

const flagRetain, flagDup = 1, 8

// ParsePublish allocates nothing.
func ParsePublish(version Version, flags byte, body []byte) (Publish, error) {
	r := reader{rest: body, of: TypePublish}
	p := Publish{QoS: flags >> 1 & 3, Retain: flags&flagRetain != 0, Dup: flags&flagDup != 0, Topic: r.text()}
	if r.require(p.QoS <= 2, Malformed, "has the QoS 3"); p.QoS > 0 {
		p.ID = r.packetID()
	}
	p.Properties = r.properties(version, ofPublish)
	if len(p.Topic) == 0 {
		_, aliased := p.Properties.Get(TopicAlias)
		r.require(aliased, ProtocolError, "has no topic")
	} else {
		r.require(IsTopic(p.Topic), BadTopic, "has a wildcard or a control character in its topic")
	}
	p.Payload, r.rest = r.rest, nil
	return p, r.end()
}

// ParseAck reads a PUBACK, PUBREC, PUBREL or PUBCOMP.
func ParseAck(version Version, t Type, body []byte) (id uint16, _ Code, _ error) {
	r := reader{rest: body, of: t}
	id = r.packetID()
	code, _ := r.reason(version, ofAck)
	return id, code, r.end()
}

// ParseDisconnect returns Success for one without a code.
func ParseDisconnect(version Version, body []byte) (Code, Properties, error) {
	r := reader{rest: body, of: TypeDisconnect}
	code, properties := r.reason(version, ofDisconnect)
	return code, properties, r.end()
}

// reason reads the end of a packet, of which either part may be left out.
func (r *reader) reason(version Version, allowed uint64) (code Code, properties Properties) {
	if version == V5 && len(r.rest) > 0 {
		if code = Code(r.number(1)); len(r.rest) > 0 {
			properties = r.properties(version, allowed)
		}
	}
	return code, properties
}

// Subscription is a filter and its options. The filter has yet to be checked.
type Subscription struct {
	Filter                     string
	QoS                        uint8
	NoLocal, RetainAsPublished bool
	RetainHandling             uint8
	ID                         uint32 // zero for none
}

// The values of RetainHandling.
const (
	RetainedAlways = iota
	RetainedIfNew
	RetainedNever
)

// ParseSubscribe reads a SUBSCRIBE, or an UNSUBSCRIBE, which has only filters.
func ParseSubscribe(version Version, t Type, body []byte) (id uint16, all []Subscription, _ error) {
	r, allowed := reader{rest: body, of: t}, uint64(ofAny)
	if t == TypeSubscribe {
		allowed = ofSubscribe
	}
	id = r.packetID()
	identifier := r.properties(version, allowed).Number(SubscriptionID, 0)
	for r.require(len(r.rest) > 0, ProtocolError, "has no filter"); len(r.rest) > 0; {
		s := Subscription{Filter: string(r.text()), ID: identifier}
		if t == TypeSubscribe {
			options := uint8(r.number(1))
			s.QoS, s.NoLocal, s.RetainAsPublished, s.RetainHandling = options&3, options&4 != 0, options&8 != 0, options>>4
			r.require(s.QoS <= 2 && s.RetainHandling <= RetainedNever && (version == V5 || options == s.QoS), Malformed, "has options that mean nothing")
		}
		all = append(all, s)
	}
	return id, all, r.end()
}
