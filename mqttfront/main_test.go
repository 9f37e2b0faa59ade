package mqttfront_test

import (
	"bytes"
	"crypto/rand"
	"fmt"
	"net"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/eclipse/paho.golang/packets"

	"github.com/trefoil-mq/trefoil/tests/fakenode"
	"github.com/trefoil-mq/trefoil/tests/operator"
)

// story is one test's broker. Its client ids and topics begin with a word of its own, which ~ stands for.
type story struct {
	operator.Operator
	node *fakenode.Node // nil with another broker
	word string
}

// compare runs a story that RabbitMQ passes too. MQTT_BROKER names such a broker as the addresses of MQTT, AMQP and HTTP.
func compare(t *testing.T, tell func(story)) {
	if at := strings.Split(os.Getenv("MQTT_BROKER"), ","); len(at) == 3 {
		door := fakenode.Door{Protocols: map[string]string{"mqtt": at[0]}, AMQP: at[1], HTTP: at[2], Dial: net.Dial}
		tell(story{Operator: operator.Guest(t, door), word: rand.Text()[:8]})
	} else {
		simulate(t, tell)
	}
}

func simulate(t *testing.T, tell func(story)) {
	fakenode.Run(t, func(t *testing.T, n *fakenode.Node) { tell(story{operator.Guest(t, n.Door), n, "x"}) })
}

func (s story) own(text string) string { return strings.ReplaceAll(text, "~", s.word) }

// client speaks version 5 packet by packet, with Paho's codec.
type client struct {
	story
	socket  net.Conn
	packets chan packets.Packet
	connack *packets.Connack
}

func (s story) dial() net.Conn {
	socket, err := s.Door.Dial("tcp", s.Door.Protocols["mqtt"])
	s.Check(err)
	s.T.Cleanup(func() { socket.Close() })
	return socket
}

type option func(*packets.Connect)

func lasting(seconds uint32) option {
	return func(c *packets.Connect) { c.CleanStart, c.Properties.SessionExpiryInterval = false, &seconds }
}

func as(user, password string) option {
	return func(c *packets.Connect) {
		c.UsernameFlag, c.PasswordFlag, c.Username, c.Password = true, true, user, []byte(password)
	}
}

func (s story) willing(topic string, delay uint32, retain bool) option {
	return func(c *packets.Connect) {
		c.WillFlag, c.WillTopic, c.WillMessage, c.WillQOS, c.WillRetain = true, s.own(topic), []byte("gone"), 1, retain
		c.WillProperties = &packets.Properties{WillDelayInterval: &delay, User: []packets.User{{Key: "k", Value: "v"}}}
	}
}

func (s story) try(id string, options ...option) client {
	s.T.Helper()
	c := client{story: s, socket: s.dial(), packets: make(chan packets.Packet, 20000)}
	go func() {
		defer close(c.packets)
		for p, err := packets.ReadPacket(c.socket); err == nil; p, err = packets.ReadPacket(c.socket) {
			if p.Type != packets.PINGRESP {
				c.packets <- p.Content
			}
		}
	}()
	hello := &packets.Connect{ProtocolName: "MQTT", ProtocolVersion: 5, ClientID: s.own(id), CleanStart: true, Properties: &packets.Properties{}}
	for _, change := range options {
		change(hello)
	}
	c.send(hello)
	c.connack = await[*packets.Connack](c)
	return c
}

func (s story) connect(id string, options ...option) client {
	s.T.Helper()
	c := s.try(id, options...)
	same(s.T, c.connack.ReasonCode, 0)
	return c
}

// send writes its packets at once, as a burst.
func (c client) send(all ...packets.Packet) {
	var b bytes.Buffer
	for _, p := range all {
		_, err := p.WriteTo(&b)
		c.Check(err)
	}
	_, _ = c.socket.Write(b.Bytes()) // What is awaited next tells of a failure.
}

func await[P packets.Packet](c client) P {
	c.T.Helper()
	var p packets.Packet
	select {
	case p = <-c.packets:
	case <-time.After(10 * time.Second):
	}
	wanted, ok := p.(P)
	if !ok {
		c.T.Fatalf("got %T %v, want %T", p, p, wanted)
	}
	return wanted
}

func (c client) quiet() {
	c.T.Helper()
	select {
	case p := <-c.packets:
		c.T.Fatalf("got %T %v, want nothing", p, p)
	case <-time.After(500 * time.Millisecond):
	}
}

func (c client) closedWith(code byte) {
	c.T.Helper()
	same(c.T, await[*packets.Disconnect](c).ReasonCode, code)
	if p, open := <-c.packets; open {
		c.T.Fatalf("got %v after the DISCONNECT", p)
	}
}

// leave waits until the broker has hung up.
func (c client) leave() {
	c.send(&packets.Disconnect{})
	for range c.packets {
		continue
	}
}

func (c client) ask(id int, options ...packets.SubOptions) []byte {
	c.T.Helper()
	request := &packets.Subscribe{PacketID: 1, Subscriptions: options, Properties: &packets.Properties{}}
	for i := range options {
		options[i].Topic = c.own(options[i].Topic)
	}
	if id != 0 {
		request.Properties.SubscriptionIdentifier = &id
	}
	c.send(request)
	return await[*packets.Suback](c).Reasons
}

func (c client) subscribe(filter string, qos byte) client {
	c.T.Helper()
	same(c.T, c.ask(0, packets.SubOptions{Topic: filter, QoS: qos})[0], qos)
	return c
}

func (c client) unsubscribe(filter string) byte {
	c.T.Helper()
	c.send(&packets.Unsubscribe{PacketID: 1, Topics: []string{c.own(filter)}})
	return await[*packets.Unsuback](c).Reasons[0]
}

func (s story) message(topic, body string, qos byte) *packets.Publish {
	return &packets.Publish{Topic: s.own(topic), Payload: []byte(body), QoS: qos, PacketID: 7, Properties: &packets.Properties{}}
}

// confirm sends a message at QoS 1, and returns the code of its PUBACK.
func (c client) confirm(p *packets.Publish) byte {
	c.T.Helper()
	c.send(p)
	return await[*packets.Puback](c).ReasonCode
}

func (c client) publish(topic string, bodies ...string) {
	c.T.Helper()
	for _, body := range bodies {
		if code := c.confirm(c.message(topic, body, 1)); code >= 0x80 {
			c.T.Fatalf("%q was refused with %#x", body, code)
		}
	}
}

func (c client) retain(topic, body string) {
	c.T.Helper()
	p := c.message(topic, body, 1)
	if p.Retain = true; c.confirm(p) >= 0x80 {
		c.T.Fatalf("%q was refused", body)
	}
}

// expect takes a message that is described as its topic, body and QoS, and then "retained" or "dup". It acknowledges nothing.
func (c client) expect(want string) *packets.Publish {
	c.T.Helper()
	p := await[*packets.Publish](c)
	got := fmt.Sprint(p.Topic, " ", string(p.Payload), " ", p.QoS)
	if p.Retain {
		got += " retained"
	}
	if p.Duplicate {
		got += " dup"
	}
	same(c.T, got, c.own(want))
	return p
}

// take is expect for messages up to QoS 1, and acknowledges them.
func (c client) take(all ...string) {
	c.T.Helper()
	for _, want := range all {
		if p := c.expect(want); p.QoS == 1 {
			c.send(&packets.Puback{PacketID: p.PacketID})
		}
	}
}

func same[T comparable](t *testing.T, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("got %#v, want %#v", got, want)
	}
}
