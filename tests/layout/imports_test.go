// Package layout holds the module's packages to the architecture: imports point one way, from the
// front towards storage.
package layout

import (
	"cmp"
	"go/parser"
	"go/token"
	"io/fs"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"
	"testing"
)

const module = "github.com/trefoil-mq/trefoil/"

// layers lists every top-level folder, from the top down. A folder may import only itself and later rows.
var layers = [][]string{
	{"tests"},
	{"cmd", ".", "trefoiltest"},
	{"node"},
	{"amqpfront", "streamfront", "mqttfront", "stompfront", "httpfront", "links"},
	{"broker"},
	{"raftq", "cluster"},
	{"routing", "rpc"},
	{"internal"},
}

// owners says which folders may import a library.
var owners = map[string][]string{
	"github.com/hashicorp/memberlist":  {"cluster"},
	"github.com/hashicorp/raft":        {"cluster", "raftq"},
	"github.com/hashicorp/raft-boltdb": {"cluster"},
	"google.golang.org/grpc":           {"rpc", "internal/pb"},
	"github.com/rabbitmq/amqp091-go":   {"tests", "cmd"},
}

func TestImportsPointDown(t *testing.T) {
	imports := readImports(t)
	for pkg, imported := range imports {
		row, folder := layerOf(pkg)
		if row < 0 {
			t.Errorf("%s is in no layer: add its folder here and to docs/architecture.md", pkg)
		}
		for _, dependency := range imported {
			if otherRow, other := layerOf(dependency); imports[dependency] != nil && otherRow <= row && other != folder {
				t.Errorf("%s imports %s, which is not below it", pkg, dependency)
			}
		}
	}
}

// A front that could reach a queue's sender would pass by rights, leases and alarms.
func TestFrontsReachQueuesOnlyThroughTheBroker(t *testing.T) {
	for pkg, imported := range readImports(t) {
		if _, folder := layerOf(pkg); (strings.HasSuffix(folder, "front") || folder == "links") && slices.ContainsFunc(imported, func(name string) bool { return within(name, "raftq") }) {
			t.Errorf("%s imports raftq", pkg)
		}
	}
}

func TestLibrariesStayWithTheirOwners(t *testing.T) {
	for pkg, imported := range readImports(t) {
		for library, folders := range owners {
			uses := slices.ContainsFunc(imported, func(name string) bool { return within(name, library) })
			if uses && !slices.ContainsFunc(folders, func(folder string) bool { return within(pkg, folder) }) {
				t.Errorf("%s imports %s, which belongs to %v", pkg, library, folders)
			}
		}
	}
}

func within(pkg, folder string) bool { return pkg == folder || strings.HasPrefix(pkg, folder+"/") }

func layerOf(pkg string) (row int, folder string) {
	for row, folders := range layers {
		for _, folder := range folders {
			if within(pkg, folder) {
				return row, folder
			}
		}
	}
	return -1, ""
}

// readImports maps each folder to the imports of its files, under any build tag and without their tests.
func readImports(t *testing.T) map[string][]string {
	t.Helper()
	root, imports := os.DirFS("../.."), map[string][]string{}
	err := fs.WalkDir(root, ".", func(name string, _ fs.DirEntry, err error) error {
		if err != nil || !strings.HasSuffix(name, ".go") || strings.HasSuffix(name, "_test.go") || strings.HasPrefix(name, ".") {
			return err
		}
		file, err := parser.ParseFile(token.NewFileSet(), "../../"+name, nil, parser.ImportsOnly)
		if err != nil {
			return err
		}
		imports[path.Dir(name)] = append(imports[path.Dir(name)], "") // It is known even without imports.
		for _, spec := range file.Imports {
			imported, _ := strconv.Unquote(spec.Path.Value)
			imports[path.Dir(name)] = append(imports[path.Dir(name)], cmp.Or(strings.TrimSuffix(strings.TrimPrefix(imported+"/", module), "/"), "."))
		}
		return nil
	})
	if err != nil {
		t.Fatal(err)
	}
	if !slices.Contains(imports["httpfront"], "broker") {
		t.Fatal("the module's imports were not found")
	}
	return imports
}
