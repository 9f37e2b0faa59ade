package cli

import (
	"fmt"
	"time"

	"github.com/trefoil-mq/trefoil/broker/front"
	"github.com/trefoil-mq/trefoil/mqttfront"
	"github.com/trefoil-mq/trefoil/node"
)

// protocolOptions are serve's flags for the protocols beside AMQP.
type protocolOptions struct {
	Stream           string `group:"Other protocols" env:"TREFOIL_STREAM" placeholder:"ADDR" help:"Accept the stream protocol here, such as :5552."`
	Streams          string `group:"Other protocols" env:"TREFOIL_STREAMS" placeholder:"ADDR" help:"The same over TLS, such as :5551."`
	StreamAdvertise  string `group:"Other protocols" env:"TREFOIL_STREAM_ADVERTISE" placeholder:"HOST[:PORT]" help:"Where stream clients are told to find this node. By default the host listened on, or --advertise, or the machine's name."`
	StreamsAdvertise string `group:"Other protocols" env:"TREFOIL_STREAMS_ADVERTISE" placeholder:"HOST[:PORT]" help:"The same for those with TLS."`

	MQTT                 string        `group:"Other protocols" name:"mqtt" env:"TREFOIL_MQTT" placeholder:"ADDR" help:"Accept MQTT here, such as :1883."`
	MQTTS                string        `group:"Other protocols" name:"mqtts" env:"TREFOIL_MQTTS" placeholder:"ADDR" help:"The same over TLS, such as :8883."`
	WebMQTT              string        `group:"Other protocols" name:"web-mqtt" env:"TREFOIL_WEB_MQTT" placeholder:"ADDR" help:"The same over WebSockets at /ws, such as :15675."`
	WebMQTTS             string        `group:"Other protocols" name:"web-mqtts" env:"TREFOIL_WEB_MQTTS" placeholder:"ADDR" help:"The same over WebSockets and TLS, such as :15676."`
	MQTTVHost            string        `group:"Other protocols" name:"mqtt-vhost" env:"TREFOIL_MQTT_VHOST" placeholder:"NAME" help:"The vhost of an MQTT client that names none (/)."`
	MQTTExchange         string        `group:"Other protocols" name:"mqtt-exchange" env:"TREFOIL_MQTT_EXCHANGE" placeholder:"NAME" help:"The topic exchange that carries MQTT (amq.topic)."`
	MQTTMaxSessionExpiry time.Duration `group:"Other protocols" name:"mqtt-max-session-expiry" env:"TREFOIL_MQTT_MAX_SESSION_EXPIRY" default:"24h" placeholder:"TIME" help:"The longest that a session outlives its connection (${default})."`

	STOMP      string `group:"Other protocols" name:"stomp" env:"TREFOIL_STOMP" placeholder:"ADDR" help:"Accept STOMP here, such as :61613."`
	STOMPS     string `group:"Other protocols" name:"stomps" env:"TREFOIL_STOMPS" placeholder:"ADDR" help:"The same over TLS, such as :61614."`
	WebSTOMP   string `group:"Other protocols" name:"web-stomp" env:"TREFOIL_WEB_STOMP" placeholder:"ADDR" help:"The same over WebSockets at /ws, such as :15674."`
	WebSTOMPS  string `group:"Other protocols" name:"web-stomps" env:"TREFOIL_WEB_STOMPS" placeholder:"ADDR" help:"The same over WebSockets and TLS, such as :15673."`
	STOMPVHost string `group:"Other protocols" name:"stomp-vhost" env:"TREFOIL_STOMP_VHOST" placeholder:"NAME" help:"The vhost of a STOMP client that names none (/)."`

	WebOrigins []string `group:"Other protocols" env:"TREFOIL_WEB_ORIGINS" placeholder:"ORIGIN" help:"Sites whose pages may open WebSockets, such as https://app.example.com, besides those of this host."`
}

func (o protocolOptions) protocols() (node.Protocols, error) {
	p := node.Protocols{
		Listen: map[string]string{
			"stream": o.Stream, "streams": o.Streams, "mqtt": o.MQTT, "mqtts": o.MQTTS, "web-mqtt": o.WebMQTT, "web-mqtts": o.WebMQTTS,
			"stomp": o.STOMP, "stomps": o.STOMPS, "web-stomp": o.WebSTOMP, "web-stomps": o.WebSTOMPS,
		},
		StreamAdvertise: o.StreamAdvertise, StreamsAdvertise: o.StreamsAdvertise,
	}
	p.MQTT.VHost, p.MQTT.Exchange, p.MQTT.MaxSessionExpiry, p.STOMP.VHost = o.MQTTVHost, o.MQTTExchange, o.MQTTMaxSessionExpiry, o.STOMPVHost
	for flag, address := range p.Listen {
		p.Listen[flag] = unlessOff(address)
	}
	if o.MQTTMaxSessionExpiry < time.Second || o.MQTTMaxSessionExpiry > mqttfront.MaxSessionExpiry {
		return p, fmt.Errorf("--mqtt-max-session-expiry is %v: choose between 1s and ten years", o.MQTTMaxSessionExpiry)
	}
	for _, text := range listed(o.WebOrigins) {
		origin, err := front.ParseOrigin(text)
		if err != nil {
			return p, fmt.Errorf("--web-origins: %w", err)
		}
		p.WebOrigins = append(p.WebOrigins, origin)
	}
	return p, nil
}
