package mqttfront_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/eclipse/paho.golang/packets"
	amqp "github.com/rabbitmq/amqp091-go"
)

// RabbitMQ 4.2.5 passes the tests of this file too.

func TestDeliveryIsAtTheLowerQoS(t *testing.T) {
	compare(t, func(s story) {
		low, high, publisher := s.connect("~low").subscribe("~/+/c", 0), s.connect("~high").subscribe("~/#", 1), s.connect("")
		if publisher.connack.Properties.AssignedClientID == "" {
			s.T.Error("no client id was assigned")
		}
		publisher.send(s.message("~/b/c", "zero", 0))
		publisher.publish("~//c", "one")
		publisher.publish("~", "parent")
		low.take("~/b/c zero 0", "~//c one 0")
		high.take("~/b/c zero 0", "~//c one 1", "~ parent 1")
		same(s.T, publisher.confirm(s.message("~nobody", "", 1)), 0x10)
		s.Shows(s.own("queues/%2F/mqtt-subscription-~lowqos0"), `{"exclusive":true,"type":"rabbit_mqtt_qos0_queue"}`)

		same(s.T, high.unsubscribe("~/#"), 0)
		same(s.T, high.unsubscribe("~/#"), 0x11)
		low.subscribe("~/+/c", 1)
		publisher.publish("~/b/c", "replaced")
		low.take("~/b/c replaced 1")
		low.quiet()
		high.quiet()
	})
}

func TestASessionWaitsForItsClient(t *testing.T) {
	compare(t, func(s story) {
		c, publisher := s.connect("~c", lasting(100)).subscribe("~/t", 1), s.connect("~p")
		same(s.T, c.connack.SessionPresent, false)
		publisher.publish("~/t", "a", "b")
		c.take("~/t a 1")
		c.expect("~/t b 1")
		c.leave()
		publisher.publish("~/t", "c")
		s.Shows(s.own("queues/%2F/mqtt-subscription-~cqos1"), `{"durable":true,"exclusive":false,"arguments":{"x-expires":100000}}`)

		c = s.connect("~c", lasting(1<<32-1))
		same(s.T, c.connack.SessionPresent, true)
		same(s.T, *c.connack.Properties.SessionExpiryInterval, 86400)
		c.take("~/t b 1 dup", "~/t c 1")
		s.Shows(s.own("queues/%2F/mqtt-subscription-~cqos1"), `{"arguments":{"x-expires":86400000}}`)

		fresh := s.connect("~c")
		c.closedWith(0x8e)
		same(s.T, fresh.connack.SessionPresent, false)
		publisher.publish("~/t", "d")
		fresh.quiet()
	})
}

func TestReceiveMaximumBoundsWhatIsInFlight(t *testing.T) {
	compare(t, func(s story) {
		c := s.connect("~c", func(c *packets.Connect) { c.Properties.ReceiveMaximum = new(uint16(2)) }).subscribe("~/t", 1)
		s.connect("~p").publish("~/t", "a", "b", "c")
		first := c.expect("~/t a 1")
		c.expect("~/t b 1")
		c.quiet()
		c.send(&packets.Puback{PacketID: first.PacketID})
		c.expect("~/t c 1")
	})
}

func TestPropertiesPassBetweenClients(t *testing.T) {
	compare(t, func(s story) {
		c, publisher := s.connect("~c", lasting(60)), s.connect("~p")
		c.ask(42, packets.SubOptions{Topic: "~/t", QoS: 1})
		c.leave()
		p := s.message("~/t", "x", 1)
		p.Properties = &packets.Properties{
			PayloadFormat: new(byte(1)), MessageExpiry: new(uint32(100)), ContentType: "text/plain", ResponseTopic: "back/here", CorrelationData: []byte{0, 255},
			User: []packets.User{{Key: "k", Value: "2"}, {Key: "a", Value: ""}, {Key: "k", Value: "1"}}, TopicAlias: new(uint16(3)),
		}
		publisher.confirm(p)
		p.Topic, p.Properties = "", &packets.Properties{TopicAlias: new(uint16(3)), MessageExpiry: new(uint32(1))}
		publisher.confirm(p)
		p.Payload, p.Properties.MessageExpiry = []byte("aliased"), nil
		publisher.confirm(p)
		time.Sleep(2 * time.Second)

		c = s.connect("~c", lasting(60))
		got := c.expect("~/t x 1").Properties
		same(s.T, fmt.Sprint(*got.PayloadFormat, got.ContentType, got.ResponseTopic, string(got.CorrelationData), got.User, *got.SubscriptionIdentifier, got.TopicAlias),
			"1text/plainback/here\x00\xff[{k 2} {a } {k 1}] 42 <nil>")
		if *got.MessageExpiry > 98 || *got.MessageExpiry < 90 {
			s.T.Errorf("the expiry is %d after two seconds", *got.MessageExpiry)
		}
		c.expect("~/t aliased 1")
		p.Properties.TopicAlias = new(uint16(17))
		publisher.send(p)
		publisher.closedWith(0x94)
	})
}

