package amqp10

// The protocol headers, with which each side begins the login and then the connection.
const (
	SASLHeader = "AMQP\x03\x01\x00\x00"
	Header     = "AMQP\x00\x01\x00\x00"
)

const (
	// MinFrame is the smallest frame size that a peer may ask for, in bytes.
	MinFrame = 512
	// MaxFrame is the largest that we use.
	MaxFrame        = 128 << 10
	frameHeaderSize = 8
	typeSASL        = 1
)

// EmptyFrame only shows that its sender lives.
var EmptyFrame = []byte{0, 0, 0, frameHeaderSize, 2, 0, 0, 0}

// Frame is a view of the bytes that it was parsed from.
//
//	| size 4 | where the body starts, in words 1 | type 1 | channel 2 | ... | performative | payload |
type Frame struct {
	Channel uint16
	SASL    bool
	Body    Value // null in an empty frame
	Payload []byte
}

// ParseFrame returns a size of zero until b has a whole frame. It refuses one that is too large by its first four bytes.
func ParseFrame(b []byte, most int) (f Frame, size int, _ error) {
	if len(b) < frameHeaderSize {
		return Frame{}, 0, nil
	}
	announced, start := uint64(be.Uint32(b)), 4*uint64(b[4])
	switch {
	case announced > uint64(most):
		return Frame{}, 0, Errorf(FramingError, "a frame of %d bytes is larger than the limit of %d", announced, most)
	case start < frameHeaderSize || start > announced || b[5] > typeSASL:
		return Frame{}, 0, Errorf(FramingError, "a frame has the size %d, the data offset %d and the type %d", announced, b[4], b[5])
	case announced > uint64(len(b)):
		return Frame{}, 0, nil
	}
	f = Frame{Channel: be.Uint16(b[6:]), SASL: b[5] == typeSASL}
	if start < announced {
		var err error
		if f.Body, f.Payload, err = Decode(b[start:announced]); err != nil {
			return Frame{}, 0, Errorf(DecodeError, "a frame cannot be decoded: %v", err)
		}
		if f.Body.Kind() != KindList {
			return Frame{}, 0, Errorf(DecodeError, "a frame does not begin with a performative")
		}
	}
	return f, int(announced), nil
}

// Performative is the body of a frame.
type Performative interface {
	descriptor() Descriptor
	fields(*codec)
}

// performatives makes each with its defaults.
var performatives = map[Descriptor]func() Performative{
	descriptorOpen:        func() Performative { return &Open{MaxFrame: Unlimited, ChannelMax: 1<<16 - 1} },
	descriptorBegin:       func() Performative { return &Begin{HandleMax: Unlimited} },
	descriptorAttach:      func() Performative { return &Attach{SenderSettles: SettlesSome} },
	descriptorFlow:        func() Performative { return new(Flow) },
	descriptorTransfer:    func() Performative { return new(Transfer) },
	descriptorDisposition: func() Performative { return new(Disposition) },
	descriptorDetach:      func() Performative { return new(Detach) },
	descriptorEnd:         func() Performative { return new(End) },
	descriptorClose:       func() Performative { return new(Close) },
	descriptorMechanisms:  func() Performative { return new(Mechanisms) },
	descriptorInit:        func() Performative { return new(Init) },
	descriptorChallenge:   func() Performative { return new(Challenge) },
	descriptorResponse:    func() Performative { return new(Response) },
	descriptorOutcome:     func() Performative { return new(Outcome) },
}

// Parser decodes performatives. It reuses the two that come with every message.
type Parser struct {
	codec       codec
	transfer    Transfer
	disposition Disposition
}

// Parse returns nil for an empty frame. The result is valid until the next call, and no longer than the frame.
func (r *Parser) Parse(f *Frame) (p Performative, _ error) {
	switch d := f.Body.Descriptor(); {
	case f.Body.IsNull():
		return nil, nil
	case performatives[d] == nil || f.SASL != (d >= descriptorMechanisms):
		return nil, Errorf(DecodeError, "a frame has the descriptor %#x, which is no performative of its type", uint64(d))
	case d == descriptorTransfer:
		r.transfer, p = Transfer{}, &r.transfer
	case d == descriptorDisposition:
		r.disposition, p = Disposition{}, &r.disposition
	default:
		p = performatives[d]()
	}
	r.codec = reader(f.Body)
	if p.fields(&r.codec); r.codec.err != nil {
		return nil, Errorf(DecodeError, "a frame with the descriptor %#x cannot be decoded: %v", uint64(p.descriptor()), r.codec.err)
	}
	return p, nil
}

// Forget lets go of the last frame's bytes.
func (r *Parser) Forget() { *r = Parser{} }

// AppendFrame appends a frame without a payload.
func AppendFrame(dst []byte, channel uint16, p Performative) []byte {
	c := beginFrame(dst, channel, p.descriptor())
	p.fields(&c)
	return endFrame(c.finish(), len(dst))
}

// AppendTransfer appends a frame of at most so many bytes, with as much of head and body as fits. It
// sets More, and returns what is left of them.
func AppendTransfer(dst []byte, channel uint16, t *Transfer, head, body []byte, most int) (_, restOfHead, restOfBody []byte) {
	start := len(dst)
	for t.More = false; ; t.More = true {
		c := beginFrame(dst[:start], channel, descriptorTransfer)
		t.fields(&c)
		if dst = c.finish(); t.More || len(dst)-start+len(head)+len(body) <= most {
			break
		}
	}
	room := most - (len(dst) - start)
	ofHead := min(room, len(head))
	ofBody := min(room-ofHead, len(body))
	return endFrame(append(append(dst, head[:ofHead]...), body[:ofBody]...), start), head[ofHead:], body[ofBody:]
}

func beginFrame(dst []byte, channel uint16, d Descriptor) codec {
	var frameType byte
	if d >= descriptorMechanisms {
		frameType = typeSASL
	}
	return writer(be.AppendUint16(append(dst, 0, 0, 0, 0, 2, frameType), channel), d)
}

func endFrame(dst []byte, start int) []byte {
	be.PutUint32(dst[start:], uint32(len(dst)-start))
	return dst
}
