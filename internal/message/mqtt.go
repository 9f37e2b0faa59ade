package message

// MQTTRetained is the one bit of an MQTT message's flags that the core reads.
const MQTTRetained = 1

// AppendMQTT appends the properties of such a message. The flags and its own part are the front's, which
// keeps there what the view cannot say.
//
//	| flags 1 | length | its own part | properties of AMQP 0-9-1 |
func AppendMQTT(dst []byte, flags byte, own []byte, v *View) []byte {
	return v.Append(appendSized(append(dst, flags), own))
}

// CutMQTT returns those three parts, which are empty for a message of another protocol.
func (m *Message) CutMQTT() (flags byte, own, shared []byte) {
	if m.Protocol != MQTT || len(m.Properties) == 0 {
		return 0, nil, nil
	}
	r := reader{rest: m.Properties[1:]}
	own = r.sized()
	return m.Properties[0], own, r.rest
}

// Retained reports whether an MQTT client has asked for the message to be kept for later subscribers.
func (m *Message) Retained() bool {
	flags, _, _ := m.CutMQTT()
	return flags&MQTTRetained != 0
}
