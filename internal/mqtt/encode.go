package mqtt

// PingResp is the whole of that packet.
var PingResp = appendHeader(nil, TypePingResp, 0, 0)

// returnCodes are the refusals of a CONNACK before version 5. Any other says that the server is unavailable.
var returnCodes = map[Code]byte{Success: 0, UnsupportedVersion: 1, BadClientID: 2, BadCredentials: 4, NotAuthorized: 5, QuotaExceeded: 5}

// AppendConnAck appends nothing for a malformed packet before version 5, which has no code for that.
func AppendConnAck(dst []byte, version Version, present bool, code Code, properties Properties) []byte {
	const unavailable = 3
	var flags byte
	if present && version > V31 {
		flags = 1
	}
	if version < V5 {
		old, known := returnCodes[code]
		if code == Malformed || code == ProtocolError || code == BadTopic || code == TooLarge {
			return dst
		} else if !known {
			old = unavailable
		}
		code = Code(old)
	}
	return properties.append(append(appendHeader(dst, TypeConnAck, 0, 2+properties.size(version)), flags, byte(code)), version)
}

// AppendDisconnect appends nothing before version 5, in which a server only hangs up.
func AppendDisconnect(dst []byte, version Version, code Code, properties Properties) []byte {
	if version < V5 {
		return dst
	}
	return properties.append(append(appendHeader(dst, TypeDisconnect, 0, 1+properties.size(version)), byte(code)), version)
}

// AppendAck appends a PUBACK, PUBREC, PUBREL or PUBCOMP. Only version 5 has the code.
func AppendAck(dst []byte, version Version, t Type, id uint16, code Code) []byte {
	if version < V5 || code == Success {
		return be.AppendUint16(appendHeader(dst, t, t.flags(), 2), id)
	}
	return append(be.AppendUint16(appendHeader(dst, t, t.flags(), 3), id), byte(code))
}

// AppendSubAck appends a SUBACK, whose codes for success are the granted QoS, or an UNSUBACK.
func AppendSubAck(dst []byte, version Version, t Type, id uint16, codes []Code) []byte {
	if version < V5 && t == TypeUnsubAck {
		codes = nil
	}
	var none Properties
	dst = none.append(be.AppendUint16(appendHeader(dst, t, 0, 2+none.size(version)+len(codes)), id), version)
	for _, code := range codes {
		if version < V5 {
			code = min(code, Unspecified)
		}
		dst = append(dst, byte(code))
	}
	return dst
}

func (p *Publish) length(version Version) int {
	return 2 + len(p.Topic) + 2*int(min(p.QoS, 1)) + p.Properties.size(version) + len(p.Payload)
}

// Fits reports whether the packet can be encoded, in at most so many bytes.
func (p *Publish) Fits(version Version, most uint32) bool {
	length := p.length(version)
	return length <= MaxLength && uint32(1+varintSize(length)+length) <= most
}

// Append encodes one that Fits.
func (p *Publish) Append(dst []byte, version Version) []byte {
	flags := p.QoS << 1
	if p.Retain {
		flags |= flagRetain
	}
	if p.Dup {
		flags |= flagDup
	}
	if dst = appendSized(appendHeader(dst, TypePublish, flags, p.length(version)), p.Topic); p.QoS > 0 {
		dst = be.AppendUint16(dst, p.ID)
	}
	return append(p.Properties.append(dst, version), p.Payload...)
}
