package node

import (
	"cmp"
	"crypto/tls"
	"fmt"
	"net"
	"net/netip"
	"os"
	"strconv"
	"strings"

	"github.com/trefoil-mq/trefoil/amqpfront"
	"github.com/trefoil-mq/trefoil/broker/front"
	"github.com/trefoil-mq/trefoil/internal/certs"
	"github.com/trefoil-mq/trefoil/mqttfront"
	"github.com/trefoil-mq/trefoil/stompfront"
	"github.com/trefoil-mq/trefoil/streamfront"
)

// Protocols describes the listeners for clients that do not speak AMQP. Each is off unless it has an address.
type Protocols struct {
	// Listen has addresses by the names of their flags, such as stream.
	Listen map[string]string
	// Optional goes on without one whose port is taken.
	Optional bool
	// StreamAdvertise and StreamsAdvertise are the HOST or HOST:PORT that clients of the stream protocol are told to dial.
	StreamAdvertise, StreamsAdvertise string
	MQTT                              mqttfront.Options
	STOMP                             stompfront.Options
	// WebOrigins may open WebSockets, besides pages of the host that was dialled. Each is from front.ParseOrigin.
	WebOrigins []string
}

// ports lists those listeners, each with its flag and RabbitMQ's name for it.
var ports = []struct {
	flag, protocol string
	secure         bool
}{
	{"stream", "stream", false}, {"streams", "stream/ssl", true},
	{"mqtt", "mqtt", false}, {"mqtts", "mqtt/ssl", true}, {"web-mqtt", "http/web-mqtt", false}, {"web-mqtts", "https/web-mqtt", true},
	{"stomp", "stomp", false}, {"stomps", "stomp/ssl", true}, {"web-stomp", "http/web-stomp", false}, {"web-stomps", "https/web-stomp", true},
}

func (p *Protocols) anySecure() bool {
	for _, port := range ports {
		if port.secure && p.Listen[port.flag] != "" {
			return true
		}
	}
	return false
}

// listenForProtocols follows listenWithTLS.
func (n *Node) listenForProtocols() error {
	n.listeners.protocols = map[string]net.Listener{}
	for _, port := range ports {
		listener, err := n.open("--"+port.flag, n.config.Protocols.Listen[port.flag])
		switch {
		case err != nil && n.config.Protocols.Optional:
			n.logger.Warn("going on without a listener, since its port cannot be had", "protocol", port.protocol, "address", n.config.Protocols.Listen[port.flag])
		case err != nil:
			return err
		case listener != nil && port.secure:
			n.listeners.protocols[port.flag] = tls.NewListener(listener, n.certificates.Config())
		case listener != nil:
			n.listeners.protocols[port.flag] = listener
		}
	}
	return nil
}

// Address is where a listener of Protocols is, by the name of its flag. It is empty for one that is off.
func (n *Node) Address(flag string) string { return addressOf(n.listeners.protocols[flag]) }

func (n *Node) serveClients() error {
	serve := func(start func(front.Config) *front.Server, listeners ...net.Listener) {
		if listeners = present(listeners...); len(listeners) > 0 {
			n.fronts = append(n.fronts, start(front.Config{
				Listeners: listeners, CertifiedName: certs.Namers[n.config.TLS.LoginFrom], Broker: n.broker, Version: n.config.Version, Logger: n.logger,
			}))
		}
	}
	p, at := &n.config.Protocols, n.listeners.protocols
	plain, err := n.advertised("stream", p.StreamAdvertise, "")
	host, _, _ := net.SplitHostPort(plain)
	secure, secureErr := n.advertised("streams", p.StreamsAdvertise, cmp.Or(host, hostPart(p.StreamAdvertise)))
	if err := cmp.Or(err, secureErr); err != nil {
		return err
	}
	n.broker.Advertise(plain, secure)
	serve(amqpfront.Serve, n.listeners.amqp, n.listeners.amqps)
	serve(streamfront.Serve, at["stream"], at["streams"])
	web := func(protocol *front.Web, flag string) net.Listener {
		if at[flag] == nil {
			return nil
		}
		return protocol.Listen(at[flag], p.WebOrigins, n.logger)
	}
	serve(p.MQTT.Serve, at["mqtt"], at["mqtts"], web(&mqttfront.Web, "web-mqtt"), web(&mqttfront.Web, "web-mqtts"))
	serve(p.STOMP.Serve, at["stomp"], at["stomps"], web(&stompfront.Web, "web-stomp"), web(&stompfront.Web, "web-stomps"))
	return nil
}

// advertised completes where clients find a listener. Failing all else, that is the machine's name, as in RabbitMQ.
func (n *Node) advertised(flag, given, otherHost string) (string, error) {
	listening, err := netip.ParseAddrPort(n.Address(flag))
	if err != nil {
		return "", nil //nolint:nilerr // It is off.
	}
	host, port := hostPart(given), strconv.Itoa(int(listening.Port()))
	if _, number, err := net.SplitHostPort(strings.TrimSpace(given)); err == nil {
		if parsed, err := strconv.ParseUint(number, 10, 16); err != nil || parsed == 0 {
			return "", fmt.Errorf("--%s-advertise is %q: give a HOST, a HOST:PORT or a :PORT", flag, given)
		}
		port = number
	}
	var own string
	if !listening.Addr().IsUnspecified() {
		own = listening.Addr().String()
	}
	machine, _ := os.Hostname()
	return net.JoinHostPort(cmp.Or(host, otherHost, own, n.config.Advertise, machine), port), nil
}

func hostPart(address string) string {
	if host, _, err := net.SplitHostPort(strings.TrimSpace(address)); err == nil {
		return host
	}
	return strings.Trim(strings.TrimSpace(address), "[]")
}
