package cli

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"unicode"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/trefoil-mq/trefoil/tests/internal/testbed"
)

func TestMessages(t *testing.T) {
	o := start(t, 1)
	o.run("queues", "declare", "orders", "--arguments", `{"x-max-length": 10}`)
	o.fails("x-max-length", "queues", "declare", "orders")
	o.fails("JSON object", "queues", "declare", "orders", "--arguments", `{x-max-length: 10}`)
	o.fails("no queue took", "publish", "ordres", "lost")
	o.fails(`exchange "nowhere"`, "publish", "orders", "lost", "--exchange", "nowhere")

	const binary = "\x00\xff\x1b[2J\n"
	o.typing(binary).run("publish", "orders")
	o.run("publish", "orders", "second", "--header", "a=b;c=d", "--properties", `{"priority": 3}`)
	o.typing("not the body").run("publish", "orders", "")
	o.shows("/|orders|classic|3|0", "queues")

	if table := o.run("get", "orders"); !hasRow(table, `""|orders|no|7|"\x00\xff\x1b[2J\n"`) {
		t.Errorf("get printed:\n%s", table)
	}
	if body := o.run("get", "orders", "--ack", "--raw"); body != binary {
		t.Errorf("the body came back as %q", body)
	}
	got := parse[[]struct {
		Payload    string
		Properties struct {
			Headers  map[string]any
			Priority int
			Mode     int `json:"delivery_mode"`
		}
	}](t, o.run("get", "orders", "--count", "5", "--json"))
	if len(got) != 2 || got[0].Properties.Headers["a"] != "b;c=d" || got[0].Properties.Priority != 3 || got[0].Properties.Mode != 2 || got[1].Payload != "" {
		t.Errorf("the other messages came back as %+v", got)
	}

	o.fails("not empty", "queues", "delete", "orders", "--if-empty")
	o.run("purge", "orders")
	o.fails("no ready message", "get", "orders", "--raw")
	o.run("queues", "delete", "orders", "--if-empty")
	o.fails(`queue "orders" in vhost "/"`, "purge", "orders")
}

func TestHostileNamesStayText(t *testing.T) {
	o := start(t, 1)
	const vhost = "../a b?#%2F"
	o.run("vhosts", "add", vhost)
	o.run("permissions", "set", "guest", ".*", ".*", ".*", "--vhost", vhost)
	for name, shown := range map[string]string{
		"..": "..", "a/b": "a/b", "ünï": "ünï", "-": `"-"`, `"q"`: `"\"q\""`, "nbsp\u00a0": `"nbsp\u00a0"`,
		"red\x1b[31m\tcell": `"red\x1b[31m\tcell"`, "\u202eright": `"\u202eright"`, "not\xffutf8": `not\xffutf8` + "\ufffd",
	} {
		o.run("queues", "declare", "--vhost", vhost, "--", name)
		o.run("publish", "--vhost", vhost, "--", name, name)
		if table := o.run("queues", "--vhost", vhost); !hasRow(table, vhost+"|"+shown) {
			t.Errorf("queue %q is not shown as %s:\n%s", name, shown, table)
		}
		if body := o.run("get", "--raw", "--vhost", vhost, "--", name); body != name {
			t.Errorf("queue %q gave %q", name, body)
		}
	}
	if got := parse[[]struct{ Payload string }](t, o.run("get", "--json", "--vhost", vhost, "\u202eright")); got[0].Payload != "\u202eright" {
		t.Errorf("escaping changed the JSON: %+q", got)
	}
	o.run("queues", "delete", `not\xffutf8`, "--vhost", vhost)

	_, refusal, _ := o.try("queues", "declare", "red\x1b[31m\tcell", "--vhost", vhost, "--arguments", `{"x-max-length": 1}`)
	for _, output := range []string{o.run("bindings"), o.run("queues", "--json"), refusal} {
		if !strings.Contains(output, "red") || strings.ContainsFunc(output, func(r rune) bool { return r != '\n' && !unicode.IsPrint(r) }) {
			t.Errorf("the output is not plain text: %.300q", output)
		}
	}
}

func TestClientsAreListedAndClosed(t *testing.T) {
	o := start(t, 1)
	o.run("queues", "declare", "jobs")
	connection, err := amqp.Dial(o.cluster.Node(0).URL())
	must(t, err)
	defer connection.Close()
	closed := connection.NotifyClose(make(chan *amqp.Error, 1))
	channel, err := connection.Channel()
	must(t, err)
	must(t, channel.Qos(7, 0, false))
	_, err = channel.Consume("jobs", "worker", false, false, false, false, nil)
	must(t, err)

	name := connection.LocalAddr().String() + " -> " + connection.RemoteAddr().String()
	o.shows("/|jobs|worker|yes|7|yes|"+name+" (1)", "consumers")
	o.shows("/|"+name+" (1)|guest|1|7", "channels", "--vhost", "/")
	o.shows("/|"+name+"|guest|node1|running|1", "connections")
	o.shows(`/|""|jobs|queue|jobs`, "bindings")
	o.shows("/|amq.topic|topic|yes", "exchanges")
	o.fails(`vhost "nowhere"`, "queues", "--vhost", "nowhere")

	o.fails(`connection "nobody"`, "connections", "close", "nobody")
	o.fails("name one connection", "connections", "close")
	other, err := amqp.Dial(o.cluster.Node(0).URL())
	must(t, err)
	defer other.Close()
	otherClosed := other.NotifyClose(make(chan *amqp.Error, 1))
	o.run("connections", "close", name)
	o.shows(`Closed the connections of user "guest": 1.`, "connections", "close", "--of", "guest")
	for _, reason := range []*amqp.Error{<-closed, <-otherClosed} {
		if reason == nil || reason.Code != amqp.ConnectionForced {
			t.Errorf("a client was closed with %v, want 320", reason)
		}
	}

	o.run("queues", "pause", "jobs")
	o.shows("NOTICE: queues whose deliveries are paused: 1, such as 'jobs' in vhost '/'", "status")
	o.run("queues", "resume", "jobs")
}

