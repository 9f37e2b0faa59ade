package mqttfront_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/eclipse/paho.golang/packets"
	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/trefoil-mq/trefoil/internal/queue"
)

// What RabbitMQ lacks: retained messages for wildcards, shared subscriptions and QoS 2.

func TestRetainedMessagesMatchWildcards(t *testing.T) {
	simulate(t, func(s story) {
		p := s.connect("p")
		for _, topic := range []string{"a", "a/b", "a/b/c", "a-b/b", "z/b", "$SYS/b", "a/gone", "v1.0/b"} {
			p.retain(topic, "old")
			p.retain(topic, "new")
		}
		p.retain("a/gone", "")
		s.connect("1").subscribe("a/#", 1).take("a new 1 retained", "a/b new 1 retained", "a/b/c new 1 retained")
		c := s.connect("2").subscribe("+/b", 0)
		c.take("a/b new 0 retained", "a-b/b new 0 retained", "z/b new 0 retained")
		p.publish("$SYS/b", "hidden")
		c.quiet()
		c.subscribe("$SYS/+", 0).take("$SYS/b new 0 retained")
		c.subscribe("v1.0/+", 0).take("v1.0/b new 0 retained")
		c.subscribe("v1/0/b", 0).take("v1/0/b new 0 retained")

		brief := s.message("brief", "x", 1)
		brief.Retain, brief.Properties.MessageExpiry = true, new(uint32(10))
		p.confirm(brief)
		time.Sleep(4 * time.Second)
		same(s.T, *c.subscribe("brief", 0).expect("brief x 0 retained").Properties.MessageExpiry, 6)
		time.Sleep(time.Minute)
		c.subscribe("brief", 0).quiet()
		s.Shows("queues/%2F/amq.mqtt.retained", `{"messages":7,"type":"mqtt_store"}`)
	})
}

func TestManyRetainedMessagesComeBeforeNewerOnes(t *testing.T) {
	simulate(t, func(s story) {
		const topics = queue.MaxMatched + 10
		p, burst := s.connect("p"), []packets.Packet{}
		for i := range topics {
			m := s.message(fmt.Sprint("t/", i), "old", 1)
			m.Retain, burst = true, append(burst, m)
		}
		p.send(burst...)
		for range topics {
			await[*packets.Puback](p)
		}
		c := s.connect("c").subscribe("t/+", 1)
		p.publish(fmt.Sprint("t/", topics-1), "new")
		for i := range topics {
			c.take(fmt.Sprintf("t/%d old 1 retained", i))
		}
		c.take(fmt.Sprintf("t/%d new 1", topics-1))
	})
}

func TestOnlyMQTTReachesTheRetainedMessages(t *testing.T) {
	simulate(t, func(s story) {
		const store = "queues/%2F/amq.mqtt.retained"
		s.Must(201, "PUT policies/%2F/all", `{"pattern":".*","definition":{"message-ttl":1000,"expires":1000}}`)
		s.connect("p").retain("secret", "s")
		s.connect("p").retain("other", "o")
		time.Sleep(time.Hour)
		s.Has("POST exchanges/%2F/amq.default/publish", `{"routing_key":"amq.mqtt.retained","payload":"x"}`, `{"routed":false}`)
		s.Refused(401, "cannot be bound", "POST bindings/%2F/e/amq.topic/q/amq.mqtt.retained", `{"routing_key":"#"}`)
		s.Refused(401, "only be browsed", "POST "+store+"/get", `{"count":1,"ackmode":"ack_requeue_false"}`)
		s.Refused(400, "only MQTT", "PUT queues/%2F/q", `{"arguments":{"x-queue-type":"mqtt_store"}}`)
		user := s.As("management", ".*")
		user.Refused(401, "monitoring", "GET "+store+"/messages", "")
		user.Refused(401, "monitoring", "DELETE "+store+"/contents", "")

		s.Has("POST "+store+"/remove", `{"filter":{"routing_key":"other"}}`, `{"removed":1}`)
		s.Shows(store+"/messages", `{"items":[{"routing_key":"secret","payload":"s"}]}`)
		s.Must(204, "DELETE "+store, "")
		c := s.connect("c").subscribe("#", 0)
		c.quiet()
		s.connect("p").retain("again", "a")
		c.take("again a 0")
		s.connect("d").subscribe("#", 0).take("again a 0 retained")
	})
}

