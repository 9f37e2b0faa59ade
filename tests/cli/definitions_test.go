package cli

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/trefoil-mq/trefoil/tests/internal/testbed"
)

func TestAFolderOfDefinitionsIsReadInOrderAndRevivesNoGuest(t *testing.T) {
	t.Parallel()
	folder := t.TempDir()
	for name, content := range map[string]string{
		"10-users.json": `{"vhosts": [{"name": "shop"}], "users": [{"name": "guest", "password": "guest", "tags": "administrator"}],
			"permissions": [{"user": "guest", "vhost": "/", "read": ".*"}]}`,
		"20-queues.JSON":  `{"queues": [{"name": "orders", "vhost": "shop"}]}`,
		"._10-users.json": "\x00", "README": "not definitions",
	} {
		must(t, os.WriteFile(filepath.Join(folder, name), []byte(content), 0o600))
	}
	cluster, err := testbed.New(testbed.Config{Nodes: 1, Flags: []string{"--definitions", folder}})
	must(t, err)
	t.Cleanup(cluster.Close)
	node := cluster.Node(0)
	cmd := node.Command()
	cmd.Env = append(cmd.Env, "TREFOIL_DEFAULT_USER=admin", "TREFOIL_DEFAULT_PASS=long enough")
	must(t, node.StartCommand(cmd))
	must(t, node.AwaitReady())

	guest := operator{T: t, cluster: cluster, env: []string{"TREFOIL_NODE=" + node.Address(testbed.HTTP)}}
	admin := guest.with("TREFOIL_USER=admin", "TREFOIL_PASSWORD=long enough")
	admin.shows("shop|orders", "queues")
	if said := admin.run("definitions", "import", folder); !strings.Contains(said, `Left out: users[0] "guest"`) {
		t.Errorf("the import said %q", said)
	}
	guest.fails("refused", "queues")
}

func TestAnExportForRabbitMQLeavesOursOut(t *testing.T) {
	o := start(t, 1)
	o.typing(`{
		"policies": [{"name": "mixed", "pattern": "a", "definition": {"delayed-retry-min": 5, "max-length": 9007199254740993}},
			{"name": "ours", "pattern": "b", "definition": {"message-deduplication": true}}],
		"queues": [{"name": "q", "arguments": {"x-delivery-limit": 3}}],
		"exchanges": [{"name": "later", "type": "x-delayed-message", "arguments": {"x-delayed-type": "direct"}}],
		"bindings": [{"source": "later", "destination": "q"}]}`).run("definitions", "import", "-")
	export, said, err := o.try("definitions", "export", "--for", "rabbitmq")
	must(t, err)
	for _, ours := range []string{"delayed-retry-min", `"ours"`, "x-delivery-limit", `"later"`} {
		if strings.Contains(export, ours) || !strings.Contains(said, ours) {
			t.Errorf("%s should be left out of\n%s\nand listed in\n%s", ours, export, said)
		}
	}
	if !strings.Contains(export, `"max-length": 9007199254740993`) {
		t.Errorf("the export has lost a key:\n%s", export)
	}
}
