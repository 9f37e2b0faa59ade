package scale

import (
	"bufio"
	"bytes"
	"fmt"
	"io"
	"net"
	"os"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/eclipse/paho.mqtt.golang/packets"
	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/trefoil-mq/trefoil/tests/internal/testbed"
)

// mqttBroker is three nodes of our own or, by MQTT_ADDRESSES, AMQP_URLS and BROKER_PIDS, of any broker.
type mqttBroker struct {
	*testing.B
	addresses, urls, pids []string
	leasesLost            func() float64
}

func withMQTT(b *testing.B, scenario func(broker mqttBroker, size int), sizes ...int) {
	list := func(name string) []string { return strings.Split(os.Getenv(name), ",") }
	for _, size := range sizes {
		if os.Getenv("MQTT_ADDRESSES") != "" {
			b.Run(strconv.Itoa(size), func(b *testing.B) {
				scenario(mqttBroker{B: b, addresses: list("MQTT_ADDRESSES"), urls: list("AMQP_URLS"), pids: list("BROKER_PIDS")}, size)
			})
			continue
		}
		atSizes(b, func(r rig, size int) {
			broker := mqttBroker{B: r.B, urls: r.URLs(), leasesLost: func() float64 { return r.sum(series("trefoil_leases_lost_total")) }}
			for _, node := range r.Nodes() {
				broker.addresses, broker.pids = append(broker.addresses, node.Address(testbed.MQTT)), append(broker.pids, strconv.Itoa(node.PID()))
			}
			scenario(broker, size)
		}, size)
	}
}

func (b mqttBroker) residentMiB() (total float64) {
	for _, pid := range b.pids {
		total += get(strconv.ParseFloat(strings.Fields(string(get(os.ReadFile("/proc/" + pid + "/statm"))))[1], 64)) * float64(os.Getpagesize()) / mib
	}
	return total
}

// dial connects client i, and subscribes it to a topic of its own unless qos is negative. At QoS 1 its session lasts.
func (b mqttBroker) dial(node, i, qos int) (net.Conn, error) {
	socket, err := net.DialTimeout("tcp", b.addresses[node%len(b.addresses)], time.Minute)
	if err != nil {
		return nil, err
	}
	must(socket.SetDeadline(time.Now().Add(2 * time.Minute)))
	hello := packets.NewControlPacket(packets.Connect).(*packets.ConnectPacket)
	hello.ProtocolName, hello.ProtocolVersion, hello.CleanSession, hello.ClientIdentifier = "MQTT", 4, qos < 1, fmt.Sprint("device-", qos, "-", i)
	subscribe := packets.NewControlPacket(packets.Subscribe).(*packets.SubscribePacket)
	subscribe.MessageID, subscribe.Topics, subscribe.Qoss = 1, []string{fmt.Sprint("devices/", i)}, []byte{byte(qos)}
	for _, request := range []packets.ControlPacket{hello, subscribe}[:min(qos+2, 2)] {
		var answer packets.ControlPacket
		for err = request.Write(socket); err == nil && answer == nil; {
			switch answer, err = packets.ReadPacket(socket); a := answer.(type) {
			case *packets.PingrespPacket:
				answer = nil
			case *packets.ConnackPacket:
				err = packets.ConnErrors[a.ReturnCode]
			case *packets.SubackPacket:
				if int(a.ReturnCodes[0]) != qos {
					err = fmt.Errorf("the subscription got %#x", a.ReturnCodes[0])
				}
			}
		}
		if err != nil {
			socket.Close()
			return nil, err
		}
	}
	return socket, socket.SetDeadline(time.Time{})
}

