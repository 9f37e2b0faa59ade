package definitions

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"github.com/trefoil-mq/trefoil/internal/amqp"
	"github.com/trefoil-mq/trefoil/internal/topology"
	"github.com/trefoil-mq/trefoil/routing"
)

func load(table *routing.Table, document, vhost string) (Report, error) {
	submit := func(_ context.Context, change topology.Change) (topology.Result, error) { return table.Apply(change) }
	return Import(context.Background(), Target{Table: table, Submit: submit}, []byte(document), vhost)
}

// loaded also checks that a second import, and one of the export, change nothing.
func loaded(t *testing.T, document string) (*routing.Table, Report) {
	t.Helper()
	table := routing.NewTable()
	report, err := load(table, document, "")
	if err != nil {
		t.Fatal(err)
	}
	version := table.Version()
	for _, again := range []string{document, string(Export(table, ""))} {
		if second, err := load(table, again, ""); err != nil || second.Changed != 0 || table.Version() != version {
			t.Fatalf("importing again gave %+v, %v", second, err)
		}
	}
	return table, report
}

func sample(t *testing.T) string {
	document, err := os.ReadFile("testdata/export.json")
	if err != nil {
		t.Fatal(err)
	}
	return string(document)
}

func TestAnExportComesBackUnchanged(t *testing.T) {
	table, report := loaded(t, sample(t))
	if got := string(Export(table, "")); got != sample(t) || len(report.Unsupported) > 0 {
		t.Errorf("left out %q, and exported:\n%s", report.Unsupported, got)
	}
	for _, name := range []string{"md5", "sha256", "sha512"} {
		if password := table.User(name).Password; !password.Matches("pässword") || password.Matches("password") {
			t.Errorf("the hash of %s is misread", name)
		}
	}
	if q := table.Queue("depot", "parcels\xff"); q == nil || q.Behaviour.Settings.MaxLength.Value != 50 {
		t.Errorf("the queue is %+v", q)
	}
}

func TestOneVHostMovesToAnother(t *testing.T) {
	table, _ := loaded(t, sample(t))
	document := Export(table, "depot")
	if _, err := load(table, string(document), "/"); err != nil || !bytes.Equal(Export(table, "/"), document) || bytes.Contains(document, []byte("password")) {
		t.Errorf("%v, with:\n%s", err, Export(table, "/"))
	}
}

func TestHandWrittenFilesMeanTheSame(t *testing.T) {
	const clean = `{
		"vhosts": [{"name": "v", "metadata": {"tags": ["a", "b"], "default_queue_type": "quorum"}}],
		"users": [{"name": "7", "password_hash": "", "tags": ["management", "x"]}],
		"permissions": [{"user": "7", "vhost": "/", "configure": "", "write": "", "read": ".*"}],
		"policies": [{"vhost": "/", "name": "p", "pattern": "é", "apply-to": "queues", "priority": 2, "definition": {"expires": 1000}}],
		"exchanges": [{"name": "x", "vhost": "/", "type": "fanout", "durable": true, "auto_delete": false, "arguments": {}}],
		"queues": [{"name": "q", "vhost": "/", "durable": false, "arguments": {"x-queue-type": "classic", "x-message-ttl": 5, "x-dead-letter-exchange": "5"}}],
		"bindings": [{"source": "x", "vhost": "/", "destination": "q", "destination_type": "queue", "routing_key": ""}]}`
	const loose = `{
		"bindings": [{"source": "x", "destination": "q", "arguments": []}, {"source": "", "destination": "q", "routing_key": "q"}],
		"Queues": {"name": "q", "durable": "False", "type": "classic", "arguments": {"x-message-ttl": "5", "x-dead-letter-exchange": "5", "x-expires": null}},
		"exchanges": [{"name": "x", "type": "Fanout", "auto-delete": null}, {"name": "amq.topic", "type": "topic"}],
		"policies": [{"name": "p", "pattern": "é", "apply_to": "queues", "priority": "2", "definition": {"expires": 1e3}}],
		"permissions": [{"user": 7, "read": ".*"}], "parameters": null, "comment": "ours",
		"users": [{"name": 7, "tags": "management, x", "hashing_algorithm": null}],
		"vhosts": [{"name": "/", "default_queue_type": "undefined", "limits": []}, {"name": "v", "tags": "a,b", "default_queue_type": "quorum"}]}`
	table, _ := loaded(t, clean)
	want := Export(table, "")
	utf16, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(clean)
	for _, document := range []string{loose, "\ufeff" + strings.ReplaceAll(clean, "\n", "\r\n"), utf16} {
		if table, report := loaded(t, document); !bytes.Equal(Export(table, ""), want) || len(report.Unsupported) > 0 {
			t.Errorf("left out %q, and got:\n%s", report.Unsupported, Export(table, ""))
		}
	}
}

func TestAPlainPasswordIsHashedOnce(t *testing.T) {
	table, _ := loaded(t, `{"users": [{"name": "u", "password": "s3cret"}, {"name": "guest", "tags": []}]}`)
	if !table.User("u").Password.Matches("s3cret") || !table.User("guest").Password.Matches("guest") {
		t.Error("a password is wrong")
	}
}

