package amqp10

import "math"

// Unlimited is the default of a bound that a peer leaves out.
const Unlimited = math.MaxUint32

// Open begins a connection.
type Open struct {
	ContainerID, Hostname string
	MaxFrame              uint32
	ChannelMax            uint16
	IdleTimeout           Optional // milliseconds
	Offered, Properties   Value
}

func (*Open) descriptor() Descriptor { return descriptorOpen }

func (o *Open) fields(c *codec) {
	c.text("container-id", codeString8, !c.reading, &o.ContainerID) // Clients leave it out, and nothing rests on it.
	c.text("hostname", codeString8, false, &o.Hostname)
	c.uint("max-frame-size", false, &o.MaxFrame)
	unsigned(c, "channel-max", codeUshort, false, &o.ChannelMax)
	c.optional("idle-time-out", &o.IdleTimeout)
	c.skip(2)
	c.value("offered-capabilities", 0, &o.Offered)
	c.skip(1)
	c.value("properties", KindMap, &o.Properties)
}

// Begin begins a session. Its windows count transfer frames.
type Begin struct {
	Answers                                                   bool // it has a RemoteChannel
	RemoteChannel                                             uint16
	NextOutgoingID, IncomingWindow, OutgoingWindow, HandleMax uint32
}

func (*Begin) descriptor() Descriptor { return descriptorBegin }

func (b *Begin) fields(c *codec) {
	if c.reading || b.Answers {
		b.Answers = unsigned(c, "remote-channel", codeUshort, false, &b.RemoteChannel)
	} else {
		c.skip(1)
	}
	c.uint("next-outgoing-id", true, &b.NextOutgoingID)
	c.uint("incoming-window", true, &b.IncomingWindow)
	c.uint("outgoing-window", true, &b.OutgoingWindow)
	c.uint("handle-max", false, &b.HandleMax)
}

// SettleMode says which deliveries their sender settles as it sends them.
type SettleMode uint8

// The modes.
const (
	SettlesNone SettleMode = iota
	SettlesAll
	SettlesSome
)

// Attach begins a link.
type Attach struct {
	Name          string
	Handle        uint32
	Receiver      bool // the role of the side that sends this
	SenderSettles SettleMode
	// ReceiverSettles is 1 for a receiver that waits for the sender to settle first.
	ReceiverSettles      uint8
	Source, Target       Value
	Unsettled            Value
	InitialDeliveryCount Optional
	MaxMessageSize       uint64 // zero is no bound
	Properties           Value
}

func (*Attach) descriptor() Descriptor { return descriptorAttach }

func (a *Attach) fields(c *codec) {
	c.text("name", codeString8, true, &a.Name)
	c.uint("handle", true, &a.Handle)
	c.bool("role", &a.Receiver)
	unsigned(c, "snd-settle-mode", codeUbyte, false, &a.SenderSettles)
	unsigned(c, "rcv-settle-mode", codeUbyte, false, &a.ReceiverSettles)
	c.value("source", KindList, &a.Source)
	c.value("target", KindList, &a.Target)
	c.value("unsettled", KindMap, &a.Unsettled)
	c.skip(1)
	c.optional("initial-delivery-count", &a.InitialDeliveryCount)
	unsigned(c, "max-message-size", codeUlong, false, &a.MaxMessageSize)
	c.skip(2)
	c.value("properties", KindMap, &a.Properties)
}

// Terminus is a link's source or target.
type Terminus struct {
	Address      Value // a string, or null
	Durable      uint32
	ExpiryPolicy string
	Dynamic      bool
	// Only a source has these four.
	DistributionMode                 string
	Filter, DefaultOutcome, Outcomes Value
	Capabilities                     Value
}

func (t *Terminus) fields(c *codec, source bool) {
	c.value("address", 0, &t.Address)
	c.uint("durable", false, &t.Durable)
	c.text("expiry-policy", codeSymbol8, false, &t.ExpiryPolicy)
	c.skip(1)
	c.flag("dynamic", &t.Dynamic)
	if c.skip(1); source {
		c.text("distribution-mode", codeSymbol8, false, &t.DistributionMode)
		c.value("filter", KindMap, &t.Filter)
		c.value("default-outcome", KindList, &t.DefaultOutcome)
		c.value("outcomes", 0, &t.Outcomes)
	}
	c.value("capabilities", 0, &t.Capabilities)
}

