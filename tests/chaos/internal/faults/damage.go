package faults

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"

	"github.com/trefoil-mq/trefoil/tests/internal/testbed"
)

// A Harm is a way to damage a file.
type Harm string

// The harms. Flip and Truncate strike the part of the file that has been written.
const (
	Flip     Harm = "flip"
	Truncate Harm = "truncate"
	Empty    Harm = "empty"
	Delete   Harm = "delete"
)

// Harms lists them all.
var Harms = []Harm{Flip, Truncate, Empty, Delete}

// Apply damages a file.
func (h Harm) Apply(path string, random *rand.Rand) error {
	content, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	offset := random.IntN(max(1, len(bytes.TrimRight(content, "\x00"))))
	switch h {
	case Flip:
		return flip(path, content, offset)
	case Truncate:
		return os.Truncate(path, int64(offset))
	case Empty:
		return os.Truncate(path, 0)
	default:
		return os.Remove(path)
	}
}

// flip changes one bit in place, so it works under a running node too.
func flip(path string, content []byte, offset int) error {
	if offset >= len(content) {
		return nil // A kill can leave a new file empty.
	}
	file, err := os.OpenFile(path, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	defer file.Close()
	_, err = file.WriteAt([]byte{content[offset] ^ 0x04}, int64(offset))
	return err
}

// FlipBody flips a bit in the middle of every copy that a node's log has of a body.
func FlipBody(node *testbed.Node, body []byte) error {
	segments, err := Segments(node)
	if err != nil {
		return err
	}
	found := false
	for _, path := range segments {
		content, err := os.ReadFile(path)
		if err != nil {
			return err
		}
		for at := 0; bytes.Contains(content[at:], body); found = true {
			at += bytes.Index(content[at:], body) + len(body)/2
			if err := flip(path, content, at); err != nil {
				return err
			}
		}
	}
	if !found {
		return fmt.Errorf("the log of %s does not hold the body", node.Name())
	}
	return nil
}

// Segments lists the segments of a node's log, oldest first.
func Segments(node *testbed.Node) ([]string, error) { return files(node, "log/*.segment") }

func files(node *testbed.Node, patterns ...string) (paths []string, err error) {
	for _, pattern := range patterns {
		matches, err := filepath.Glob(filepath.Join(node.DataDir(), pattern))
		if err != nil {
			return nil, err
		}
		paths = append(paths, matches...)
	}
	if len(paths) == 0 {
		return nil, fmt.Errorf("%s has no file like %v", node.Name(), patterns)
	}
	return paths, nil
}

// damageLog names the segments twice, to draw them more often than the manifests.
func (k *strike) damageLog() error {
	return k.damage("log/*.segment", "log/*.segment", "log/manifest-*")
}

func (k *strike) damageCatalog() error { return k.damage("catalog/*", "identity") }

func (k *strike) damage(patterns ...string) error {
	k.kill(k.victim)
	paths, err := files(k.victim, patterns...)
	if err != nil {
		return err
	}
	harm, path := Harms[k.random.IntN(len(Harms))], paths[k.random.IntN(len(paths))]
	k.note("%s %s", harm, path)
	if err := harm.Apply(path, k.random); err != nil {
		return err
	}
	return k.victim.Start()
}
