package rabbitconf

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// Config is what a configuration amounts to.
type Config struct {
	// Flags are those of `trefoil serve`, without their dashes.
	Flags                          map[string]Value
	DefaultPass, OAuthClientSecret string
	// ProxyProtocol is the place and key that switch it on, if any. RabbitMQ has no list of proxies.
	ProxyProtocol string
	// Ignored names the keys that have no counterpart.
	Ignored []string
}

// Value is a flag's text, and the place and key that gave it.
type Value struct{ Text, From string }

// Off is the address of a listener that is not wanted.
const Off = "off"

// Read reads files and folders in order. It fails on every key whose loss would weaken security.
func Read(paths ...string) (Config, error) {
	entries, err := read(paths)
	if err != nil {
		return Config{}, err
	}
	t := &translator{left: entries, Config: Config{Flags: map[string]Value{}}}
	t.listeners()
	t.plugins()
	t.certificates()
	t.versions()
	t.logins()
	t.oauth()
	t.limits()
	t.cluster()
	t.simple()
	for _, e := range t.left {
		if why := weakens(e); why != "" {
			t.refuse(e, why)
		}
		t.Ignored = append(t.Ignored, e.key)
	}
	return t.Config, errors.Join(t.problems...)
}

// translator takes the entries that it understands out of those that are left.
type translator struct {
	Config
	left     []entry
	problems []error
}

func (t *translator) refuse(e entry, why string) {
	t.problems = append(t.problems, e.errorf("%s, so going on without it would weaken security: remove the key if you accept that", why))
}

func (t *translator) malformed(e entry, expected string) {
	t.problems = append(t.problems, e.errorf("is %q, expected %s", e.value, expected))
}

// take returns the first of the keys that is there, or the zero entry.
func (t *translator) take(keys ...string) (first entry) {
	for _, key := range keys {
		if i := slices.IndexFunc(t.left, func(e entry) bool { return e.key == key }); i >= 0 {
			if strings.HasPrefix(t.left[i].value, "encrypted:") {
				t.problems = append(t.problems, t.left[i].errorf("encrypted values cannot be read: give it as $(VARIABLE)"))
			}
			first, t.left = cmp.Or(first, t.left[i]), slices.Delete(t.left, i, i+1)
		}
	}
	return first
}

// under lists the entries whose keys begin with a prefix.
func (t *translator) under(prefix string) []entry {
	return slices.DeleteFunc(slices.Clone(t.left), func(e entry) bool { return !strings.HasPrefix(e.key, prefix) })
}

func (t *translator) set(flag string, e entry, text string) {
	if e.key != "" {
		t.Flags[flag] = Value{text, e.place + ": " + e.key}
	}
}

func (t *translator) copy(flag string, keys ...string) {
	e := t.take(keys...)
	t.set(flag, e, e.value)
}

func (t *translator) isTrue(e entry) bool {
	if value := strings.ToLower(e.value); e.key != "" && value != "true" && value != "false" {
		t.malformed(e, "true or false")
	}
	return strings.EqualFold(e.value, "true")
}

func (t *translator) listeners() {
	if e := t.take("proxy_protocol"); t.isTrue(e) {
		t.ProxyProtocol = e.place + ": " + e.key
	}
	t.amqpListener("amqp", "listeners.tcp")
	t.amqpListener("amqps", "listeners.ssl")
	t.httpListener("https", "15671", "management.ssl")
	if t.httpListener("http", "15672", "management.tcp", "management.listener"); t.Flags["http"].Text == "" && t.Flags["https"].Text != "" {
		t.Flags["http"] = Value{Off, t.Flags["https"].From} // RabbitMQ too then serves TLS only.
	}
	t.httpListener("metrics", "15692", "prometheus.tcp")
}

