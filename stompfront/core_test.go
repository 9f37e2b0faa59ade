package stompfront_test

import (
	"strings"
	"testing"
	"time"

	"github.com/coder/websocket"
	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/trefoil-mq/trefoil/broker"
)

func TestABadFrameClosesOnlyItsConnection(t *testing.T) {
	simulate(t, func(s story) {
		const send = "SEND\ndestination:/queue/q\n"
		for sent, words := range map[string]string{
			send + "no colon\n\n\x00":                                         "not a name, a colon and a value",
			send + "a:\\t\n\n\x00":                                            "has a backslash",
			send + "content-length:-1\n\n\x00":                                "expected a number of bytes",
			send + "content-length:1\n\nab\x00":                               "does not end with a zero byte",
			send + "content-length:99999999999\n\n":                           "at most 16777216 bytes",
			send + strings.Repeat("a:b\n", 300) + "\n":                        "more than 256 headers",
			send + "a:" + strings.Repeat("b", 70000):                          "at most 65536 bytes",
			send + "\x00":                                                     "before the empty line",
			"HELLO\n\n\x00":                                                   "Could not interpret",
			send + "\n" + strings.Repeat("x", broker.DefaultMaxMessageSize+1): "at most 16777216 bytes",
		} {
			c := s.connect()
			c.write(sent)
			c.expect("ERROR =" + words)
			c.closed()
		}
		page := s.dial() // A web page can send a request to any port of loopback.
		page.write("POST / HTTP/1.1\r\nHost: x\r\n\r\n\x00CONNECT\n\n\x00")
		page.expect("ERROR message:Illegal_command")
		page.closed()

		c, large := s.connect(), strings.Repeat("x", 1<<20)
		c.send("SEND destination:/queue/q priority:high", "SEND destination:/queue/q x-expires:soon")
		c.expect("ERROR ='priority' is \"high\"")
		c.expect("ERROR ='x-expires' is \"soon\"")
		c.do("SEND destination:/queue/q =" + large)
		for _, b := range "\r\nSEND\r\ndestination:/queue/q\r\n\r\ntyped\x00\r\n" {
			c.write(string(b))
		}
		c.send("SUBSCRIBE id:0 destination:/queue/q")
		c.expect("MESSAGE =" + large)
		c.expect("MESSAGE =typed")
	})
}

func TestAReceiptVouchesForAllBeforeIt(t *testing.T) {
	simulate(t, func(s story) {
		s.Must(201, "PUT queues/%2F/short", `{"arguments":{"x-max-length":1,"x-overflow":"reject-publish"}}`)
		c := s.connect()
		s.node.Alarms.SetMemory(true)
		c.send("SEND destination:/amq/queue/short =1", "BEGIN transaction:t receipt:begun")
		c.quiet()
		s.node.Alarms.SetMemory(false)
		c.expect("RECEIPT receipt-id:begun")
		c.send("SEND destination:/amq/queue/short receipt:full =2", "DISCONNECT receipt:bye")
		c.expect("ERROR receipt-id:full =A queue is full")
		c.closed()

		c = s.connect().do("SEND destination:/queue/in =job")
		c.send("SUBSCRIBE id:0 destination:/queue/in ack:client")
		c.send("BEGIN transaction:t", "ACK transaction:t id:"+c.expect("MESSAGE =job")["ack"], "SEND transaction:t destination:/amq/queue/short =result", "COMMIT transaction:t receipt:done")
		c.expect("ERROR =A queue is full")
		c.closed()
		s.Shows("queues/%2F/in", `{"messages_ready":1}`)
	})
}

func TestWhatEndsASubscription(t *testing.T) {
	simulate(t, func(s story) {
		c := s.connect().do("SEND destination:/queue/q =1")
		c.send("SUBSCRIBE id:0 destination:/queue/q ack:client")
		late := c.expect("MESSAGE =1")["ack"]
		c.do("UNSUBSCRIBE id:0", "ACK id:"+late)
		c.send("SUBSCRIBE id:0 destination:/queue/q ack:client")
		c.expect("MESSAGE redelivered:true =1")
		s.Shows("connections", `[{"protocol":"STOMP 1.2"}]`)
		s.Must(204, "DELETE queues/%2F/q", "")
		c.expect("ERROR message:Server_cancelled_subscription")
		c.closed()

		s.Must(201, "PUT users/u", `{"password":"a:\\b","tags":""}`)
		s.Must(201, "PUT permissions/%2F/u", `{"configure":".*","write":".*","read":".*"}`)
		s.Must(201, "PUT topic-permissions/%2F/u", `{"exchange":"amq.topic","write":"^mine$","read":"^mine$"}`)
		for _, forbidden := range []string{"SEND destination:/topic/theirs", "SUBSCRIBE id:1 durable:true destination:/exchange/amq.topic/#"} {
			c = s.connect("login:u", `passcode:a:\b`).do("SUBSCRIBE id:0 destination:/topic/mine")
			c.send(forbidden + " receipt:never")
			c.expect("ERROR message:access_refused receipt-id:never")
			c.closed()
		}
		time.Sleep(time.Second)
		s.Shows("queues", `[]`)
	})
}

func TestNoHeaderForgesAnother(t *testing.T) {
	simulate(t, func(s story) {
		c := s.dial()
		c.send("CONNECT", "SUBSCRIBE destination:/queue/q receipt:r")
		c.expect("CONNECTED version:1.0")
		c.expect("RECEIPT")
		_, channel := s.Connect()
		s.Check(channel.Publish("", "q", false, false, amqp.Publishing{Headers: amqp.Table{"a": "b:c\nforged:yes\n\n\x00", "user-id": "admin", "ack": "1", "x:y": "z"}}))
		c.expect(`MESSAGE a:b:c\nforged:yes\n\n` + "\uFFFD" + ` forged: user-id: ack: subscription: x\cy:z`)
	})
}

func TestEachFrameIsOneMessageOfAWebSocket(t *testing.T) {
	simulate(t, func(s story) {
		ctx := s.T.Context()
		s.connect().do("SEND destination:/queue/q =text", "SEND destination:/queue/q content-length:2 =\xff\x00")
		ws, _, err := websocket.Dial(ctx, "ws://"+s.Door.Protocols["web-stomp"]+"/ws", &websocket.DialOptions{HTTPClient: s.Door.Client(), Subprotocols: []string{"v10.stomp", "v12.stomp"}})
		s.Check(err)
		defer ws.CloseNow() //nolint:errcheck // It may be closed.
		s.Check(ws.Write(ctx, websocket.MessageText, []byte("CONNECT\naccept-version:1.2\n\n\x00SUBSCRIBE\nid:0\n")))
		s.Check(ws.Write(ctx, websocket.MessageBinary, []byte("destination:/queue/q\n\n\x00")))
		for _, want := range []struct {
			kind websocket.MessageType
			end  string
		}{{websocket.MessageText, "version:1.2\n\n\x00"}, {websocket.MessageText, "\n\ntext\x00"}, {websocket.MessageBinary, "\n\n\xff\x00\x00"}} {
			kind, got, err := ws.Read(ctx)
			if s.Check(err); kind != want.kind || !strings.HasSuffix(string(got), want.end) || ws.Subprotocol() != "v12.stomp" {
				s.T.Fatalf("got %v %q over %s, want %+v", kind, got, ws.Subprotocol(), want)
			}
		}
		s.Shows("connections?sort=protocol", `[{"protocol":"STOMP 1.2"},{"protocol":"Web STOMP 1.2"}]`)
	})
}
