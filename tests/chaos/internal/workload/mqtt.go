package workload

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"time"

	"github.com/eclipse/paho.golang/packets"

	"github.com/trefoil-mq/trefoil/tests/chaos/internal/history"
	"github.com/trefoil-mq/trefoil/tests/internal/testbed"
)

const (
	// stay is how long a device uses one node. It then leaves without a word, in the middle of whatever it does.
	stay = 1500 * time.Millisecond
	// deviceWindow bounds a device's unacknowledged publishes.
	deviceWindow = 20
	devicePace   = 2 * tick
)

// A device is one connection of MQTT 5. Its role keeps the session's state.
type device struct {
	*Workload
	id      history.Connection
	socket  net.Conn
	packets chan packets.Packet
	leave   <-chan time.Time
	present bool
}

var errMoving = errors.New("the device moves to another node")

// startDevices adds a subscriber, publishers at QoS 1, at QoS 2 and of retained messages, and one who looks for those.
func (w *Workload) startDevices(first Node) error {
	if err := w.visit(first, "subscriber", true, func(d *device) error { return d.subscribe("live/+", 2) }); err != nil {
		return err
	}
	w.roam(0, "subscriber", true, (&subscriber{}).play)
	for i, s := range []*sender{{topic: "live/1", qos: 1}, {topic: "live/2", qos: 2}, {topic: "kept/value", qos: 1, retain: true}} {
		s.id = history.Connection(w.connections.Add(1))
		w.roam(i, s.topic, true, s.play)
	}
	w.roam(1, "recaller", false, (*device).recall)
	return nil
}

func (w *Workload) roam(turn int, name string, lasting bool, role func(*device) error) {
	w.clients.Go(func() {
		for ; w.running.Err() == nil; turn++ {
			sites := w.allSites()
			if !errors.Is(w.visit(sites[turn%len(sites)], name, lasting, role), errMoving) {
				time.Sleep(redialPause)
			}
		}
	})
}

// visit leaves its socket open for a while, as that of a device which has lost its network is.
func (w *Workload) visit(node Node, name string, lasting bool, role func(*device) error) (err error) {
	d := &device{Workload: w, id: history.Connection(w.connections.Add(1)), packets: make(chan packets.Packet, 4096), leave: time.After(callTimeout / 4)}
	w.Record(history.Event{Kind: history.Connecting, Connection: d.id, Node: node.Index()})
	if d.socket, err = node.Dial("tcp", node.Address(testbed.MQTT)); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(w.running, callTimeout/2)
	context.AfterFunc(ctx, func() { d.socket.Close() })
	w.clients.Go(func() {
		defer cancel()
		defer close(d.packets)
		for p, err := packets.ReadPacket(d.socket); err == nil && len(d.packets) < cap(d.packets); p, err = packets.ReadPacket(d.socket) {
			d.packets <- p.Content
		}
	})
	hello := &packets.Connect{ProtocolName: "MQTT", ProtocolVersion: 5, ClientID: w.name(name), CleanStart: !lasting, Properties: &packets.Properties{}}
	if lasting {
		hello.Properties.SessionExpiryInterval = new(uint32(3600))
	}
	d.send(hello)
	answer, err := d.next(nil)
	ack, ok := answer.(*packets.Connack)
	if !ok || ack.ReasonCode != 0 {
		return fmt.Errorf("%s was answered with %v: %w", name, answer, err)
	}
	d.present, d.leave = ack.SessionPresent, time.After(stay)
	if err = role(d); err != nil && !errors.Is(err, errMoving) && w.running.Err() == nil {
		w.Record(history.Event{Kind: history.Interrupted, Connection: d.id, Text: name + ": " + err.Error()})
	}
	return err
}

func (d *device) send(p packets.Packet) {
	_, _ = p.WriteTo(d.socket) // The reader fails too.
}

// next returns nil if other comes first.
func (d *device) next(other <-chan time.Time) (packets.Packet, error) {
	select {
	case p, open := <-d.packets:
		if farewell, is := p.(*packets.Disconnect); is || !open {
			return nil, fmt.Errorf("the connection was closed: %v", farewell)
		}
		return p, nil
	case <-other:
		return nil, nil //nolint:nilnil // Nothing has come.
	case <-d.leave:
		return nil, errMoving
	}
}

func (d *device) topic(name string) string { return d.prefix[:len(d.prefix)-1] + "/" + name }

func (d *device) subscribe(filter string, qos byte) error {
	d.leave = time.After(callTimeout)
	d.send(&packets.Subscribe{PacketID: 1, Subscriptions: []packets.SubOptions{{Topic: d.topic(filter), QoS: qos}}})
	for {
		p, err := d.next(nil)
		if ack, is := p.(*packets.Suback); err != nil || is && ack.Reasons[0] == qos {
			return err
		} else if is {
			return fmt.Errorf("the subscription was answered with %v", ack)
		}
	}
}