// BenchmarkMQTTSubscribers has 10,000 clients subscribe at a QoS and sit idle. Then all drop, and come back at once through another node.
func BenchmarkMQTTSubscribers(b *testing.B) {
	const clients = 10_000
	withMQTT(b, func(b mqttBroker, qos int) {
		sockets, before := make([]net.Conn, clients), b.residentMiB()
		var retries atomic.Int64
		connectAll := func(atOnce, shift int) time.Duration {
			began := time.Now()
			var connecting sync.WaitGroup
			for first := range atOnce {
				connecting.Go(func() {
					for i := first; i < clients; i += atOnce {
						if sockets[i] != nil {
							sockets[i].Close()
						}
						var err error
						for sockets[i], err = b.dial(i+shift, i, qos); err != nil; sockets[i], err = b.dial(i+shift, i, qos) {
							if retries.Add(1); time.Since(began) > 10*time.Minute {
								panic(err)
							}
							time.Sleep(time.Second)
						}
					}
				})
			}
			connecting.Wait()
			return time.Since(began)
		}
		b.ReportMetric(connectAll(50, 0).Seconds(), "subscribe-s")
		time.Sleep(20 * time.Second)
		b.ReportMetric(b.residentMiB(), "RSS-MiB")
		b.ReportMetric(b.residentMiB()-before, "added-MiB")
		b.ReportMetric(connectAll(clients, 1).Seconds(), "reconnect-s")
		if b.ReportMetric(float64(retries.Load()), "retries"); b.leasesLost != nil {
			b.ReportMetric(b.leasesLost(), "leases-lost")
		}
		for _, socket := range sockets {
			socket.Close()
		}
	}, 0, 1)
}

// BenchmarkMQTTRate has a publisher at QoS 1 and an AMQP consumer on each node, around one quorum queue. The size is that of a body.
func BenchmarkMQTTRate(b *testing.B) {
	const window, warmUp, measured = 1000, 2 * time.Second, 8 * time.Second
	withMQTT(b, func(b mqttBroker, size int) {
		var acknowledged, consumed atomic.Int64
		for node, url := range b.urls {
			connection := get(amqp.Dial(url))
			defer connection.Close()
			channel := get(connection.Channel())
			get(channel.QueueDeclare("telemetry", true, false, false, false, amqp.Table{"x-queue-type": "quorum"}))
			must(channel.QueueBind("telemetry", "telemetry.#", "amq.topic", false, nil))
			must(channel.Qos(window, 0, false))
			go func(deliveries <-chan amqp.Delivery) {
				for d := range deliveries {
					_ = d.Ack(false) // It fails only at the end.
					consumed.Add(1)
				}
			}(get(channel.Consume("telemetry", "", false, false, false, false, nil)))
			socket := get(b.dial(node, node, -1))
			defer socket.Close()
			go publishAtQoS1(socket, window, size, &acknowledged)
		}
		time.Sleep(warmUp)
		first, firstConsumed := acknowledged.Load(), consumed.Load()
		time.Sleep(measured)
		b.ReportMetric(float64(acknowledged.Load()-first)/measured.Seconds(), "acknowledged/s")
		b.ReportMetric(float64(consumed.Load()-firstConsumed)/measured.Seconds(), "consumed/s")
	}, 1024)
}

// publishAtQoS1 sends each packet id again as soon as its PUBACK has come, until the socket is closed.
func publishAtQoS1(socket net.Conn, window, size int, acknowledged *atomic.Int64) {
	p := packets.NewControlPacket(packets.Publish).(*packets.PublishPacket)
	p.Qos, p.TopicName, p.Payload = 1, "telemetry/sensor", make([]byte, size)
	var one bytes.Buffer
	must(p.Write(&one))
	packet, free := one.Bytes(), make(chan [2]byte, window)
	for id := 1; id <= window; id++ {
		free <- [2]byte{byte(id >> 8), byte(id)}
	}
	go func() {
		defer close(free)
		in := bufio.NewReader(socket)
		for answer := [4]byte{}; ; {
			if _, err := io.ReadFull(in, answer[:2]); err != nil {
				return
			}
			if n, _ := io.ReadFull(in, answer[2:2+answer[1]]); n == 2 {
				acknowledged.Add(1)
				free <- [2]byte(answer[2:])
			}
		}
	}()
	out := bufio.NewWriterSize(socket, 64<<10)
	for id := range free {
		copy(packet[len(packet)-size-2:], id[:])
		if _, err := out.Write(packet); err != nil || len(free) == 0 && out.Flush() != nil {
			return
		}
	}
}
