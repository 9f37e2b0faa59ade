package access

import (
	"bufio"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"strings"
	"testing"

	"github.com/eclipse/paho.golang/paho"
	paho3 "github.com/eclipse/paho.mqtt.golang"
	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/trefoil-mq/trefoil/internal/link"
	linkclient "github.com/trefoil-mq/trefoil/links/client"
	"github.com/trefoil-mq/trefoil/tests/internal/testbed"
)

func finish(t *testing.T, token paho3.Token) {
	t.Helper()
	receive(t, token.Done())
	check(t, token.Error())
}

// connect311 returns Paho's older client, and all that it receives.
func connect311(t *testing.T, options *paho3.ClientOptions) (paho3.Client, <-chan string) {
	messages := make(chan string, 16)
	client := paho3.NewClient(options.SetAutoReconnect(false).SetDefaultPublishHandler(func(_ paho3.Client, m paho3.Message) {
		messages <- fmt.Sprint(m.Topic(), " ", string(m.Payload()), " ", m.Qos(), " ", m.Retained())
	}))
	finish(t, client.Connect())
	t.Cleanup(func() { client.Disconnect(0) })
	return client, messages
}

func TestPahosClientsMeetAcrossNodes(t *testing.T) {
	f := newFixture(t)
	old := func(node int, id string) *paho3.ClientOptions {
		return paho3.NewClientOptions().AddBroker("tcp://" + shared.Node(node).Address(testbed.MQTT)).SetClientID(id).SetUsername(f.named("@:@")).SetPassword(password)
	}
	expect := func(from <-chan string, want string) {
		t.Helper()
		if got := receive(t, from); got != want {
			t.Fatalf("got %q, want %q", got, want)
		}
	}
	answers := make(chan string, 16)
	current := paho.NewClient(paho.ClientConfig{
		Conn: must(net.Dial("tcp", shared.Node(0).Address(testbed.MQTT)))(t),
		OnPublishReceived: []func(paho.PublishReceived) (bool, error){func(p paho.PublishReceived) (bool, error) {
			answers <- p.Packet.Topic + " " + string(p.Packet.Payload) + " " + p.Packet.Properties.User.Get("from")
			return true, nil
		}},
	})
	must(current.Connect(t.Context(), &paho.Connect{CleanStart: true, UsernameFlag: true, Username: f.named("@:@"), PasswordFlag: true, Password: []byte(password)}))(t)
	defer current.Disconnect(&paho.Disconnect{}) //nolint:errcheck // The test is over.
	must(current.Subscribe(t.Context(), &paho.Subscribe{Subscriptions: []paho.SubscribeOptions{{Topic: "up/#"}}}))(t)
	must(current.Publish(t.Context(), &paho.Publish{Topic: "down/state", QoS: 1, Retain: true, Payload: []byte("on")}))(t)

	lost := make(chan error, 1)
	first, messages := connect311(t, old(1, "device").SetCleanSession(false).SetWill("up/will", "gone", 1, false).SetConnectionLostHandler(func(_ paho3.Client, err error) { lost <- err }))
	finish(t, first.Subscribe("down/+", 2, nil))
	expect(messages, "down/state on 1 true")
	finish(t, first.Publish("up/1", 2, false, "hello"))
	expect(answers, "up/1 hello ")

	_, messages = connect311(t, old(2, "device").SetCleanSession(false))
	if receive(t, lost) == nil {
		t.Error("the first connection was not ended")
	}
	expect(answers, "up/will gone ")
	must(current.Publish(t.Context(), &paho.Publish{Topic: "down/order", QoS: 2, Payload: []byte("once")}))(t)
	expect(messages, "down/order once 2 false")

	ch := f.channel()
	check(t, publish(ch, "amq.topic", "up.amqp", amqp.Publishing{Body: []byte("hi"), Headers: amqp.Table{"from": "amqp"}}))
	expect(answers, "up/amqp hi amqp")
}

func TestEveryProtocolSpeaksTLS(t *testing.T) {
	ports := must(testbed.ReservePorts())(t)
	t.Cleanup(ports.Release)
	at := func(i int) string { return fmt.Sprint("127.0.0.1:", ports.Base+i) }
	s := startSecureNode(t, "--tls-login-from", "common_name", "--mqtts", at(0), "--web-mqtts", at(1), "--stomps", at(2), "--streams", at(3))
	for _, url := range []string{"ssl://" + at(0), "wss://" + at(1) + "/ws"} {
		connect311(t, paho3.NewClientOptions().AddBroker(url).SetTLSConfig(s.client(s.ca, "app")))
	}
	socket := must(tls.Dial("tcp", at(2), s.client(s.ca, "app")))(t)
	defer socket.Close()
	must(io.WriteString(socket, "CONNECT\n\n\x00"))(t)
	if answer := must(bufio.NewReader(socket).ReadString(0))(t); !strings.HasPrefix(answer, "CONNECTED") {
		t.Fatalf("STOMP answered %q", answer)
	}
	uri := link.URI{Address: at(3), VHost: "/", User: "guest", Password: "guest", TLS: &link.TLS{Authorities: writeFile(t, s.ca.pem), ServerName: "127.0.0.1"}}
	defer must(linkclient.DialStream(t.Context(), uri, "test"))(t).Close()
	eventually(t, "all four were listed with TLS, and three by their certificate", func() bool {
		listed := must(s.node.Ask("connections", "--json"))(t)
		return strings.Count(listed, `"EXTERNAL"`) == 3 && strings.Count(listed, `"TLS 1.3"`)+strings.Count(listed, `"tlsv1.3"`) == 4 && strings.Contains(listed, "Web MQTT 3-1-1")
	})
}
