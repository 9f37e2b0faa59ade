package amqp10_test

import (
	"bytes"
	"errors"
	"io"
	"net"
	"os"
	"strings"
	"testing"
	"time"

	wire "github.com/trefoil-mq/trefoil/internal/amqp10"
	"github.com/trefoil-mq/trefoil/internal/input"
)

// rawClient sends what no library would, on channel 0.
type rawClient struct {
	client
	socket net.Conn
	in     *input.Buffer
	writes chan []byte
}

// noDeadline keeps the buffer from moving the deadline that a test has set.
type noDeadline struct{ net.Conn }

func (noDeadline) SetReadDeadline(time.Time) error { return nil }

func (s noDeadline) Read(p []byte) (int, error) {
	n, err := s.Conn.Read(p)
	if errors.Is(err, os.ErrDeadlineExceeded) {
		err = errSilence
	}
	return n, err
}

var errSilence = errors.New("nothing came")

func (c client) raw(open *wire.Open, window uint32) *rawClient {
	r := &rawClient{client: c, socket: c.socket(), writes: make(chan []byte, 64)}
	r.in = input.New(noDeadline{r.socket})
	go func() {
		for frames := range r.writes {
			_, _ = r.socket.Write(frames) // What follows shows a failure.
		}
	}()
	c.t.Cleanup(func() { close(r.writes) })
	r.writes <- wire.AppendFrame([]byte(wire.SASLHeader), 0, &wire.Init{Mechanism: "ANONYMOUS"})
	must(r.in.Take(len(wire.SASLHeader)))
	await[*wire.Outcome](r)
	r.writes <- []byte(wire.Header)
	must(r.in.Take(len(wire.Header)))
	r.write(open, &wire.Begin{IncomingWindow: window, OutgoingWindow: 100, HandleMax: 100})
	return r
}

func (r *rawClient) write(all ...wire.Performative) {
	for _, p := range all {
		r.writes <- wire.AppendFrame(nil, 0, p)
	}
}

func (r *rawClient) next() (wire.Performative, []byte, error) {
	for r.check(r.socket.SetReadDeadline(time.Now().Add(time.Second))); ; {
		f, size, err := wire.ParseFrame(r.in.Bytes(), wire.MaxFrame)
		if r.check(err); size > 0 {
			r.in.Skip(size)
			return must(new(wire.Parser).Parse(&f)), bytes.Clone(f.Payload), nil
		}
		if err := r.in.Fill(); err != nil {
			return nil, nil, err
		}
	}
}

// await passes over the frames of other kinds.
func await[P wire.Performative](r *rawClient) P {
	r.t.Helper()
	for {
		p, _, err := r.next()
		if found, ok := p.(P); ok {
			return found
		}
		r.check(err)
	}
}

// transfers returns the payloads that come before a second of silence.
func (r *rawClient) transfers() (payloads [][]byte) {
	for {
		p, payload, err := r.next()
		if err != nil {
			return payloads
		}
		if is[*wire.Transfer](p) {
			payloads = append(payloads, payload)
		}
	}
}

func terminus(address string) *wire.Terminus { return &wire.Terminus{Address: wire.String(address)} }

func (r *rawClient) attachReceiver(handle uint32, source *wire.Terminus) {
	r.write(&wire.Attach{Name: "from" + source.Address.Text(), Handle: handle, Receiver: true, Source: source.Source(), Target: terminus("").Target()})
}

func (r *rawClient) attachSender(address string) {
	r.write(&wire.Attach{Name: "to", Source: terminus("").Source(), Target: terminus(address).Target(), InitialDeliveryCount: wire.Some(0)})
	await[*wire.Flow](r)
}

func (r *rawClient) transfer(id uint32, message string) {
	frame, _, _ := wire.AppendTransfer(nil, 0, &wire.Transfer{DeliveryID: wire.Some(id), Tag: wire.Binary([]byte{byte(id)}), Format: wire.Some(0)}, []byte(message), nil, wire.MaxFrame)
	r.writes <- frame
}