func TestAWillIsRetainedWithinItsClientsRights(t *testing.T) {
	simulate(t, func(s story) {
		s.Must(201, "PUT users/u", `{"password":"p","tags":""}`)
		s.Must(201, "PUT permissions/%2F/u", `{"configure":".*","write":".*","read":".*"}`)
		s.Must(201, "PUT topic-permissions/%2F/u", `{"exchange":"amq.topic","write":"^{client_id}$","read":""}`)
		s.connect("c", as("u", "p"), lasting(30), s.willing("c", 3600, true)).socket.Close()
		s.connect("d", as("u", "p"), lasting(30), s.willing("not/mine", 1, true)).socket.Close()
		forbidden := s.connect("e", as("u", "p"), s.willing("e", 0, true))
		theirs := s.message("c", "forged", 1)
		theirs.Retain = true
		forbidden.send(theirs)
		forbidden.closedWith(0x87)
		time.Sleep(time.Millisecond)
		watcher := s.connect("w").subscribe("#", 0)
		watcher.take("e gone 0 retained")
		time.Sleep(29 * time.Second)
		watcher.quiet()
		watcher.take("c gone 0")
		watcher.subscribe("#", 0).take("e gone 0 retained", "c gone 0 retained")
		watcher.quiet()
	})
}

func TestASharedSubscriptionGivesEachMessageToOneMember(t *testing.T) {
	simulate(t, func(s story) {
		a, b, p := s.connect("a", lasting(600)).subscribe("$share/g/t/+", 1), s.connect("b"), s.connect("p")
		p.retain("t/kept", "k")
		a.take("t/kept k 1")
		same(s.T, b.ask(0, packets.SubOptions{Topic: "$share/g/t/+", QoS: 2})[0], 1)
		other := s.connect("other").subscribe("$share/h/t/+", 0)
		p.publish("t/1", "1", "2")
		other.take("t/1 1 0", "t/1 2 0")
		a.take("t/1 1 1")
		b.expect("t/1 2 1")
		b.socket.Close()
		a.take("t/1 2 1 dup")

		a.leave()
		time.Sleep(5 * time.Minute)
		p.publish("t/1", "3")
		a = s.connect("a", lasting(600))
		a.take("t/1 3 1")
		same(s.T, a.unsubscribe("$share/g/t/+"), 0)
		a.leave()
		p.publish("t/1", "4")
		a = s.connect("a", lasting(600))
		a.quiet()
		same(s.T, string(a.ask(0, packets.SubOptions{Topic: "$share//t"}, packets.SubOptions{Topic: "$share/g"}, packets.SubOptions{Topic: "a/#/b"}, packets.SubOptions{Topic: "ok"})), "\x8f\x8f\x8f\x00")
		time.Sleep(11 * time.Minute)
		s.Must(404, "GET queues/%2F/mqtt-subscription-$share%2Fg%2Ft%2F+", "")
	})
}

// release completes the publish that message has the id of.
func (c client) release() {
	c.T.Helper()
	c.send(&packets.Pubrel{PacketID: 7})
	same(c.T, await[*packets.Pubcomp](c).PacketID, 7)
}

func (c client) begin(body string) {
	c.T.Helper()
	c.send(c.message("t", body, 2))
	same(c.T, await[*packets.Pubrec](c).ReasonCode, 0)
}

func TestAPublishAtQoS2IsStoredOnce(t *testing.T) {
	simulate(t, func(s story) {
		s.Must(201, "PUT queues/%2F/log", `{"durable":true,"arguments":{"x-queue-type":"stream"}}`)
		s.Must(201, "POST bindings/%2F/e/amq.topic/q/log", `{"routing_key":"t"}`)
		stored, relayed, p := s.connect("stored").subscribe("t", 1), s.connect("relayed").subscribe("t", 0), s.connect("p", lasting(60))
		p.begin("a")
		p.begin("a")
		p = s.connect("p", lasting(60))
		same(s.T, p.connack.SessionPresent, true)
		p.begin("a")
		p.release()
		p.begin("a") // The id is free again.
		p = s.connect("p", lasting(60))
		p.begin("b") // The client has lost its own state.
		p = s.connect("p", lasting(60))
		p.release()
		p.begin("b")
		p = s.connect("p")
		p.begin("b")
		stored.take("t a 1", "t a 1", "t b 1", "t b 1", "t b 1")
		relayed.take("t a 0", "t a 0", "t b 0", "t b 0", "t b 0")
		stored.quiet()
		relayed.quiet()
		s.Shows("queues/%2F/log", `{"messages":5}`)
		s.Shows("queues/%2F/amq.mqtt.sessions", `{"messages":0}`)
	})
}