// amqpListener takes one address, and leaves any others to be listed.
func (t *translator) amqpListener(flag, prefix string) {
	if none := t.take(prefix); none.key != "" {
		if !strings.EqualFold(none.value, "none") {
			t.malformed(none, "none")
		}
		t.set(flag, none, Off)
		return
	}
	keys := []string{prefix + ".default"}
	if all := t.under(prefix + "."); len(all) > 0 && len(t.under(keys[0])) == 0 {
		keys = []string{all[0].key}
	}
	e := t.take(keys...)
	colon := strings.LastIndex(e.value, ":") // An IPv6 address comes with brackets or without.
	t.address(flag, e, e.value[:max(colon, 0)], e.value[colon+1:])
}

func (t *translator) httpListener(flag, defaultPort string, prefixes ...string) {
	var port, host entry
	for _, prefix := range prefixes {
		port, host = cmp.Or(port, t.take(prefix+".port")), cmp.Or(host, t.take(prefix+".ip"))
	}
	t.address(flag, cmp.Or(port, host), host.value, cmp.Or(port.value, defaultPort))
}

func (t *translator) address(flag string, e entry, host, port string) {
	if _, err := strconv.ParseUint(port, 10, 16); err != nil && e.key != "" {
		t.malformed(e, "a port, or an address and a port")
	}
	t.set(flag, e, net.JoinHostPort(strings.Trim(host, "[]"), port))
}

// certificates are one set here, for all listeners. Those of a listener that is not there are left.
func (t *translator) certificates() {
	var prefixes []string
	listens := func(flag string) bool { return t.Flags[flag].Text != "" && t.Flags[flag].Text != Off }
	for prefix, flags := range map[string][]string{
		"ssl_options.": {"amqps", "streams", "mqtts", "stomps"}, "management.ssl.": {"https"}, "web_mqtt.ssl.": {"web-mqtts"}, "web_stomp.ssl.": {"web-stomps"},
	} {
		if slices.ContainsFunc(flags, listens) {
			prefixes = append(prefixes, prefix)
		} else {
			for _, e := range t.under(prefix) {
				t.Ignored = append(t.Ignored, t.take(e.key).key)
			}
		}
	}
	slices.Sort(prefixes)
	slices.Sort(t.Ignored)
	shared := func(flag string, e entry) {
		if earlier, set := t.Flags[flag]; set && e.key != "" && earlier.Text != e.value {
			t.problems = append(t.problems, e.errorf("differs from %s, but all listeners have one certificate and one authority", earlier.From))
		}
		t.set(flag, e, e.value)
	}
	var requiring, lenient entry
	for _, prefix := range prefixes {
		certificate := t.take(prefix + "certfile")
		shared("tls-cert", certificate)
		shared("tls-key", t.take(prefix+"keyfile"))
		authority, verify, require := t.take(prefix+"cacertfile"), t.take(prefix+"verify"), t.take(prefix+"fail_if_no_peer_cert")
		switch verifies := strings.EqualFold(verify.value, "verify_peer"); {
		case verify.key != "" && !verifies && !strings.EqualFold(verify.value, "verify_none"):
			t.malformed(verify, "verify_peer or verify_none")
		case verifies && authority.key == "":
			t.refuse(verify, "there is no cacertfile to verify clients by")
		case verifies && (require.key == "" || t.isTrue(require)): // Erlang requires one unless it is told not to.
			requiring = cmp.Or(require, verify)
			shared("tls-client-ca", authority)
		case verifies:
			lenient = require
			shared("tls-client-ca", authority)
		default:
			lenient = cmp.Or(verify, certificate)
		}
	}
	if t.set("tls-require-client-cert", requiring, "true"); requiring.key != "" && lenient.key != "" {
		t.Ignored = append(t.Ignored, lenient.key+" (all listeners require a client's certificate)")
	}
}

func (t *translator) logins() {
	t.copy("default-user", "default_user")
	t.copy("default-vhost", "default_vhost")
	t.DefaultPass = t.take("default_pass").value
	mechanisms := t.under("auth_mechanisms.")
	offers := func(name string) bool {
		return slices.ContainsFunc(mechanisms, func(e entry) bool { return strings.EqualFold(e.value, name) })
	}
	var from entry
	for _, e := range slices.Concat(mechanisms, []entry{t.take("mqtt.ssl_cert_login"), t.take("stomp.ssl_cert_login")}) {
		if t.take(e.key); (strings.EqualFold(e.value, "EXTERNAL") || strings.EqualFold(e.value, "true")) && t.Flags["tls-client-ca"].Text != "" {
			from = cmp.Or(from, t.take("ssl_cert_login_from"))
			t.set("tls-login-from", cmp.Or(from, e), cmp.Or(from.value, "distinguished_name"))
		}
	}
	if len(mechanisms) > 0 && !offers("PLAIN") && !offers("AMQPLAIN") {
		t.refuse(mechanisms[0], "Trefoil takes passwords too, from users who have one")
	}
}

