package wal

import (
	"errors"
	"fmt"
	"io"
	"io/fs"

	"github.com/trefoil-mq/trefoil/internal/ids"
	"github.com/trefoil-mq/trefoil/internal/vfs"
)

// The manifest is kept twice and overwritten in place, one copy after the other. Nothing relies on a change
// until both have it, so either copy alone is enough after a torn write or a flipped bit.
var manifestNames = [2]string{"manifest-a", "manifest-b"}

// manifestStepBytes is how far ahead a manifest's space is reserved, so that a full disk can be tidied.
const manifestStepBytes = 16 << 10

// manifest says which segments make up the log, so that a missing or shortened one is noticed.
type manifest struct {
	generation uint64
	salt       salt
	segments   []segmentInfo // ascending
	damage     []Damage
}

// encode gives the envelope of these varints:
//
//	generation, salt
//	count, then for each segment: number, size, end, summary, flags
//	count, then for each damage:  group, length, detail
func (m *manifest) encode() []byte {
	var e encoder
	e.numbers(m.generation, uint64(m.salt), uint64(len(m.segments)))
	for _, s := range m.segments {
		e.numbers(uint64(s.number), uint64(s.size), uint64(s.end), uint64(s.summary), uint64(s.flags))
	}
	e.numbers(uint64(len(m.damage)))
	for _, d := range m.damage {
		e.numbers(uint64(d.Group))
		e.text(d.Detail)
	}
	return envelop(manifestMagic, formatVersion, e)
}

func decodeManifest(b []byte) (*manifest, error) {
	d, err := openEnvelope(manifestMagic, b)
	if err != nil {
		return nil, err
	}
	m := &manifest{generation: d.number(), salt: salt(d.number())}
	for range d.count() {
		m.segments = append(m.segments, segmentInfo{
			number: uint32(d.number()), size: int64(d.number()), end: int64(d.number()),
			summary: int64(d.number()), flags: segmentFlags(d.number()),
		})
	}
	for range d.count() {
		m.damage = append(m.damage, Damage{Group: ids.Queue(d.number()), Detail: d.text()})
	}
	return m, d.err
}

// readManifest returns the newer of the intact copies, or nil if there is none.
func (d *directory) readManifest() (*manifest, error) {
	var newest *manifest
	var missing string
	for _, name := range manifestNames {
		f, err := d.fs.Open(d.join(name), vfs.Reread)
		if errors.Is(err, fs.ErrNotExist) {
			missing = name
			continue
		} else if err != nil {
			return nil, err
		}
		b, err := readAll(f)
		f.Close()
		var m *manifest
		if err == nil {
			m, err = decodeManifest(b)
		}
		switch {
		case errors.Is(err, ErrNewerFormat):
			return nil, fmt.Errorf("%s: %w", name, err)
		case err != nil:
			d.logger.Warn("a copy of the queue log's manifest is damaged and will be rewritten", "file", d.join(name), "cause", err)
		case newest == nil || m.generation > newest.generation:
			newest, d.firstCopy = m, 0
			if name == manifestNames[0] {
				d.firstCopy = 1
			}
		}
	}
	if newest != nil && missing != "" {
		d.logger.Warn("a copy of the queue log's manifest is missing and will be rewritten", "file", d.join(missing))
	}
	return newest, nil
}

func (d *directory) writeManifest(segments []segmentInfo, damage []Damage) error {
	d.generation++
	b := (&manifest{generation: d.generation, salt: d.salt, segments: segments, damage: damage}).encode()
	for i := range manifestNames {
		if err := d.writeCopy((d.firstCopy+i)%len(manifestNames), b); err != nil {
			return fmt.Errorf("write the manifest: %w", err)
		}
	}
	return nil
}

func (d *directory) writeCopy(which int, b []byte) error {
	if f := d.manifests[which]; f != nil {
		return overwriteManifest(f, b)
	}
	path := d.join(manifestNames[which])
	f, err := d.fs.Open(path, vfs.Existing)
	if errors.Is(err, fs.ErrNotExist) {
		return d.createCopy(path, b)
	} else if err != nil {
		return err
	}
	d.manifests[which] = f
	return overwriteManifest(f, b)
}

// createCopy goes through another name, because a half-made first manifest would look like damage.
func (d *directory) createCopy(path string, b []byte) error {
	f, err := d.fs.Open(path+".new", vfs.Create)
	if err != nil {
		return err
	}
	defer f.Close()
	if err := overwriteManifest(f, b); err != nil {
		return err
	}
	if err := d.fs.Rename(path+".new", path); err != nil {
		return err
	}
	return d.sync()
}

func overwriteManifest(f vfs.File, b []byte) error {
	size, err := f.Size()
	if err != nil {
		return err
	}
	if size < int64(len(b)) {
		if err := f.Allocate(int64(len(b)) + manifestStepBytes); err != nil {
			return err
		}
	}
	if _, err := f.WriteAt(b, 0); err != nil {
		return err
	}
	return final(f.Sync())
}

// readAll returns as much of the file as can be read.
func readAll(f vfs.File) ([]byte, error) {
	size, err := f.Size()
	if err != nil {
		return nil, err
	}
	b := make([]byte, size)
	n, err := f.ReadAt(b, 0)
	if errors.Is(err, io.EOF) {
		err = nil
	}
	return b[:n], err
}
