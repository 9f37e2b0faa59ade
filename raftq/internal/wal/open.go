package wal

import (
	"cmp"
	"crypto/rand"
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"slices"

	"github.com/trefoil-mq/trefoil/internal/ids"
	"github.com/trefoil-mq/trefoil/internal/vfs"
)

// Open opens or creates the log in opts.Dir. It cuts off a torn tail. It succeeds on a damaged log too, with
// whatever is intact: see Damage.
func Open(opts Options) (*Log, error) {
	opts.FS = cmp.Or(opts.FS, vfs.OS)
	opts.Logger = cmp.Or(opts.Logger, slog.New(slog.DiscardHandler))
	opts.CacheBytes = max(cmp.Or(opts.CacheBytes, defaultCacheBytes), 0)
	opts.SegmentBytes = alignUp(min(max(cmp.Or(opts.SegmentBytes, defaultSegmentBytes), minSegmentBytes), maxRecordBytes))
	l := &Log{
		opts:     opts,
		dir:      &directory{fs: opts.FS, path: opts.Dir, logger: opts.Logger, segmentBytes: opts.SegmentBytes, onFull: opts.OnFull},
		work:     make(chan struct{}, 1),
		untidy:   make(chan struct{}, 1),
		closing:  make(chan struct{}),
		stopping: make(chan struct{}),
		groups:   map[ids.Queue]*Group{},
		segments: map[uint32]*segment{},
	}
	r := &recovery{log: l, flusher: &flusher{log: l}, lengths: map[uint32]int64{}, journals: map[ids.Queue]*journal{}}
	if err := r.run(); err != nil {
		r.flusher.closeFile()
		l.closeFiles()
		return nil, fmt.Errorf("open the queue log in %s: %w", opts.Dir, err)
	}
	l.opened = l.Synced()
	l.dir.newest = position(l.synced.Load()).segment()
	l.dir.recount()
	l.running.Go(r.flusher.run)
	l.running.Go((&compactor{log: l}).run)
	return l, nil
}

// recovery is the work of Open.
type recovery struct {
	log       *Log
	flusher   *flusher
	lengths   map[uint32]int64 // of the segments' files, as found; 0 for one that was wiped
	journals  map[ids.Queue]*journal
	inherited []Damage   // what an earlier Open found
	holes     []position // where records of unknown groups are lost
}

func (r *recovery) run() error {
	l := r.log
	if err := l.opts.FS.MakeDir(l.opts.Dir); err != nil {
		return err
	}
	names, err := l.opts.FS.List(l.opts.Dir)
	if err != nil {
		return err
	}
	if err := r.openSegments(names); err != nil {
		return err
	}
	segments := l.allSegments()
	for _, s := range slices.Backward(segments) {
		if !s.is(flagSettled) {
			r.gather(r.readJournal(s))
		}
	}
	slices.Sort(r.holes)
	hurt := r.replayGroups()

	// Nothing was written up to here, so a refusal leaves the directory as it was.
	if len(segments) > 0 {
		if err := r.resume(segments[len(segments)-1]); err != nil {
			return err
		}
	}
	if err := r.repair(hurt); err != nil {
		return err
	}
	// A process that was killed may have left a rename unsynced.
	if err := l.dir.sync(); err != nil {
		return err
	}
	if err := r.adoptLeftovers(names); err != nil {
		return err
	}
	if err := l.reclaim(true); err != nil {
		return err
	}
	// The mark overwrites the head of a torn batch, and proves the last whole one.
	_, err = l.write(&record{typ: recordMark}, nil, nil)
	return err
}

// openSegments loads the manifest and opens the files it lists.
func (r *recovery) openSegments(names []string) error {
	l := r.log
	m, err := l.dir.readManifest()
	if err != nil {
		return err
	}
	guessed := m == nil
	if guessed {
		m = r.guessManifest(names)
	}
	l.dir.generation, l.dir.salt = m.generation, m.salt
	r.inherited, l.damage = slices.Clone(m.damage), append(m.damage, l.damage...)
	for _, info := range m.segments {
		s := &segment{segmentInfo: info, listed: true}
		l.segments[s.number] = s
		name := segmentName(s.number)
		mode := vfs.Reread
		if s.is(flagSealed) {
			mode = vfs.Existing // It was synced before the manifest said so.
		}
		f, err := l.opts.FS.Open(l.dir.join(name), mode)
		if errors.Is(err, fs.ErrNotExist) {
			s.flags |= flagDamaged
			continue
		} else if err != nil {
			return err
		}
		s.file = f
		if r.lengths[s.number], err = f.Size(); err != nil {
			return err
		}
		found, err := readSegmentHeader(f, s.number)
		switch {
		case errors.Is(err, ErrNewerFormat):
			return fmt.Errorf("%s: %w", name, err)
		case err == nil && guessed:
			l.dir.salt = found
		case err != nil || found != l.dir.salt:
			l.opts.Logger.Warn("a segment of the queue log has a bad header", "file", l.dir.join(name))
			s.flags |= flagDamaged
			if !guessed && l.dir.salt.isWiped(s) {
				r.lengths[s.number] = 0
			}
		}
		if guessed {
			s.size = r.lengths[s.number]
		}
	}
	return nil
}