func TestWhatIsNotSupportedIsListed(t *testing.T) {
	table, report := loaded(t, `{
		"parameters": [{"component": "shovel", "name": "s", "value": {"src-uri": "amqp://u:s3cret@h", "src-protocol": "amqp10", "src-address": "a", "dest-uri": "amqp://", "dest-queue": "q"}}],
		"policies": [{"name": "mixed", "pattern": "", "definition": {"federation-upstream-set": "all", "ha-mode": "all"}},
			{"name": "aged", "pattern": "", "definition": {"max-age": "1D"}}],
		"exchanges": [{"name": "x", "type": "x-random"}],
		"queues": [{"name": "log", "arguments": {"x-queue-type": "stream"}}, {"name": "q", "colour": 1}],
		"bindings": [{"source": "x", "destination": "q"}, {"source": "amq.topic", "destination": "log"}],
		"widgets": []}`)
	want := []string{"upgraded", `"federation-upstream-set"`, `"max-age"`, "no other key", `"x-random"`, "a stream", `"colour"`, "its source", `destination "log"`, `"widgets"`}
	if len(report.Unsupported) != len(want) {
		t.Fatalf("listed %q", report.Unsupported)
	}
	for i, sentence := range report.Unsupported {
		if !strings.Contains(sentence, want[i]) || strings.Contains(sentence, "s3cret") {
			t.Errorf("got %q, want %s", sentence, want[i])
		}
	}
	if !amqp.Equal(table.Queue("/", "q").Policy.Definition, amqp.Table{"ha-mode": "all"}) || report.Changed != 2 {
		t.Errorf("%d changes gave %+v", report.Changed, table.Queue("/", "q"))
	}
}

func TestAMistakeIsNamedAndChangesNothing(t *testing.T) {
	for fields, want := range map[string]string{
		`"queues": [{"name": "a"}, {"name": "b", "durable": "perhaps"}]`:                  `queues[1] "b" on line 2: durable is "perhaps", expected true or false`,
		`"queues": [{"name": "q\n"}]`:                                                     "name has a line break",
		`"exchanges": [{"name": "x\r"}]`:                                                  "name has a line break",
		`"rabbitmq_definition_format": "single_virtual_host"`:                             "an export of one vhost",
		`"queues": [{"durable": true}]`:                                                   "queues[0] on line 2: name is missing",
		`"queues": [{"name": "q", "vhost": "w"}]`:                                         "vhost 'w' not found",
		`"queues": [{"name": "q", "arguments": {"x-expires": "1.000"}}]`:                  "invalid arg 'x-expires'",
		`"queues": [{"name": "q", "arguments": {"` + strings.Repeat("k", 256) + `": 1}}]`: "arguments has a key of 256 bytes",
		`"queues": [{"name": "q"}, {"name": "q", "durable": false}]`:                      "inequivalent arg 'durable'",
		`"queues": ["q"]`:                    `queues[0] is "q", expected an object`,
		`"queues": [], "queues": []`:         `line 2 gives the field "queues" a second time`,
		`"queues": [{"name": "q"},]`:         "remove the comma",
		`// none`:                            "line 2 is not valid JSON",
		"\"queues\": [{\"name\": \"\xe9\"}]": "line 2 is not UTF-8",
		`"a": ` + strings.Repeat("[", 40) + strings.Repeat("]", 40):                          "nested more than 32 deep",
		`"exchanges": [{"name": "x", "type": "topical"}]`:                                    "unknown exchange type 'topical'",
		`"bindings": [{"source": "amq.topic", "destination": "q"}]`:                          `bindings[0] "amq.topic" on line 2: no queue 'q'`,
		`"users": [{"name": "u", "password_hash": "s3cret!"}]`:                               "password_hash is not base64",
		`"users": [{"name": "u", "password": "s3cret"}, {"name": "u", "password": "other"}]`: `it differs from users[0] "u"`,
		`"users": [{"name": "u", "limits": {"max-channels": 1.5}}]`:                          "limits.max-channels is 1.5, expected a whole number",
		`"permissions": [{"user": "guest", "read": "*"}]`:                                    `permissions[0] "guest" on line 2: read "*" is not a valid`,
		`"policies": [{"name": "p", "pattern": "", "definition": {"ttl": 1}}]`:               `"ttl" is not a recognised policy setting`,
		`"parameters": [{"component": "vhost-limits", "value": {"max-cats": 1}}]`:            `parameters[0] on line 2: unknown limit "max-cats"`,
	} {
		table := routing.NewTable()
		_, err := load(table, `{"vhosts": [{"name": "v"}],`+"\n"+fields+"}", "")
		if _, ok := errors.AsType[*Error](err); !ok || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "s3cret") || table.Version() != 0 {
			t.Errorf("%.70s: got %v at version %d, want %s", fields, err, table.Version(), want)
		}
	}
}

func TestAQueueLimitDoesNotStopItsOwnExport(t *testing.T) {
	const document = `{"vhosts": [{"name": "/", "limits": {"max-queues": %d}}], "queues": [{"name": "a"}, {"name": "%s"}]}`
	table, _ := loaded(t, fmt.Sprintf(document, 1, "b"))
	if _, err := load(table, fmt.Sprintf(document, 3, "c"), ""); err != nil || len(table.QueuesIn("/")) != 3 {
		t.Errorf("raising the limit: %v", err)
	}
}

func TestALargeDocumentIsSplitIntoBatches(t *testing.T) {
	const exchanges = 300
	entries := make([]string, exchanges)
	for i := range entries {
		entries[i] = fmt.Sprintf(`{"name": "x%d", "arguments": {"note": "%s"}}`, i, strings.Repeat("n", 2*topology.MaxBatchBytes/exchanges))
	}
	table := routing.NewTable()
	if report, err := load(table, `{"exchanges": [`+strings.Join(entries, ",")+"]}", ""); err != nil || report.Changed != exchanges || table.Version() != 3 {
		t.Errorf("got %+v, %v at version %d", report, err, table.Version())
	}
}
