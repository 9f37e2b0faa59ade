package rabbitconf

import (
	"strconv"
	"strings"
)

// plugins reads the keys of the protocols beside AMQP. A plugin with none of its listeners' keys stays off.
func (t *translator) plugins() {
	for _, protocol := range [...]string{"stream", "mqtt", "stomp"} {
		t.amqpListener(protocol, protocol+".listeners.tcp")
		t.amqpListener(protocol+"s", protocol+".listeners.ssl")
	}
	t.advertised("stream-advertise", "stream.advertised_host", "stream.advertised_port")
	t.advertised("streams-advertise", "stream.advertised_tls_host", "stream.advertised_tls_port")
	t.httpListener("web-mqtt", "15675", "web_mqtt.tcp")
	t.httpListener("web-mqtts", "15676", "web_mqtt.ssl")
	t.httpListener("web-stomp", "15674", "web_stomp.tcp", "web_stomp")
	t.httpListener("web-stomps", "15673", "web_stomp.ssl")
	t.copy("mqtt-vhost", "mqtt.vhost")
	t.copy("mqtt-exchange", "mqtt.exchange")
	t.copy("stomp-vhost", "stomp.default_vhost")
	for _, plugin := range [...]string{"mqtt", "stomp", "web_mqtt", "web_stomp"} {
		if e := t.take(plugin + ".proxy_protocol"); t.isTrue(e) {
			t.ProxyProtocol = e.place + ": " + e.key
		}
	}
	expiry := t.take("mqtt.max_session_expiry_interval_seconds")
	if _, err := strconv.ParseUint(expiry.value, 10, 32); strings.EqualFold(expiry.value, "infinity") {
		t.set("mqtt-max-session-expiry", expiry, "87600h")
	} else if t.set("mqtt-max-session-expiry", expiry, expiry.value+"s"); err != nil && expiry.key != "" {
		t.malformed(expiry, "seconds, or infinity")
	}
}

func (t *translator) advertised(flag, hostKey, portKey string) {
	if host, port := t.take(hostKey), t.take(portKey); port.key != "" {
		t.address(flag, port, host.value, port.value)
	} else {
		t.set(flag, host, host.value)
	}
}