func TestUsersAndPermissions(t *testing.T) {
	o := start(t, 1)
	o.run("vhosts", "add", "shop", "--default-queue-type", "quorum")
	o.fails("password", "users", "add", "app")
	o.typing("\uFEFF pass word\r\n").run("users", "add", "app")
	o.typing("other").fails("exists", "users", "add", "app")
	o.run("users", "tags", "app", "management", "policymaker")
	o.shows("app|management,policymaker", "users")
	o.run("permissions", "set", "app", "^app", "", ".*", "--vhost", "shop")
	o.shows(`shop|app|^app|""|.*`, "permissions", "--vhost", "shop")

	app := o.with("TREFOIL_USER=app", "TREFOIL_PASSWORD= pass word")
	app.run("queues", "declare", "app.jobs", "--vhost", "shop")
	app.shows("shop|app.jobs|quorum", "queues")
	app.fails("refused", "queues", "declare", "other", "--vhost", "shop")
	app.fails("administrator", "users")
	for _, verb := range []string{"drain", "resume", "remove"} {
		app.fails("administrator", verb, "node1")
	}

	o.typing("new\n").run("users", "password", "app")
	app.fails("refused", "queues")
	app = app.with("TREFOIL_PASSWORD=new")
	app.run("purge", "app.jobs", "--vhost", "shop")
	o.run("permissions", "delete", "app", "--vhost", "shop")
	app.fails("app.jobs", "purge", "app.jobs", "--vhost", "shop")
	o.run("users", "delete", "app")
	o.fails(`user "app"`, "users", "tags", "app")
	o.run("vhosts", "delete", "shop")
	if vhosts := parse[[]struct{ Name string }](t, o.run("vhosts", "--json")); len(vhosts) != 1 {
		t.Errorf("the vhosts are %v, want only the default", vhosts)
	}
}

func TestPolicies(t *testing.T) {
	o := start(t, 1)
	o.run("queues", "declare", "short")
	o.fails("max-size", "policies", "set", "cap", "^sh", `{"max-size": 1}`)
	o.run("policies", "set", "cap", "^sh", `{"max-length": 1}`, "--apply-to", "queues", "--priority", "2")
	o.run("policies", "set", "ceiling", ".*", `{"message-ttl": 134217728000}`, "--operator", "--apply-to", "queues")
	o.shows(`/|cap|^sh|queues|2|{"max-length":1}`, "policies")
	o.shows(`/|ceiling|.*|queues|0|{"message-ttl":134217728000}`, "policies", "--operator")
	o.shows("/|short|classic|0|0|0|running|node1|cap", "queues")
	o.run("policies", "delete", "cap")
	o.fails(`policy "ceiling"`, "policies", "delete", "ceiling")
}

func TestDefinitions(t *testing.T) {
	o := start(t, 1)
	const definitions = "\uFEFF" + `{
		"vhosts": [{"name": "shop"}],
		"queues": [{"vhost": "shop", "name": "orders", "durable": true}],
		"parameters": [{"vhost": "shop", "component": "shovel", "name": "mover", "value": {"internal": true}}]
	}`
	preview := o.typing(definitions).run("definitions", "import", "--dry-run", "-")
	if !strings.Contains(preview, `Would create queue "orders" in vhost "shop"`) || strings.Contains(o.run("vhosts"), "shop") {
		t.Errorf("a dry run changed something, or printed: %s", preview)
	}
	if report := o.typing(definitions).run("definitions", "import", "-"); !strings.Contains(report, "mover") {
		t.Errorf("the import does not list the shovel that it left out: %s", report)
	}
	file := filepath.Join(t.TempDir(), "backup.json")
	o.run("definitions", "export", file)
	if info, err := os.Stat(file); err != nil || info.Mode().Perm() != 0o600 {
		t.Errorf("the export is %v (%v), want a private file", info, err)
	}
	if report := o.run("definitions", "import", file); !strings.Contains(report, "Changes: 0.") {
		t.Errorf("importing an export changed something: %s", report)
	}
	o.run("vhosts", "delete", "shop")
	o.run("definitions", "import", file)
	o.shows("shop|orders", "queues")

	o.typing(`{"queues": [{"vhost": "nowhere", "name": "q"}]}`).fails("nowhere", "definitions", "import", "-")
	o.fails("missing.json", "definitions", "import", "missing.json")
}

func TestStatus(t *testing.T) {
	o := start(t, 3)
	o.shows("node3|running", "status")
	if status := o.run("status"); !strings.Contains(status, "is healthy") {
		t.Errorf("status printed:\n%s", status)
	}
	o.cluster.Node(2).Kill()
	o.shows("node3|down", "status")
	o.fails("not healthy", "status")
	stdout, _, err := o.try("status", "--json", "--node", "http://"+o.cluster.Node(1).Address(testbed.HTTP)+"/")
	if status := parse[struct{ Problems []struct{ Summary string } }](t, stdout); err == nil || len(status.Problems) == 0 {
		t.Errorf("status --json ended with %v after:\n%s", err, stdout)
	}
}
