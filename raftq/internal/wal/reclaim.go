package wal

import "slices"

// reclaim settles and frees the segments that durable state no longer needs. It writes the manifest if it
// frees one, or if told to.
func (l *Log) reclaim(writeAnyway bool) error {
	l.dir.mu.Lock()
	defer l.dir.mu.Unlock()
	if l.dir.closed {
		return ErrClosed
	}
	all := l.allSegments()
	kept := make([]segmentInfo, 0, len(all))
	var freed []*segment

	l.mu.Lock()
	if l.failure != nil {
		defer l.mu.Unlock()
		return l.failure
	}
	damage := slices.Clone(l.damage)
	for i, s := range all {
		l.settle(s)
		// The newest segment stays, since the next one's number comes from it.
		if l.isFree(s) && i+1 < len(all) && all[i+1].listed {
			delete(l.segments, s.number)
			freed = append(freed, s)
		} else if s.listed {
			kept = append(kept, s.segmentInfo)
		}
	}
	l.mu.Unlock()

	if len(freed) == 0 && !writeAnyway {
		return nil
	}
	if err := l.dir.writeManifest(kept, damage); err != nil {
		l.mu.Lock()
		defer l.mu.Unlock()
		for _, s := range freed {
			l.segments[s.number] = s
		}
		return err
	}
	for _, s := range freed {
		if err := l.dir.retire(s); err != nil {
			return err
		}
	}
	return nil
}

// settle excuses a segment from replay once durable checkpoints supersede all its journal records.
func (l *Log) settle(s *segment) {
	if s.is(flagSealed) && s.journals == 0 && uint64(s.releasedAt) <= l.synced.Load() {
		s.flags |= flagSettled
	}
}

func (l *Log) isFree(s *segment) bool {
	return s.is(flagSettled) && s.holders == 0 && uint64(s.releasedAt) <= l.synced.Load() &&
		s.readers.Load() == 0 && !l.isEvidence(s)
}

// isEvidence reports whether a segment must stay as it is, because its damage has not been dealt with.
func (l *Log) isEvidence(s *segment) bool { return s.is(flagDamaged) && len(l.damage) > 0 }
