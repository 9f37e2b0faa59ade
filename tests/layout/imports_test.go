// Package layout holds the module's packages to the architecture: imports point one way, from the
// front towards storage.
package layout

import (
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

// layers lists folders from the front to the back. A folder may depend only on itself and on later
// rows, directly or through folders that are not listed.
var layers = [][]string{
	{"tests"},
	{"cmd"},
	{"internal/node"},
	{"amqpfront", "internal/httpapi", "internal/metrics"},
	{"internal/broker"},
	{"raftq", "cluster", "internal/alarm", "internal/clock"},
	{"routing", "rpc"},
	{"internal/topology"},
	{"internal/queue", "internal/amqp", "internal/peer", "internal/vfs"},
	{"internal/ids", "internal/format", "internal/pb"},
}

// owners says which folders may import a library.
var owners = map[string][]string{
	"github.com/hashicorp/memberlist":  {"cluster"},
	"github.com/hashicorp/raft":        {"cluster", "raftq"},
	"github.com/hashicorp/raft-boltdb": {"cluster"},
	"google.golang.org/grpc":           {"rpc", "internal/pb"},
	"github.com/rabbitmq/amqp091-go":   {"tests", "cmd"},
}

func TestImportsPointOneWay(t *testing.T) {
	imports := readImports(t)
	for pkg := range imports {
		row, folder := layerOf(pkg)
		if row < 0 {
			continue
		}
		for dependency, chain := range dependencies(imports, pkg) {
			if otherRow, other := layerOf(dependency); otherRow >= 0 && otherRow <= row && other != folder {
				t.Errorf("%s must not depend on %s: %s", folder, other, chain)
			}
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

// dependencies maps everything that a package needs to one chain of imports that leads there.
func dependencies(imports map[string][]string, pkg string) map[string]string {
	chains := map[string]string{pkg: pkg}
	for queue := []string{pkg}; len(queue) > 0; queue = queue[1:] {
		for _, next := range imports[queue[0]] {
			if chains[next] == "" {
				chains[next] = chains[queue[0]] + " > " + next
				queue = append(queue, next)
			}
		}
	}
	return chains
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
		for _, spec := range file.Imports {
			imported, _ := strconv.Unquote(spec.Path.Value)
			imports[path.Dir(name)] = append(imports[path.Dir(name)], strings.TrimPrefix(imported, module))
		}
		return nil
	})
	if err != nil {
		t.Fatal(err)
	}
	if !slices.Contains(imports["amqpfront"], "broker") {
		t.Fatal("the module's imports were not found")
	}
	return imports
}
