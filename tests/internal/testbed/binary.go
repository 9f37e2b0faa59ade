package testbed

import (
	"archive/zip"
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
)

// binaryVariable names a ready-made binary to test, such as one built with -race.
// Without -tags chaos it ignores Node.ShiftClock.
const binaryVariable = "TREFOIL_TEST_BINARY"

// Binary returns the path of the binary under test, and builds it on the first call.
func Binary() (string, error) { return binary() }

var binary = sync.OnceValues(func() (string, error) {
	if path := os.Getenv(binaryVariable); path != "" {
		if _, err := os.Stat(path); err != nil {
			return "", fmt.Errorf("%s: %w", binaryVariable, err)
		}
		return filepath.Abs(path)
	}
	return build()
})

func build() (string, error) {
	root, err := moduleRoot()
	if err != nil {
		return "", err
	}
	dir, err := scratchDir()
	if err != nil {
		return "", err
	}
	path, err := compile(root, dir)
	if err != nil {
		return "", err
	}
	return path, touchSources(root)
}

// ErrNoHistory means that the sources came without the commit of a release, or without git.
var ErrNoHistory = errors.New("the release cannot be taken from git")

// BuildRelease builds an earlier commit, and returns the path of its binary.
func BuildRelease(commit string) (string, error) {
	root, err := moduleRoot()
	if err != nil {
		return "", err
	}
	archive, err := exec.Command("git", "-C", root, "archive", "--format=zip", commit).Output()
	if err != nil {
		return "", fmt.Errorf("%w: %w", ErrNoHistory, err)
	}
	sources, err := zip.NewReader(bytes.NewReader(archive), int64(len(archive)))
	if err != nil {
		return "", err
	}
	dir, err := scratchDir()
	if err == nil {
		err = os.CopyFS(dir, sources)
	}
	if err != nil {
		return "", err
	}
	return compile(dir, dir)
}

func moduleRoot() (string, error) {
	out, err := exec.Command("go", "env", "GOMOD").Output()
	if err != nil {
		return "", fmt.Errorf("find the module: %w", err)
	}
	return filepath.Dir(strings.TrimSpace(string(out))), nil
}

// scratchDir returns a folder that lasts as long as this process.
func scratchDir() (string, error) {
	dir, err := os.MkdirTemp("", "trefoil-binary-")
	if err == nil {
		_, err = afterExit(`rm -rf "$1"`, dir)
	}
	return dir, err
}

func compile(sources, into string) (string, error) {
	path := filepath.Join(into, "trefoil")
	cmd := exec.Command("go", "build", "-tags", "chaos", "-o", path, "./cmd/node")
	cmd.Dir = sources
	if out, err := cmd.CombinedOutput(); err != nil {
		return "", fmt.Errorf("build ./cmd/node: %w\n%s", err, out)
	}
	return path, nil
}

// touchSources lets the go command see that a test depends on the product's sources, which it
// does not import. A cached pass would otherwise outlive a change to the broker. The go command
// watches only while tests run, so a package that builds from TestMain needs -count=1.
func touchSources(root string) error {
	return filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() && path != root && strings.HasPrefix(entry.Name(), ".") {
			return filepath.SkipDir
		}
		if strings.HasSuffix(path, ".go") {
			_, _ = os.Stat(path) // The look is the point, not its result.
		}
		return nil
	})
}