var (
	sizeForm  = regexp.MustCompile(`^(?i)(\d+)\s*(|B|[KMGT]i?B?)$`)
	shareForm = regexp.MustCompile(`^\d*\.?\d+$`)
)

func (t *translator) limits() {
	for flag, prefix := range map[string]string{"memory-limit": "vm_memory_high_watermark", "disk-free-limit": "disk_free_limit"} {
		// As in RabbitMQ, the absolute one wins.
		switch e := t.take(prefix+".absolute", prefix+".relative"); {
		case strings.HasSuffix(e.key, ".absolute"):
			t.size(flag, e)
		case e.key != "" && !shareForm.MatchString(e.value):
			t.malformed(e, "a number such as 0.6")
		case !strings.Contains(e.value, "."):
			t.set(flag, e, e.value+".0")
		default:
			t.set(flag, e, e.value)
		}
	}
	t.size("max-message-size", t.take("max_message_size"))
	timeout := t.take("consumer_timeout")
	if _, err := strconv.ParseUint(timeout.value, 10, 40); err != nil && timeout.key != "" {
		t.malformed(timeout, "milliseconds")
	}
	t.set("consumer-timeout", timeout, timeout.value+"ms")
}

// size follows RabbitMQ, where a bare M is binary and MB decimal.
func (t *translator) size(flag string, e entry) {
	parts := sizeForm.FindStringSubmatch(e.value)
	switch {
	case e.key == "":
	case parts == nil:
		t.malformed(e, "bytes, or a whole number with a unit such as MB or GiB")
	case len(parts[2]) == 1 && !strings.EqualFold(parts[2], "B"):
		t.set(flag, e, parts[1]+parts[2]+"iB")
	default:
		t.set(flag, e, parts[1]+parts[2])
	}
}

const rpcPort, gossipPort = "25672", "25673"

func (t *translator) cluster() {
	nodes := t.under("cluster_formation.classic_config.nodes.")
	if len(nodes) < 2 {
		return
	}
	var addresses []string
	for _, e := range nodes {
		t.take(e.key)
		addresses = append(addresses, net.JoinHostPort(e.value[strings.Index(e.value, "@")+1:], gossipPort))
	}
	t.take("cluster_formation.peer_discovery_backend")
	host := t.take("distribution.listener.interface").value
	t.set("join", nodes[0], strings.Join(addresses, ","))
	t.set("expect", nodes[0], fmt.Sprint(len(nodes)))
	t.set("rpc", nodes[0], net.JoinHostPort(host, rpcPort))
	t.set("gossip", nodes[0], net.JoinHostPort(host, gossipPort))
}

var logLevels = map[string]string{"debug": "debug", "info": "info", "notice": "info", "warning": "warn", "error": "error", "critical": "error", "none": "error"}

func (t *translator) simple() {
	t.copy("definitions", "definitions.local.path", "load_definitions", "management.load_definitions")
	if backend := t.under("definitions.import_backend"); len(backend) > 0 && backend[0].value == "local_filesystem" {
		t.take(backend[0].key)
	}
	level := t.take("log.console.level", "log.default.level", "log.file.level")
	if t.set("log-level", level, logLevels[strings.ToLower(level.value)]); level.key != "" && logLevels[strings.ToLower(level.value)] == "" {
		t.malformed(level, "debug, info, warning, error, critical or none")
	}
	if formatter := t.take("log.console.formatter", "log.file.formatter"); strings.EqualFold(formatter.value, "json") {
		t.set("log-format", formatter, "json")
	}
}