func TestADeliveryAtQoS2GoesOnWhereItStopped(t *testing.T) {
	simulate(t, func(s story) {
		c, p := s.connect("c", lasting(60)).subscribe("t", 2), s.connect("p")
		for _, body := range []string{"completed", "released", "sent"} {
			p.begin(body)
			p.release()
		}
		completed, released, sent := c.expect("t completed 2").PacketID, c.expect("t released 2").PacketID, c.expect("t sent 2").PacketID
		c.send(&packets.Pubrec{PacketID: completed}, &packets.Pubrec{PacketID: released})
		await[*packets.Pubrel](c)
		await[*packets.Pubrel](c)
		c.send(&packets.Pubcomp{PacketID: completed})
		c.quiet()
		s.node.Resign(0)
		c.closedWith(0x89)

		c = s.connect("c", lasting(60))
		same(s.T, await[*packets.Pubrel](c).PacketID, released)
		same(s.T, c.expect("t sent 2 dup").PacketID, sent)
		c.send(&packets.Pubcomp{PacketID: released}, &packets.Pubrec{PacketID: sent})
		same(s.T, await[*packets.Pubrel](c).PacketID, sent)
		c.send(&packets.Pubcomp{PacketID: sent})
		c.leave()
		s.connect("c", lasting(60)).quiet()
		s.Shows("queues/%2F/amq.mqtt.sessions", `{"messages":0}`)
	})
}

func TestASessionEndsWhenItsClientSays(t *testing.T) {
	simulate(t, func(s story) {
		resumes := func(id string, want bool) {
			s.T.Helper()
			c := s.connect(id, lasting(10))
			same(s.T, c.connack.SessionPresent, want)
			c.leave()
		}
		s.connect("silent", lasting(10)).leave()
		s.connect("subscriber", lasting(10)).subscribe("a", 0).subscribe("b", 1).leave()
		prolonged := s.connect("prolonged", lasting(1)).subscribe("a", 1)
		prolonged.send(&packets.Disconnect{Properties: &packets.Properties{SessionExpiryInterval: new(uint32(100))}})
		time.Sleep(9 * time.Second)
		resumes("silent", true)
		resumes("subscriber", true)
		time.Sleep(11 * time.Second)
		resumes("silent", false)
		resumes("subscriber", false)
		last := s.connect("prolonged", lasting(0))
		same(s.T, last.connack.SessionPresent, true)
		last.leave()
		resumes("prolonged", false)

		clean := s.connect("clean")
		clean.send(&packets.Disconnect{Properties: &packets.Properties{SessionExpiryInterval: new(uint32(100))}})
		clean.closedWith(0x82)
	})
}

func TestWhatAMQPCanSayBreaksNoSubscriber(t *testing.T) {
	simulate(t, func(s story) {
		c := s.connect("c").subscribe("#", 0)
		_, channel := s.Connect()
		for _, key := range []string{"", "a.#.+\x00\xff"} {
			s.Check(channel.Publish("amq.topic", key, false, false, amqp.Publishing{
				ContentType: "\xff", Headers: amqp.Table{"zero": "\x00", "\xff": "v", "long": strings.Repeat("x", 70000), "ok": true, "x-reply-to-topic": "#"},
			}))
		}
		c.expect("_  0")
		got := c.expect("a/_/__\uFFFD  0").Properties
		same(s.T, fmt.Sprint(got.ContentType, got.ResponseTopic, got.User), "_[{ok true}]")
	})
}

func TestARetainedMessageThatIsReplacedOnItsWayIsNotLeftOut(t *testing.T) {
	simulate(t, func(s story) {
		p := s.connect("p")
		p.retain("t/a", "first")
		p.retain("t/b", "old")
		c := s.connect("c", func(c *packets.Connect) { c.Properties.ReceiveMaximum = new(uint16(1)) }).subscribe("t/+", 1)
		first := c.expect("t/a first 1 retained")
		p.retain("t/b", "new")
		time.Sleep(20 * time.Second) // The store sleeps, and its snapshot frees the old body.
		c.send(&packets.Puback{PacketID: first.PacketID})
		c.take("t/b new 1 retained", "t/b new 1")
	})
}
