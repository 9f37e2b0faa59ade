package amqp10

// Mechanisms is the server's offer: one symbol or several.
type Mechanisms struct{ Offered Value }

func (*Mechanisms) descriptor() Descriptor { return descriptorMechanisms }
func (m *Mechanisms) fields(c *codec)      { c.value("sasl-server-mechanisms", 0, &m.Offered) }

// Init is the client's choice.
type Init struct {
	Mechanism string
	Response  Value
}

func (*Init) descriptor() Descriptor { return descriptorInit }

func (i *Init) fields(c *codec) {
	c.text("mechanism", codeSymbol8, true, &i.Mechanism)
	c.value("initial-response", KindBinary, &i.Response)
}

// Challenge asks for the response that Init left out.
type Challenge struct{ Data Value }

func (*Challenge) descriptor() Descriptor { return descriptorChallenge }
func (m *Challenge) fields(c *codec)      { c.value("challenge", KindBinary, &m.Data) }

// Response answers a Challenge.
type Response struct{ Data Value }

func (*Response) descriptor() Descriptor { return descriptorResponse }
func (m *Response) fields(c *codec)      { c.value("response", KindBinary, &m.Data) }

// Outcome ends the login.
type Outcome struct{ Code uint8 }

// The codes of an Outcome that we send.
const (
	LoginAccepted = iota
	LoginRefused
)

func (*Outcome) descriptor() Descriptor { return descriptorOutcome }
func (o *Outcome) fields(c *codec)      { unsigned(c, "code", codeUbyte, true, &o.Code) }