// sender is a publisher's session. A packet in flight is a PUBLISH or, after its PUBREC, a PUBREL.
type sender struct {
	id       history.Connection // names its messages, whatever connection they take
	topic    string
	qos      byte
	retain   bool
	sequence int
	inFlight []flight
}

type flight struct {
	id     uint16
	packet packets.Packet
}

func (s *sender) play(d *device) error {
	if !d.present && s.sequence > 0 {
		d.Record(history.Event{Kind: history.SessionLost, Text: s.topic})
	}
	for _, f := range s.inFlight {
		if p, is := f.packet.(*packets.Publish); is {
			p.Duplicate = true
		}
		d.send(f.packet)
	}
	for pace := time.Tick(devicePace); ; {
		p, err := d.next(pace)
		if err != nil {
			return err
		}
		switch p := p.(type) {
		case nil:
			s.publish(d)
		case *packets.Puback:
			err = s.advance(d, p.PacketID, p.ReasonCode, nil)
		case *packets.Pubrec:
			err = s.advance(d, p.PacketID, p.ReasonCode, &packets.Pubrel{PacketID: p.PacketID})
		case *packets.Pubcomp:
			err = s.advance(d, p.PacketID, 0, nil)
		}
		if err != nil {
			return err
		}
	}
}

// publish takes the lowest free packet id, so that ids are used again as soon as they may be.
func (s *sender) publish(d *device) {
	if len(s.inFlight) == deviceWindow || d.producing.Err() != nil {
		return
	}
	id := uint16(1)
	for slices.ContainsFunc(s.inFlight, func(f flight) bool { return f.id == id }) {
		id++
	}
	s.sequence++
	m := history.Message{Publisher: s.id, Sequence: s.sequence}
	p := &packets.Publish{PacketID: id, Topic: d.topic(s.topic), QoS: s.qos, Retain: s.retain, Payload: []byte(idOf(m))}
	d.Record(history.Event{Kind: history.Offered, Message: m, Code: int(s.qos), Exists: s.retain})
	s.inFlight = append(s.inFlight, flight{id, p})
	d.send(p)
}

func (s *sender) advance(d *device, id uint16, code byte, next packets.Packet) error {
	at := slices.IndexFunc(s.inFlight, func(f flight) bool { return f.id == id })
	if at < 0 || code >= 0x80 {
		return fmt.Errorf("the packet %d was answered with %#x, while %v were in flight", id, code, s.inFlight)
	}
	if p, is := s.inFlight[at].packet.(*packets.Publish); is {
		d.Record(history.Event{Kind: history.Taken, Message: parseID(string(p.Payload))})
	}
	if s.inFlight[at].packet = next; next == nil {
		s.inFlight = slices.Delete(s.inFlight, at, at+1)
	} else {
		d.send(next)
	}
	return nil
}

// subscriber is a session that knows a repeat at QoS 2 by its packet id alone, as the standard has it.
type subscriber struct{ unreleased []uint16 }

func (s *subscriber) play(d *device) error {
	if !d.present {
		d.Record(history.Event{Kind: history.SessionLost, Text: "subscriber"})
	}
	for {
		p, err := d.next(nil)
		switch p := p.(type) {
		case nil:
			return err
		case *packets.Pubrel:
			s.unreleased = slices.DeleteFunc(s.unreleased, func(id uint16) bool { return id == p.PacketID })
			d.send(&packets.Pubcomp{PacketID: p.PacketID})
		case *packets.Publish:
			s.receive(d, p)
		}
	}
}

func (s *subscriber) receive(d *device, p *packets.Publish) {
	if p.QoS < 2 || !slices.Contains(s.unreleased, p.PacketID) {
		d.Record(history.Event{Kind: history.Received, Message: parseID(string(p.Payload))})
	}
	if p.QoS == 2 {
		s.unreleased = append(s.unreleased, p.PacketID)
		d.send(&packets.Pubrec{PacketID: p.PacketID})
	} else {
		d.send(&packets.Puback{PacketID: p.PacketID})
	}
}

// recall knows that it has had all retained messages when one of its own comes back.
func (d *device) recall() error {
	seen := history.Event{Kind: history.Recalled, Since: d.Now()}
	d.send(&packets.Subscribe{PacketID: 1, Subscriptions: []packets.SubOptions{{Topic: d.topic("kept/+")}}})
	d.send(&packets.Publish{Topic: d.topic("kept/end"), Payload: fmt.Append(nil, d.id)})
	for {
		p, err := d.next(nil)
		switch p, is := p.(*packets.Publish); {
		case err != nil:
			return err
		case is && p.Retain:
			seen.Message = parseID(string(p.Payload))
		case is && string(p.Payload) == fmt.Sprint(d.id):
			d.Record(seen)
		}
	}
}
