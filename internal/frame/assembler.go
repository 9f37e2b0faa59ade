package frame

import (
	"bytes"
)

// Command is a method with its content, if it has any.
type Command struct {
	Channel    uint16
	Method     Method
	Arguments  []byte
	Properties []byte // flags and property list
	Body       []byte
	// Oversize is the announced size of a body that is over the limit, and was therefore skipped.
	Oversize uint64

	joined bool // Body was made for this command, and is no view of the read buffer
}

// Size is the number of bytes that the command refers to.
func (c *Command) Size() int { return len(c.Arguments) + len(c.Properties) + len(c.Body) }

// Clone returns a command that outlives the frames of c.
func (c *Command) Clone() *Command {
	clone := *c
	clone.Arguments, clone.Properties, clone.joined = bytes.Clone(c.Arguments), bytes.Clone(c.Properties), false
	if !c.joined {
		clone.Body = bytes.Clone(c.Body)
	}
	return &clone
}

// Assembler joins the frames of one connection into commands. Channels may interleave.
type Assembler struct {
	// MaxBody bounds one body, and MaxPartial all the unfinished publishes together at their
	// announced sizes, in bytes.
	MaxBody, MaxPartial int
	// Client means that content follows a delivery or a return, and not a publish.
	Client bool

	current *partial            // of the channel that sent the last frame; reused from publish to publish
	others  map[uint16]*partial // unfinished publishes of the other channels
	held    int                 // bytes that the unfinished publishes will have
	command Command
}

// partial is a publish of which some frames have arrived.
type partial struct {
	channel    uint16
	method     Method
	expects    Type   // zero between publishes
	head       []byte // the method's arguments, then the properties
	arguments  int    // bytes of head
	body       []byte // used only for a body in several frames
	size       int    // of the whole body, unless it is discarded
	missing    uint64 // bytes of the body
	discarding bool
}

const (
	// contentHeaderSize is the fixed part of a header frame: | class 2 | weight 2 | body size 8 |
	contentHeaderSize = 12
	// maxKeptHead is the largest buffer kept for the next publish's method and properties, in bytes.
	maxKeptHead = 4 << 10
)

// Add takes a method, header or body frame. It returns the command that the frame completes, if
// any, which is valid until the next call and no longer than the frame.
func (a *Assembler) Add(f Frame) (*Command, error) {
	p := a.switchTo(f.Channel)
	switch p.expects {
	case TypeHeader:
		return a.addHeader(p, f)
	case TypeBody:
		return a.addBody(p, f)
	default:
		return a.addMethod(p, f)
	}
}

// Unfinished reports whether the channel is in the middle of a publish.
func (a *Assembler) Unfinished(channel uint16) bool { return a.switchTo(channel).expects != 0 }

// Announced is the bytes that the unfinished publishes will have. A body's buffer is made once, at its
// full size, when its first frame is added, so the caller can wait for room after the content header.
func (a *Assembler) Announced() int { return a.held }

// Drop forgets the channel's unfinished publish.
func (a *Assembler) Drop(channel uint16) { a.reset(a.switchTo(channel)) }

func (a *Assembler) switchTo(channel uint16) *partial {
	if a.current != nil && a.current.channel == channel {
		return a.current
	}
	if a.current != nil && a.current.expects != 0 {
		if a.others == nil {
			a.others = map[uint16]*partial{}
		}
		a.others[a.current.channel], a.current = a.current, nil
	}
	if p := a.others[channel]; p != nil {
		delete(a.others, channel)
		a.current = p
	} else if a.current == nil {
		a.current = new(partial)
	}
	a.current.channel = channel
	return a.current
}

func (a *Assembler) addMethod(p *partial, f Frame) (*Command, error) {
	if f.Type != TypeMethod {
		return nil, Errorf(UnexpectedFrame, "expected method frame, got non method frame instead")
	}
	if len(f.Payload) < methodSize {
		return nil, f.malformed("unknown_frame")
	}
	arguments := f.Payload[methodSize:]
	if !a.hasContent(f.Method()) {
		a.command = Command{Channel: f.Channel, Method: f.Method(), Arguments: arguments}
		return &a.command, nil
	}
	if err := a.hold(len(arguments)); err != nil {
		return nil, err
	}
	p.method, p.head, p.arguments, p.expects = f.Method(), append(p.head, arguments...), len(arguments), TypeHeader
	return nil, nil
}

func (a *Assembler) hasContent(method Method) bool {
	if a.Client {
		return method == BasicDeliver || method == BasicReturn
	}
	return method == BasicPublish
}

func (a *Assembler) addHeader(p *partial, f Frame) (*Command, error) {
	if f.Type != TypeHeader {
		return nil, Errorf(UnexpectedFrame, "expected content header for class 60, got non content header frame instead")
	}
	if len(f.Payload) < contentHeaderSize {
		return nil, f.malformed("unknown_frame")
	}
	if class := be.Uint16(f.Payload); class != classBasic {
		return nil, Errorf(UnexpectedFrame, "expected content header for class 60, got one for class %d instead", class)
	}
	p.missing, p.expects = be.Uint64(f.Payload[4:]), TypeBody
	if p.missing > uint64(a.MaxBody) {
		p.discarding = true
		a.command = Command{Channel: f.Channel, Method: p.method, Oversize: p.missing}
		return &a.command, nil
	}
	properties := f.Payload[contentHeaderSize:]
	if err := a.hold(len(properties) + int(p.missing)); err != nil {
		return nil, err
	}
	p.head, p.size = append(p.head, properties...), int(p.missing)
	if p.missing == 0 {
		return a.finish(p, nil), nil
	}
	return nil, nil
}

func (a *Assembler) addBody(p *partial, f Frame) (*Command, error) {
	if f.Type != TypeBody {
		return nil, Errorf(UnexpectedFrame, "expected content body, got non content body frame instead")
	}
	size := len(f.Payload)
	if uint64(size) > p.missing {
		return nil, Errorf(FrameError, "the body is %d bytes longer than its content header says", uint64(size)-p.missing)
	}
	p.missing -= uint64(size)
	switch {
	case p.discarding:
		if p.missing == 0 {
			a.reset(p)
		}
		return nil, nil
	case p.missing == 0 && len(p.body) == 0:
		return a.finish(p, f.Payload), nil
	}
	if p.body == nil {
		p.body = make([]byte, 0, p.size)
	}
	p.body = append(p.body, f.Payload...)
	if p.missing == 0 {
		return a.finish(p, p.body), nil
	}
	return nil, nil
}

func (a *Assembler) hold(size int) error {
	if a.held+size > a.MaxPartial {
		return Errorf(ResourceError,
			"half-sent messages exceed %d bytes on this connection: finish some before starting more", a.MaxPartial)
	}
	a.held += size
	return nil
}

func (a *Assembler) finish(p *partial, body []byte) *Command {
	a.command = Command{
		Channel: p.channel, Method: p.method,
		Arguments: p.head[:p.arguments], Properties: p.head[p.arguments:], Body: body, joined: len(p.body) > 0,
	}
	a.reset(p)
	return &a.command
}

func (a *Assembler) reset(p *partial) {
	a.held -= len(p.head) + p.size
	head := p.head[:0]
	if cap(head) > maxKeptHead {
		head = nil
	}
	*p = partial{channel: p.channel, head: head}
}

// Forget ends the life of the last command, so that an idle connection does not pin its body.
func (a *Assembler) Forget() { a.command = Command{} }
