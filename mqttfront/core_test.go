package mqttfront_test

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"
	"time"

	amqp10 "github.com/Azure/go-amqp"
	"github.com/coder/websocket"
	"github.com/eclipse/paho.golang/packets"

	"github.com/trefoil-mq/trefoil/tests/operator"
)

// connect311 and its answer, with a clean session and the client id c.
const connect311, accepted = "\x10\x0d\x00\x04MQTT\x04\x02\x00\x00\x00\x01c", "\x20\x02\x00\x00"

// exchange sends bytes, and returns all that comes until the broker hangs up.
func (s story) exchange(sent string) string {
	socket := s.dial()
	go func() { _, _ = io.WriteString(socket, sent) }() // The broker may hang up first.
	s.Check(socket.SetReadDeadline(time.Now().Add(time.Second)))
	answer, err := io.ReadAll(socket)
	s.Check(err)
	return string(answer)
}

func TestABadPacketClosesOnlyItsConnection(t *testing.T) {
	simulate(t, func(s story) {
		bystander := s.connect("bystander").subscribe("#", 0)
		for packet, code := range map[string]byte{
			"\x30\xff\xff\xff\xff\x01":                                 0x81, // a length that does not end
			"\x30\xff\xff\xff\x7f":                                     0x95,
			"\x82\xff\xff\x7f":                                         0x95,
			"\x36\x06\x00\x01t\x00\x01\x00":                            0x81, // QoS 3
			"\x32\x06\x00\x01t\x00\x00\x00":                            0x82, // packet id 0
			"\x30\x04\x00\x01#\x00":                                    0x90,
			"\x30\x04\x00\x01\xff\x00":                                 0x81,
			"\x30\x03\x00\x00\x00":                                     0x82, // no topic
			"\x30\x06\x00\x00\x03\x23\x00\x01":                         0x82, // an alias that was never set
			"\x30\x06\x00\x01t\x02\x0b\x01":                            0x81, // a subscription id
			"\x30\x08\x00\x01t\x04\x01\x01\x01\x01":                    0x82, // a property twice
			"\x80\x07\x00\x01\x00\x00\x01t\x00":                        0x81, // flags
			"\x82\x03\x00\x01\x00":                                     0x82, // no filter
			"\x82\x10\x00\x01\x00\x00\x0a$share/g/t\x04":               0x82,
			"\xc0\x01\x00":                                             0x81,
			"\xf0\x00":                                                 0x82,
			connect311:                                                 0x82,
			"\x30\x83\x02\x01\x00" + strings.Repeat("t", 256) + "\x00": 0x90,
		} {
			c := s.connect("bad")
			_, _ = io.WriteString(c.socket, packet) // What is awaited next tells of a failure.
			if got := await[*packets.Disconnect](c); got.ReasonCode != code || got.Properties.ReasonString == "" {
				s.T.Errorf("%q was answered with %v, want %#x and a reason", packet, got, code)
			}
		}
		for sent, want := range map[string]string{
			"GET / HTTP/1.1\r\n\r\n":                                  "",
			"\x10\xff\xff\x7f":                                        "",
			"\x10\x0d\x00\x04MQTT\x02\x02\x00\x00\x00\x01c":           "\x20\x02\x00\x01",
			"\x10\x0c\x00\x04MQTT\x04\x00\x00\x00\x00\x00":            "\x20\x02\x00\x02",
			"\x10\x0d\x00\x04MQTT\x04\x03\x00\x00\x00\x01c":           "",
			connect311 + "\xc0\x00\x30\x03\x00\x01+":                  accepted + "\xd0\x00",
			"\x10\x0f\x00\x06MQIsdp\x03\x02\x00\x00\x00\x01c\xe0\x00": accepted,
		} {
			same(s.T, s.exchange(sent), want)
		}
		same(s.T, s.try("c", func(c *packets.Connect) { c.Properties.AuthMethod = "SCRAM" }).connack.ReasonCode, 0x8c)
		same(s.T, s.try(strings.Repeat("c", 234)).connack.ReasonCode, 0x85)
		large := strings.Repeat("x", 2<<20)
		s.connect(strings.Repeat("c", 233)).subscribe("y", 1).publish("t", large)
		bystander.take("t " + large + " 0")
	})
}

func TestASubscriberAtQoS0NeedsNoGroupAndWhatItMissesIsCounted(t *testing.T) {
	simulate(t, func(s story) {
		deaf := s.dial()
		_, err := io.WriteString(deaf, connect311+"\x82\x06\x00\x01\x00\x01t\x00")
		s.Check(err)
		_, err = io.ReadFull(deaf, make([]byte, len(accepted)+5))
		s.Check(err)
		c, p, body := s.connect("hears").subscribe("t", 0), s.connect("p"), strings.Repeat("x", 1<<20)
		for range 10 {
			p.publish("t", body)
			c.take("t " + body + " 0")
		}
		s.Shows("discarded", `{"total":4,"by_reason":{"qos0_dropped":4}}`)
		c.leave()
		deaf.Close()
		s.Shows("queues", `[]`)
		same(s.T, s.Sum("/metrics", "trefoil_elections_won_total"), 0)
	})
}

