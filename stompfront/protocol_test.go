package stompfront_test

import (
	"fmt"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

// RabbitMQ 4.2.5 passes the tests of this file too.

func TestEveryFormOfDestination(t *testing.T) {
	compare(t, func(s story) {
		c, sender := s.connect(), s.connect()
		sender.do("SEND destination:/queue/~%2Fq x-max-length:5 =1", "SEND destination:/amq/queue/~%2Fq =2")
		s.Shows(s.own("queues/%2F/~%2Fq"), `{"durable":true,"arguments":{"x-max-length":5}}`)
		c.send("SUBSCRIBE id:q destination:/amq/queue/~%2Fq")
		c.expect("MESSAGE subscription:q destination:/queue/~%2Fq redelivered:false content-length:1 =1")
		c.expect("MESSAGE =2")

		c.do("SUBSCRIBE id:t destination:/topic/~.*", "SUBSCRIBE id:x destination:/exchange/amq.direct/~")
		sender.do("SEND destination:/topic/~.a =3", "SEND destination:/topic/~.a.b =lost")
		c.expect("MESSAGE subscription:t destination:/topic/~.a =3")
		sender.do("SEND destination:/exchange/amq.direct/~ =4")
		c.expect("MESSAGE subscription:x destination:/exchange/amq.direct/~ =4")
		c.do("UNSUBSCRIBE id:t")
		s.connect().send("SEND destination:/topic/~.a =5")
		c.quiet()

		sender.do("SEND destination:/amq/queue/~%2Fq reply-to:/temp-queue/mine =ask")
		c.do("SEND destination:" + c.expect("MESSAGE =ask")["reply-to"] + " =answer")
		sender.expect("MESSAGE subscription:/temp-queue/mine =answer")
	})
}

func TestAckModes(t *testing.T) {
	compare(t, func(s story) {
		sender := s.connect().do("SEND destination:/queue/~ =1", "SEND destination:/queue/~ =2", "SEND destination:/queue/~ =3", "SEND destination:/queue/~ =4", "SEND destination:/queue/~ =5")
		c := s.connect()
		c.send("SUBSCRIBE id:0 destination:/queue/~ ack:client prefetch-count:2")
		c.expect("MESSAGE =1")
		second := c.expect("MESSAGE =2")
		c.quiet()
		c.send("ACK id:" + second["ack"])
		c.expect("MESSAGE =3")
		c.expect("MESSAGE =4")
		c.do("DISCONNECT")

		c = s.dial()
		c.send("CONNECT accept-version:1.0,1.1", "SUBSCRIBE id:0 destination:/queue/~ ack:client-individual")
		c.expect("CONNECTED version:1.1")
		c.expect("MESSAGE redelivered:true =3")
		fourth, fifth := c.expect("MESSAGE redelivered:true =4"), c.expect("MESSAGE redelivered:false =5")
		c.send("NACK requeue:false message-id:"+fourth["message-id"], "NACK message-id:"+fifth["message-id"])
		c.do("ACK message-id:"+c.expect("MESSAGE redelivered:true =5")["message-id"], "DISCONNECT")
		sender.send("SUBSCRIBE id:0 destination:/queue/~")
		sender.expect("MESSAGE =3")
		sender.quiet()
	})
}

func TestATransactionHoldsBackSendsAndAcks(t *testing.T) {
	compare(t, func(s story) {
		c, watcher := s.connect().do("SEND destination:/queue/~in =job"), s.connect().do("SUBSCRIBE id:0 destination:/queue/~out")
		c.send("SUBSCRIBE id:0 destination:/queue/~in ack:client")
		ack := c.expect("MESSAGE =job")["ack"]
		c.send("BEGIN transaction:a", "BEGIN transaction:b", "SEND transaction:a destination:/queue/~out =aborted", "SEND transaction:b destination:/queue/~out =done")
		c.do("ACK transaction:b id:"+ack, "ABORT transaction:a")
		watcher.quiet()
		c.do("COMMIT transaction:b")
		watcher.expect("MESSAGE =done")
		c.send("COMMIT transaction:a")
		c.expect("ERROR message:Bad_transaction")
		c.do("DISCONNECT")
		watcher.do("SUBSCRIBE id:1 destination:/queue/~in").quiet()
	})
}

func TestADurableSubscriptionHasRabbitMQsName(t *testing.T) {
	compare(t, func(s story) {
		const subscription, queue = "id:sub-é destination:/topic/news.# durable:true auto-delete:false", "queues/%2F/stomp-subscription-GcTC6ex6DuLUbKk-Rfrung"
		s.connect().do("SUBSCRIBE "+subscription, "DISCONNECT")
		s.Shows(queue, `{"durable":true,"auto_delete":false}`)
		c := s.connect().do("SEND destination:/topic/news.1 =missed")
		c.send("SUBSCRIBE " + subscription)
		c.expect("MESSAGE =missed")
		c.do("UNSUBSCRIBE "+subscription, "SUBSCRIBE id:1 destination:/topic/~ x-queue-name:~named x-message-ttl:500")
		s.Must(404, "GET "+queue, "")
		s.Shows(s.own("queues/%2F/~named"), `{"auto_delete":true,"exclusive":false,"arguments":{"x-message-ttl":500}}`)
	})
}

func TestHeadersCrossToAndFromAMQP(t *testing.T) {
	compare(t, func(s story) {
		c := s.connect().do(`SEND destination:/queue/~ persistent:true content-type:a/b priority:3 correlation-id:c expiration:9000 timestamp:5 type:t app-id:app ` +
			`amqp-message-id:m reply-to:/queue/back k:first k:second a\cb:\n\\ content-length:3 =a` + "\x00b")
		_, channel := s.Connect()
		d, _, err := channel.Get(s.word, true)
		s.Check(err)
		got := fmt.Sprintf("%q %v %v %v %v %v %v %v %v %v %v %v %q", d.Body, d.DeliveryMode, d.ContentType, d.Priority, d.CorrelationId, d.Expiration, d.Timestamp.Unix(),
			d.Type, d.AppId, d.MessageId, d.ReplyTo, d.Headers["k"], d.Headers["a:b"])
		if want := `"a\x00b" 2 a/b 3 c 9000 5 t app m /queue/back first "\n\\"`; got != want {
			s.T.Errorf("got %s, want %s", got, want)
		}
		s.Check(channel.Publish("", s.word, false, false, amqp.Publishing{
			Body: []byte("\x00"), DeliveryMode: 2, ReplyTo: "back", MessageId: "m", Headers: amqp.Table{"n": int32(7), "a:b": "line\nbreak", "destination": "forged", "t": amqp.Table{}},
		}))
		c.send("SUBSCRIBE id:0 destination:/queue/~")
		c.expect(`MESSAGE destination:/queue/~ persistent:true reply-to:/reply-queue/back amqp-message-id:m n:7 a\cb:line\nbreak t: =` + "\x00")
	})
}

func TestAStreamIsReadFromAnOffset(t *testing.T) {
	compare(t, func(s story) {
		c := s.connect().do("SEND destination:/queue/~ x-queue-type:stream =0", "SEND destination:/amq/queue/~ k:v =1")
		c.send("SUBSCRIBE id:0 destination:/amq/queue/~ ack:client prefetch-count:5 x-stream-offset:offset=1")
		c.expect("MESSAGE x-stream-offset:1 k:v =1")
	})
}

func TestOnlyARefusalByTheBrokerCloses(t *testing.T) {
	compare(t, func(s story) {
		c := s.connect()
		for sent, want := range map[string]string{
			"SEND":                                     "Missing_destination",
			"SEND destination:/nowhere/a":              "Unknown_destination",
			"SEND destination:/queue/a/b":              "Invalid_destination",
			"SUBSCRIBE id:0 destination:/temp-queue/a": "Invalid_destination",
			"UNSUBSCRIBE id:none":                      "No_subscription_found",
			"BEGIN":                                    "Missing_transaction",
			"ACK id:none":                              "Invalid_header",
		} {
			c.send(sent)
			c.expect("ERROR message:" + want)
		}
		c.send("SUBSCRIBE id:0 destination:/amq/queue/~missing")
		c.expect("ERROR message:not_found =NOT_FOUND - no queue '~missing' in vhost '/'")
		c.closed()
		for _, hello := range []string{"login:guest passcode:wrong", "host:broker.example.com"} {
			c = s.dial()
			c.send("CONNECT accept-version:1.2 " + hello)
			c.expect("ERROR message:Bad_CONNECT")
		}
	})
}

func TestASilentClientIsDropped(t *testing.T) {
	compare(t, func(s story) {
		c := s.dial()
		c.send("CONNECT accept-version:1.2 heart-beat:10,10", "SUBSCRIBE id:0 destination:/queue/~ ack:client")
		c.expect("CONNECTED heart-beat:1000,1000")
		for range 4 {
			time.Sleep(time.Second)
			c.write("\n")
		}
		other := s.connect().do("SEND destination:/queue/~ =held")
		c.expect("MESSAGE =held")
		if len(c.beats) < 3 {
			s.T.Errorf("%d heart-beats came in four seconds", len(c.beats))
		}
		other.do("SUBSCRIBE id:0 destination:/queue/~").expect("MESSAGE redelivered:true =held")
	})
}
