package rabbitconf

import (
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"
)

func readText(t *testing.T, text string) (flags map[string]string, config Config, err error) {
	t.Helper()
	path := filepath.Join(t.TempDir(), "rabbitmq.conf")
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	config, err = Read(path)
	flags = map[string]string{}
	for name, value := range config.Flags {
		flags[name] = value.Text
	}
	return flags, config, err
}

const clean = `listeners.tcp.default = 5672
listeners.ssl.default = ::1:5671
ssl_options.certfile = /etc/tls/my cert.pem
ssl_options.keyfile = /etc/tls/key.pem
ssl_options.cacertfile = /etc/tls/ca.pem
ssl_options.verify = verify_peer
ssl_options.fail_if_no_peer_cert = true
ssl_options.versions.1 = tlsv1.3
ssl_options.versions.2 = tlsv1.2
auth_mechanisms.1 = PLAIN
auth_mechanisms.2 = EXTERNAL
management.tcp.ip = 127.0.0.1
default_user = ops
default_pass = pässword=1
vm_memory_high_watermark.relative = 0.4
disk_free_limit.absolute = 2GB
max_message_size = 1048576
consumer_timeout = 3600000
cluster_formation.classic_config.nodes.1 = rabbit@a
cluster_formation.classic_config.nodes.2 = rabbit@b
log.console.level = warning
loopback_users.guest = false
heartbeat = 30
`

func TestFileReadsTheSameHoweverItIsSaved(t *testing.T) {
	want := map[string]string{
		"amqp": ":5672", "amqps": "[::1]:5671", "http": "127.0.0.1:15672", "default-user": "ops", "log-level": "warn",
		"tls-cert": "/etc/tls/my cert.pem", "tls-key": "/etc/tls/key.pem", "tls-client-ca": "/etc/tls/ca.pem",
		"tls-require-client-cert": "true", "tls-login-from": "distinguished_name",
		"memory-limit": "0.4", "disk-free-limit": "2GB", "max-message-size": "1048576", "consumer-timeout": "3600000ms",
		"join": "a:25673,b:25673", "expect": "2", "rpc": ":25672", "gossip": ":25673",
	}
	replace := func(pairs ...string) string { return strings.NewReplacer(pairs...).Replace(clean) }
	wide, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(replace("\n", "\r\n"))
	t.Setenv("OPERATOR", "ops")
	for name, text := range map[string]string{
		"clean": clean, "CRLF": replace("\n", "\r\n"), "CR": replace("\n", "\r"), "mark": "\uFEFF" + clean, "UTF-16": wide,
		"no last line end": strings.TrimSpace(clean), "tight": replace(" = ", "="), "spaced": replace(" = ", "\t =\u00a0 ", "\n", " \t\n\n  "),
		"single quotes": replace(" = ", " = '", "\n", "'\n"), "double quotes": replace(" = ", ` = "`, "\n", "\" # why\n"),
		"comments": replace("\n", " # a = 'b\n## c = d \xe9\n"), "repeated": "default_user = nobody\n" + clean, "variable": replace("= ops", "= $(OPERATOR)"),
	} {
		flags, config, err := readText(t, text)
		ignored := []string{"ssl_options.versions.1", "ssl_options.versions.2", "loopback_users.guest", "heartbeat"}
		if err != nil || !maps.Equal(flags, want) || config.DefaultPass != "pässword=1" || !slices.Equal(config.Ignored, ignored) {
			t.Errorf("%s: got %v, %q, %q, %v", name, flags, config.DefaultPass, config.Ignored, err)
		}
	}
}

func TestValues(t *testing.T) {
	for text, want := range map[string]map[string]string{
		"listeners.tcp = none":                    {"amqp": Off},
		"listeners.tcp.1 = 127.0.0.1:1":           {"amqp": "127.0.0.1:1"},
		"management.ssl.port = 1":                 {"https": ":1", "http": Off},
		"disk_free_limit.relative = 2":            {"disk-free-limit": "2.0"},
		"vm_memory_high_watermark.absolute = 64M": {"memory-limit": "64MiB"},
		"default_vhost = 'a#b'":                   {"default-vhost": "a#b"},
		"ssl_options.ciphers.1 = unused":          {},
		"auth_backends.1 = internal":              {},

		"mqtt.listeners.tcp.default = 1883\nmqtt.vhost = iot\nmqtt.exchange = devices":          {"mqtt": ":1883", "mqtt-vhost": "iot", "mqtt-exchange": "devices"},
		"mqtt.max_session_expiry_interval_seconds = 60":                                         {"mqtt-max-session-expiry": "60s"},
		"mqtt.max_session_expiry_interval_seconds = infinity":                                   {"mqtt-max-session-expiry": "87600h"},
		"stomp.listeners.tcp.1 = 127.0.0.1:61613\nstomp.default_vhost = web":                    {"stomp": "127.0.0.1:61613", "stomp-vhost": "web"},
		"web_mqtt.tcp.port = 1\nweb_stomp.tcp.ip = 127.0.0.1":                                   {"web-mqtt": ":1", "web-stomp": "127.0.0.1:15674"},
		"stream.listeners.tcp.1 = 5552\nstream.advertised_host = a\nstream.advertised_port = 1": {"stream": ":5552", "stream-advertise": "a:1"},
	} {
		if flags, _, err := readText(t, text); err != nil || !maps.Equal(flags, want) {
			t.Errorf("%s gives %v, %v, want %v", text, flags, err, want)
		}
	}
}

func TestRefusalsNameTheLineAndTheCause(t *testing.T) {
	const tls = "listeners.ssl.default = 5671\n"
	for text, want := range map[string]string{
		"\nauth_backends.1 = ldap":                                        ":2: auth_backends.1: Trefoil has its own users",
		"auth_mechanisms.1 = EXTERNAL":                                    "takes passwords too",
		"loopback_users.ops = true":                                       "weaken security",
		"default_permissions.write = ^$":                                  "weaken security",
		"prometheus.ssl.port = 15691":                                     "without TLS",
		"auth_backends.1 = oauth2":                                        "own users can log in too",
		tls + "ssl_options.versions.1 = tlsv1.3":                          "TLS 1.2 too",
		tls + "ssl_options.crl_check = true":                              "revoked",
		tls + "ssl_options.ciphers.1 = ECDHE":                             "weaken security",
		tls + "ssl_options.verify = verify_peer":                          "no cacertfile",
		tls + "ssl_options.verify = verify-peer":                          "expected verify_peer",
		"listeners.tcp.default = amqp":                                    "expected a port",
		"disk_free_limit.absolute = 1,5GB":                                "expected bytes",
		"mqtt.max_session_expiry_interval_seconds = 1d":                   "seconds, or infinity",
		"mqtt.listeners.ssl.default = 8883\nssl_options.crl_check = true": "revoked",
		"default_pass = encrypted:abc":                                    "encrypted values",
		"default_pass = $(NOBODY_SETS_THIS)":                              "NOBODY_SETS_THIS is not set",
		"default_pass = 'open":                                            "does not end",
		"default_user = # ops":                                            "no value",
		"default_pass secret":                                             "expected `key = value`",
		"[{rabbit, [{tcp_listeners, [5672]}]}].":                          "advanced.config",
		"d\x00e\x00f\x00a\x00u\x00l\x00t\x00=\x001\x00":                   "not UTF-8",
	} {
		if _, _, err := readText(t, text); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "secret") {
			t.Errorf("%q gives %v, want %q", text, err, want)
		}
	}
}