// guessManifest stands in for a manifest that is not there: the log is either new or damaged.
func (r *recovery) guessManifest(names []string) *manifest {
	var random [8]byte
	rand.Read(random[:])
	m := &manifest{salt: salt(binary.LittleEndian.Uint64(random[:]))}
	r.log.fresh = true
	for _, name := range names {
		number, isSegment := numberOf(name, segmentSuffix)
		_, isSpare := numberOf(name, spareSuffix)
		if isSegment {
			m.segments = append(m.segments, segmentInfo{number: number, flags: flagDamaged})
		}
		if isSegment || isSpare || slices.Contains(manifestNames[:], name) {
			r.log.fresh = false
		}
	}
	if !r.log.fresh {
		r.holes = append(r.holes, 0)
		r.log.report(Damage{Detail: "both copies of the manifest are missing or unreadable, so segments may be missing too"})
	}
	return m
}

// readJournal returns a segment's journal records: from its summary if it can, else from the batches.
func (r *recovery) readJournal(s *segment) []record {
	l := r.log
	if records, ok := l.dir.salt.readSummary(s); ok {
		return records
	}
	if s.file == nil {
		r.lose(s, positionOf(s.number, 0), "the file is missing")
		s.flags |= flagSealed
		return nil
	}
	data, readErr := readAll(s.file)
	synced := cmp.Or(s.summary, s.end)
	if s.is(flagSealed) {
		data = data[:min(int64(len(data)), synced)]
	}
	found := l.dir.salt.scanSegment(data, s.number, synced)
	for _, hole := range found.holes {
		r.lose(s, hole, "records that were synced are unreadable")
	}
	if s.is(flagSealed) {
		return found.records
	}
	switch end := positionOf(s.number, found.end); {
	case readErr != nil:
		r.lose(s, end, readErr.Error())
	case int64(len(data)) < s.size:
		r.lose(s, end, fmt.Sprintf("the file has %d of its %d bytes", len(data), s.size))
	case s.is(flagDamaged) && found.end == blockBytes:
		r.lose(s, end, "the file has neither a header nor records")
	case found.torn:
		l.opts.Logger.Info("cut an unfinished write off the queue log", "dir", l.opts.Dir, "where", end.String())
	}
	s.end = found.end
	if s.is(flagDamaged) {
		s.flags |= flagSealed
		return found.records
	}
	for i := range found.records {
		r.flusher.summary = appendSummaryRow(r.flusher.summary, &found.records[i])
	}
	return found.records
}

// lose notes that records of unknown groups are gone.
func (r *recovery) lose(s *segment, at position, cause string) {
	s.flags |= flagDamaged
	r.holes = append(r.holes, at)
	r.log.report(Damage{Detail: fmt.Sprintf("%s: %s", at, cause)})
}

// resume prepares to write after the newest segment's last batch, or in a new segment if that one is damaged.
func (r *recovery) resume(newest *segment) error {
	l := r.log
	l.queue.end = positionOf(newest.number, newest.end)
	l.synced.Store(uint64(l.queue.end))
	// After a kill, what we have just read may be in the page cache only.
	if newest.file != nil {
		if err := newest.file.Sync(); err != nil {
			return err
		}
	}
	if newest.is(flagDamaged | flagSealed) {
		newest.flags |= flagSealed
		return nil
	}
	l.queue.head, l.queue.rows = newest, len(r.flusher.summary)/headerBytes
	return r.flusher.resume(newest, false)
}

// adoptLeftovers takes over the spare files, and the segments that a crash caught entering or leaving the log.
func (r *recovery) adoptLeftovers(names []string) error {
	d := r.log.dir
	for _, name := range names {
		if number, ok := numberOf(name, spareSuffix); ok {
			d.lastSpare = max(d.lastSpare, number)
		}
	}
	for _, name := range names {
		_, isSpare := numberOf(name, spareSuffix)
		number, isSegment := numberOf(name, segmentSuffix)
		if s := r.log.segments[number]; isSpare || isSegment && (s == nil || !s.listed) {
			if err := d.adopt(name); err != nil {
				return err
			}
		}
	}
	return nil
}