func TestSubscriptionOptions(t *testing.T) {
	compare(t, func(s story) {
		c, other := s.connect("~c"), s.connect("~other")
		other.retain("~/t", "kept")
		c.ask(0, packets.SubOptions{Topic: "~/t", QoS: 1, NoLocal: true, RetainAsPublished: true, RetainHandling: 1})
		c.take("~/t kept 1 retained")
		c.ask(0, packets.SubOptions{Topic: "~/t", QoS: 1, NoLocal: true, RetainAsPublished: true, RetainHandling: 1})
		c.publish("~/t", "own")
		other.retain("~/t", "live")
		c.take("~/t live 1 retained")
		c.ask(0, packets.SubOptions{Topic: "~/t", QoS: 1, RetainHandling: 2})
		other.retain("~/t", "")
		c.take("~/t  1")
		c.subscribe("~/t", 1).quiet()
	})
}

func TestAMessageThatIsTooLargeForItsClientIsPassedOver(t *testing.T) {
	compare(t, func(s story) {
		c := s.connect("~c", func(c *packets.Connect) { c.Properties.MaximumPacketSize = new(uint32(100)) }).subscribe("~/t", 1)
		s.connect("~p").publish("~/t", string(make([]byte, 100)), "small")
		c.take("~/t small 1")
	})
}

func TestAWillIsSentUnlessItsClientSaysGoodbye(t *testing.T) {
	compare(t, func(s story) {
		watcher := s.connect("~w").subscribe("~/will/#", 1)
		s.connect("~a", s.willing("~/will/a", 0, false)).leave()
		s.connect("~b", s.willing("~/will/b", 0, false)).socket.Close()
		watcher.take("~/will/b gone 1")
		s.connect("~c", s.willing("~/will/c", 0, false)).send(&packets.Disconnect{ReasonCode: 4})
		watcher.take("~/will/c gone 1")
		s.connect("~d", s.willing("~/will/d", 0, false), func(c *packets.Connect) { c.KeepAlive = 1 })
		watcher.take("~/will/d gone 1")

		s.connect("~e", lasting(60), s.willing("~/will/e", 3, false)).socket.Close()
		s.connect("~f", lasting(60), s.willing("~/will/f", 4, false)).socket.Close()
		watcher.quiet()
		s.connect("~e", lasting(60))
		same(s.T, watcher.expect("~/will/f gone 1").Properties.User[0].Value, "v")
	})
}

func TestMessagesCrossToAndFromAMQP(t *testing.T) {
	compare(t, func(s story) {
		_, channel := s.Connect()
		q, err := channel.QueueDeclare("", false, true, true, false, nil)
		s.Check(err)
		s.Check(channel.QueueBind(q.Name, s.own("~.up.*"), "amq.topic", false, nil))
		c := s.connect("~c").subscribe("~/down/#", 1)
		p := s.message("~/up/a", "body", 1)
		p.Properties = &packets.Properties{
			MessageExpiry: new(uint32(9)), ContentType: "a/b", ResponseTopic: "back/here", CorrelationData: []byte("c"), User: []packets.User{{Key: "k", Value: "1"}, {Key: "k", Value: "2"}},
		}
		c.confirm(p)
		d, _, err := channel.Get(q.Name, true)
		s.Check(err)
		same(s.T, fmt.Sprintln(d.RoutingKey, string(d.Body), d.DeliveryMode, d.Expiration, d.ContentType, d.CorrelationId, d.Headers["k"], d.Headers["x-reply-to-topic"], d.ReplyTo),
			s.own("~.up.a body 2 9000 a/b c 1 back.here \n"))

		s.Check(channel.Publish("amq.topic", s.own("~.down.a"), false, false, amqp.Publishing{Body: []byte("transient")}))
		s.Check(channel.Publish("amq.topic", s.own("~.down.b"), false, false, amqp.Publishing{
			Body: []byte("persistent"), DeliveryMode: 2, ContentType: "a/b", CorrelationId: "c",
			Headers: amqp.Table{"n": int32(7), "x-reply-to-topic": "back.here", "table": amqp.Table{}},
		}))
		c.take("~/down/a transient 0")
		got := c.expect("~/down/b persistent 1").Properties
		same(s.T, fmt.Sprint(got.ContentType, got.ResponseTopic, string(got.CorrelationData), got.User), "a/bback/herec[{n 7}]")
	})
}

func TestLoginsAndTopicPermissions(t *testing.T) {
	compare(t, func(s story) {
		s.Must(201, s.own("PUT vhosts/~"), "")
		s.Must(201, s.own("PUT users/~"), `{"password":"p","tags":""}`)
		s.Must(201, s.own("PUT permissions/~/~"), `{"configure":".*","write":".*","read":".*"}`)
		s.Must(201, s.own("PUT topic-permissions/~/~"), `{"exchange":"amq.topic","write":"^{client_id}\\.","read":"^{client_id}\\."}`)
		same(s.T, s.try("c", as(s.own("~:~"), "wrong")).connack.ReasonCode, 0x86)
		same(s.T, s.try("c", as(s.own("missing:~"), "p")).connack.ReasonCode, 0x86)
		same(s.T, s.try("c", as(s.own("~"), "p")).connack.ReasonCode, 0x87)

		c := s.connect("c", as(s.own("~:~"), "p")).subscribe("c/#", 1)
		c.send(s.message("c/1", "mine", 0))
		c.take("c/1 mine 0")
		s.Shows(s.own("vhosts/~/connections"), `[{"protocol":"MQTT 5-0","client_properties":{"client_id":"c"}}]`)
		same(s.T, c.ask(0, packets.SubOptions{Topic: "d/#"})[0], 0x87)
	})
}