func TestAlarmsRefusalsAndRightsComeFromTheCore(t *testing.T) {
	simulate(t, func(s story) {
		s.Must(201, "PUT queues/%2F/short", `{"arguments":{"x-max-length":1,"x-overflow":"reject-publish"}}`)
		s.Must(201, "POST bindings/%2F/e/amq.topic/q/short", `{"routing_key":"t"}`)
		user := s.As("", ".*")
		c, p := s.connect("c", as(user.User, user.Password)).subscribe("t", 0), s.connect("p", func(c *packets.Connect) { c.KeepAlive = 1 })
		s.node.Alarms.SetMemory(true)
		p.send(s.message("t", "held", 1))
		time.Sleep(time.Minute)
		c.quiet()
		s.node.Alarms.SetMemory(false)
		same(s.T, await[*packets.Puback](p).ReasonCode, 0)
		c.take("t held 0")

		s.Must(204, "PUT permissions/%2F/"+user.User, `{"configure":".*","write":".*","read":""}`)
		same(s.T, p.confirm(s.message("t", "secret", 1)), 0x83)
		c.closedWith(0x87)
		same(s.T, s.exchange(strings.Replace(connect311, "c", "o", 1)+"\x32\x05\x00\x01t\x00\x01"+"\xc0\x00\xe0\x00"), accepted+"\xd0\x00")

		c = s.connect("c").subscribe("t", 1)
		s.Must(204, "DELETE connections/username/guest", "")
		c.closedWith(0x98)
		s.node.SetLeased(false)
		same(s.T, s.try("c").connack.ReasonCode, 0x88)
		s.node.SetLeased(true)
	})
}

func TestAVHostCanBeChosenByItsPort(t *testing.T) {
	simulate(t, func(s story) {
		s.Must(201, "PUT vhosts/devices", "")
		s.Must(201, "PUT global-parameters/mqtt_port_to_vhost_mapping", `{"value":{"1883":"devices"}}`)
		first := s.connect("c")
		s.connect("c", as("/:guest", "guest"))
		first.quiet()
		s.Shows("connections?sort=vhost", `[{"vhost":"/"},{"vhost":"devices"}]`)
	})
}

func TestARequestIsAnsweredOverAMQP10(t *testing.T) {
	simulate(t, func(s story) {
		ctx := s.T.Context()
		socket, err := s.Door.Dial("tcp", s.Door.AMQP)
		s.Check(err)
		conn, err := amqp10.NewConn(ctx, socket, &amqp10.ConnOptions{SASLType: amqp10.SASLTypeAnonymous()})
		s.Check(err)
		defer conn.Close()
		session, err := conn.NewSession(ctx, nil)
		s.Check(err)
		receiver, err := session.NewReceiver(ctx, "/topic/ask", nil)
		s.Check(err)
		c, request := s.connect("c").subscribe("answer/c", 0), s.message("ask", "?", 0)
		request.Properties.ResponseTopic, request.Properties.CorrelationData = "answer/c", []byte("7")
		c.send(request)
		got, err := receiver.Receive(ctx, nil)
		s.Check(err)
		sender, err := session.NewSender(ctx, *got.Properties.ReplyTo, nil)
		s.Check(err)
		s.Check(sender.Send(ctx, &amqp10.Message{Value: "!", Properties: &amqp10.MessageProperties{CorrelationID: got.Properties.CorrelationID, ReplyTo: new("/exchanges/amq.topic/more.here")}}, nil))
		answer := c.expect("answer/c ! 0").Properties
		same(s.T, string(answer.CorrelationData)+answer.ResponseTopic, "7more/here")
	})
}

func openWebSocket(o operator.Operator, path string, header http.Header, subprotocols ...string) (net.Conn, int) {
	ws, response, err := websocket.Dial(o.T.Context(), "ws://"+o.Door.Protocols["web-mqtt"]+path, &websocket.DialOptions{ //nolint:bodyclose // The library does.
		HTTPClient: o.Door.Client(), HTTPHeader: header, Subprotocols: subprotocols,
	})
	if err != nil && response == nil {
		o.T.Fatal(err)
	} else if err != nil {
		return nil, response.StatusCode
	}
	o.T.Cleanup(func() { _ = ws.CloseNow() }) // It may be closed.
	return websocket.NetConn(context.Background(), ws, websocket.MessageBinary), response.StatusCode
}

func TestWebSocketsCheckTheirOrigin(t *testing.T) {
	simulate(t, func(s story) {
		for origin, want := range map[string]int{
			"http://localhost:3000": 101, "http://127.0.0.1": 101, "https://app.example.com": 101,
			"https://example.com.evil.test": 403, "https://evilexample.com": 403, "http://app.example.com": 403, "null": 403,
		} {
			if _, got := openWebSocket(s.Operator, "/ws", http.Header{"Origin": {origin}}, "mqtt"); got != want {
				s.T.Errorf("%s got %d, want %d", origin, got, want)
			}
		}
		_, status := openWebSocket(s.Operator, "/ws", nil)
		same(s.T, status, 400)
		_, status = openWebSocket(s.Operator, "/", nil, "mqtt")
		same(s.T, status, 404)

		answer := func(header http.Header) []byte {
			socket, _ := openWebSocket(s.Operator, "/ws", header, "mqtt")
			for _, piece := range []string{connect311[:3], connect311[3:] + "\xe0\x00"} {
				_, err := io.WriteString(socket, piece)
				s.Check(err)
			}
			var all bytes.Buffer
			if _, err := all.ReadFrom(socket); err != nil && !errors.Is(err, io.ErrClosedPipe) {
				s.T.Error(err)
			}
			return all.Bytes()
		}
		same(s.T, string(answer(nil)), accepted)
		same(s.T, string(answer(http.Header{"X-Forwarded-For": {"203.0.113.7"}})), "\x20\x02\x00\x04") // It is not guest.
	})
}