func credit(handle, count, window uint32) *wire.Flow {
	return &wire.Flow{IncomingWindow: window, OutgoingWindow: 100, Handle: wire.Some(handle), DeliveryCount: wire.Some(0), Credit: wire.Some(count)}
}

var usual = &wire.Open{ContainerID: "raw", MaxFrame: wire.MaxFrame, ChannelMax: 10}

func TestTheBareMessageArrivesByteForByte(t *testing.T) {
	// Wide encodings, a descriptor by name, a decimal, a char, two sequences and a footer.
	const bare = "\x00\xa3\x14amqp:properties:list\xd0\x00\x00\x00\x0b\x00\x00\x00\x01\xb1\x00\x00\x00\x02id" +
		"\x00\x53\x74\xc1\x11\x04\xa1\x01d\x74\x01\x02\x03\x04\xa1\x01c\x73\x00\x00\x00\x41" +
		"\x00\x53\x76\x45\x00\x53\x76\xc0\x02\x01\x43\x00\x53\x78\xc1\x05\x02\xa3\x01x\x41"
	simulate(t, func(t *testing.T, c client) {
		r := c.raw(usual, 100)
		source := c.withDeadLetters()
		r.attachSender("/queues/" + source)
		r.transfer(0, "\x00\x53\x71\xc1\x07\x02\xa3\x03hop\x41"+bare)
		r.attachReceiver(1, terminus("/queues/"+source))
		r.attachReceiver(2, terminus("/queues/"+c.queue))
		r.write(credit(1, 1, 100))
		first := r.transfers()
		r.write(&wire.Disposition{Receiver: true, Settled: true, State: wire.State(wire.Rejected)}, credit(2, 1, 100))
		for _, got := range [][][]byte{first, r.transfers()} {
			if len(got) != 1 || !strings.HasSuffix(string(got[0]), bare) || strings.Contains(string(got[0]), "hop") {
				t.Errorf("got %q", got)
			}
		}
	})
}

func TestTheSessionsWindowCountsFrames(t *testing.T) {
	simulate(t, func(t *testing.T, c client) {
		c.send(c.queue, texts(strings.Repeat("x", 2000)+" second")...)
		r := c.raw(&wire.Open{MaxFrame: wire.MinFrame}, 2)
		r.attachReceiver(0, terminus("/queues/"+c.queue))
		r.write(credit(0, 2, 2))
		if got := r.transfers(); len(got) != 2 || len(got[0]) >= wire.MinFrame {
			t.Fatalf("a window of 2 let %d frames through", len(got))
		}
		r.write(&wire.Flow{NextIncomingID: wire.Some(2), IncomingWindow: 100, OutgoingWindow: 100})
		if got := r.transfers(); len(got) != 4 || !strings.HasSuffix(string(got[3]), "second") {
			t.Fatalf("then came %q", got)
		}
		r.write(&wire.Disposition{Receiver: true, Last: wire.Some(1), State: wire.State(wire.Accepted)})
		if d := await[*wire.Disposition](r); !d.Settled || d.Span() != 1 {
			t.Errorf("an unsettled outcome was answered with %+v", d)
		}
		r.socket.Close()
		c.expectReady(c.queue, 0)
	})
}

func TestAnEchoIsAnsweredAndCreditForARefusedLinkIsPassedOver(t *testing.T) {
	simulate(t, func(t *testing.T, c client) {
		r := c.raw(usual, 100)
		browser := terminus("/queues/" + c.queue)
		browser.DistributionMode = "copy"
		r.attachReceiver(0, browser)
		if d := await[*wire.Detach](r); d.Error.Condition != wire.NotImplemented {
			t.Errorf("a browser got %v", d.Error)
		}
		asking := credit(1, 7, 100)
		asking.Echo = true
		r.attachReceiver(1, terminus("/queues/"+c.queue))
		r.write(credit(0, 1, 100), asking)
		if f := await[*wire.Flow](r); f.Handle != wire.Some(1) || f.Credit != wire.Some(7) {
			t.Errorf("the echo is %+v", f)
		}
	})
}