// TerminusOf reads a source or a target.
func TerminusOf(v Value) (t Terminus, _ error) {
	d, c := v.Descriptor(), reader(v)
	if d != descriptorSource && d != descriptorTarget {
		return t, Errorf(InvalidField, "the link has no source or no target where it needs one")
	}
	if t.fields(&c, d == descriptorSource); c.err != nil {
		return t, Errorf(InvalidField, "the link's source or target cannot be decoded: %v", c.err)
	}
	return t, nil
}

// Source encodes the terminus as one.
func (t *Terminus) Source() Value { return t.encode(descriptorSource) }

// Target encodes the terminus as one.
func (t *Terminus) Target() Value { return t.encode(descriptorTarget) }

func (t *Terminus) encode(d Descriptor) Value {
	c := writer(nil, d)
	t.fields(&c, d == descriptorSource)
	v, _, _ := cut(c.finish(), 0)
	return v
}

// Flow states a session's windows and, with a Handle, a link's credit.
type Flow struct {
	NextIncomingID                                 Optional
	IncomingWindow, NextOutgoingID, OutgoingWindow uint32
	Handle, DeliveryCount, Credit                  Optional
	Drain, Echo                                    bool
}

func (*Flow) descriptor() Descriptor { return descriptorFlow }

func (f *Flow) fields(c *codec) {
	c.optional("next-incoming-id", &f.NextIncomingID)
	c.uint("incoming-window", true, &f.IncomingWindow)
	c.uint("next-outgoing-id", true, &f.NextOutgoingID)
	c.uint("outgoing-window", true, &f.OutgoingWindow)
	c.optional("handle", &f.Handle)
	c.optional("delivery-count", &f.DeliveryCount)
	c.optional("link-credit", &f.Credit)
	c.skip(1)
	c.flag("drain", &f.Drain)
	c.flag("echo", &f.Echo)
}

// Transfer carries a message, or a part of one. Only the first part need have more than the handle.
type Transfer struct {
	Handle                 uint32
	DeliveryID             Optional
	Tag                    Value
	Format                 Optional
	Settled, More, Aborted bool
}

func (*Transfer) descriptor() Descriptor { return descriptorTransfer }

func (t *Transfer) fields(c *codec) {
	c.uint("handle", true, &t.Handle)
	c.optional("delivery-id", &t.DeliveryID)
	c.value("delivery-tag", KindBinary, &t.Tag)
	c.optional("message-format", &t.Format)
	c.flag("settled", &t.Settled)
	c.flag("more", &t.More)
	c.skip(3)
	c.flag("aborted", &t.Aborted)
}

// Disposition gives the outcome of a range of deliveries.
type Disposition struct {
	Receiver bool // the role of the side that sends this
	First    uint32
	Last     Optional
	Settled  bool
	State    Value
}

func (*Disposition) descriptor() Descriptor { return descriptorDisposition }

func (d *Disposition) fields(c *codec) {
	c.bool("role", &d.Receiver)
	c.uint("first", true, &d.First)
	c.optional("last", &d.Last)
	c.flag("settled", &d.Settled)
	c.value("state", KindList, &d.State)
}

// Span is how many deliveries follow the first.
func (d *Disposition) Span() uint32 {
	if !d.Last.Set {
		return 0
	}
	return d.Last.Value - d.First
}

// State makes an outcome.
func State(outcome Descriptor, fields ...Value) Value {
	if len(fields) == 0 {
		return Described(outcome, Value{code: codeList0})
	}
	return Described(outcome, List(fields...))
}

// Detach ends a link.
type Detach struct {
	Handle uint32
	Closed bool
	Error  *Error
}

func (*Detach) descriptor() Descriptor { return descriptorDetach }

func (d *Detach) fields(c *codec) {
	c.uint("handle", true, &d.Handle)
	c.flag("closed", &d.Closed)
	c.error(&d.Error)
}

// End ends a session.
type End struct{ Error *Error }

func (*End) descriptor() Descriptor { return descriptorEnd }
func (e *End) fields(c *codec)      { c.error(&e.Error) }

// Close ends a connection.
type Close struct{ Error *Error }

func (*Close) descriptor() Descriptor { return descriptorClose }
func (e *Close) fields(c *codec)      { c.error(&e.Error) }