func TestAMalformedMessageIsRejected(t *testing.T) {
	simulate(t, func(t *testing.T, c client) {
		r := c.raw(usual, 100)
		r.attachSender("/queues/" + c.queue)
		for id, message := range []string{"\x00\x53\x75\xa0\x05ab", "\x00\x53\x77\x40\x00\x53\x70\x45", "\x00\x53\x77\xf0\x00\x00\x00\x05\xff\xff\xff\xff\x40", "text"} {
			r.transfer(uint32(id), message)
			var reason [1]wire.Value
			if await[*wire.Disposition](r).State.Fields(reason[:]); wire.ErrorOf(reason[0]).Condition != wire.DecodeError {
				t.Errorf("%q: %v", message, wire.ErrorOf(reason[0]))
			}
		}
		c.expectReady(c.queue, 0)
	})
}

func TestAMalformedFrameClosesItsConnectionWithTheCause(t *testing.T) {
	framed := func(body string) []byte { return append([]byte{0, 0, 0, byte(8 + len(body)), 2, 0, 0, 0}, body...) }
	simulate(t, func(t *testing.T, c client) {
		for _, bad := range []struct {
			frame     []byte
			condition wire.Condition
			words     string
		}{
			{[]byte("\x7f\xff\xff\xff\x02\x00\x00\x00"), wire.FramingError, "larger than the limit of 131072"},
			{[]byte("\x00\x00\x00\x08\x01\x00\x00\x00"), wire.FramingError, "data offset 1"},
			{framed("\x00\x53\x13\xc0\x09\x01"), wire.DecodeError, "runs past the end"},
			{framed("\x00\x53\x13\x45"), wire.DecodeError, "incoming-window is missing"},
			{framed("\x00\x53\x16\xc0\x02\x01\x41"), wire.DecodeError, "handle has the wrong type"},
			{framed("\x00\x53\x66\x45"), wire.DecodeError, "no performative"},
			{framed(strings.Repeat("\x00", 100) + "\x45"), wire.DecodeError, "more than 64 deep"},
			{wire.AppendFrame(nil, 3, &wire.End{}), wire.IllegalState, "has no session"},
			{wire.AppendFrame(nil, 11, &wire.Begin{}), wire.FramingError, "highest allowed (10)"},
			{wire.AppendFrame(nil, 0, &wire.Attach{Handle: 256}), wire.FramingError, "highest allowed (255)"},
			{wire.AppendFrame(nil, 0, usual), wire.IllegalState, "handshake"},
		} {
			r := c.raw(usual, 100)
			r.writes <- bad.frame
			if e := await[*wire.Close](r).Error; e.Condition != bad.condition || !strings.Contains(e.Description, bad.words) {
				t.Errorf("%q: got %v, want %s with %q", bad.frame, e, bad.condition, bad.words)
			}
		}
		c.send(c.queue, texts("others go on")...)
	})
}

func TestAnOpenIsRefusedWithTheCause(t *testing.T) {
	simulate(t, func(t *testing.T, c client) {
		for words, open := range map[string]*wire.Open{
			"vhost nowhere not found": {MaxFrame: 1024, Hostname: "vhost:nowhere"}, "expected at least 512": {MaxFrame: 100},
			"expected at least 1000": {MaxFrame: 1024, IdleTimeout: wire.Some(10)},
		} {
			if e := await[*wire.Close](c.raw(open, 1)).Error; !strings.Contains(e.Description, words) {
				t.Errorf("got %v, want %q", e, words)
			}
		}
		socket := c.socket()
		must(socket.Write([]byte(wire.Header)))
		if answer := must(io.ReadAll(socket)); string(answer) != wire.SASLHeader {
			t.Errorf("a client without SASL was told %q", answer)
		}
	})
}

func TestBothSidesShowThatTheyLive(t *testing.T) {
	simulate(t, func(t *testing.T, c client) {
		r, began := c.raw(&wire.Open{MaxFrame: 1024, IdleTimeout: wire.Some(1000)}, 1), time.Now()
		for {
			if _, _, err := r.next(); err != nil {
				if silent := time.Since(began); errors.Is(err, errSilence) || silent < time.Minute || silent > 61*time.Second {
					t.Errorf("after %v: %v", silent, err)
				}
				return
			}
		}
	})
}
