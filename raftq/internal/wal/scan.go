package wal

import "hash/crc32"

// scan is what reading a segment from end to end has found.
type scan struct {
	records []record   // its journal
	holes   []position // where synced records are lost
	end     int64      // where the next batch would start
	torn    bool       // an unfinished batch was left out
}

// scanSegment walks the batches in a segment's bytes. Those that start below synced, or have a successor,
// were synced, so a fault in them is damage. Only the last can be torn, and then it is left out whole.
// Payloads of synced batches are not checked here: it depends on the group whether they still matter.
func (s salt) scanSegment(data []byte, number uint32, synced int64) scan {
	found := scan{end: blockBytes}
	lead, ok := s.nextBatch(data, number, blockBytes)
	for ok {
		start := lead.at.offset()
		if start > found.end {
			found.holes = append(found.holes, positionOf(number, found.end))
		}
		end := alignUp(start + int64(lead.index))
		next, hasNext := s.nextBatch(data, number, end)
		proven := hasNext || start < synced
		records, stop, intact := s.parseBatch(data, &lead, !proven)
		// A summary at the end is from a change of segment that did not finish, and can be overwritten.
		if !proven && (!intact || records[0].typ == recordSummary) {
			found.end, found.torn = start, !intact
			return found
		}
		for _, r := range records {
			if r.typ.journal() {
				found.records = append(found.records, r)
			}
		}
		if !intact && (len(records) == 0 || records[0].typ != recordSummary) {
			found.holes = append(found.holes, stop)
		}
		found.end, lead, ok = end, next, hasNext
	}
	if found.end < synced {
		found.holes = append(found.holes, positionOf(number, found.end))
	}
	return found
}

// nextBatch finds the first batch header at or after a block boundary.
func (s salt) nextBatch(data []byte, number uint32, offset int64) (record, bool) {
	for ; offset < int64(len(data)); offset += blockBytes {
		if r, ok := s.parseHeader(data[offset:], positionOf(number, offset)); ok && r.typ == recordBatch {
			return r, true
		}
	}
	return record{}, false
}

// parseBatch returns a batch's records up to the first fault, and where that is.
func (s salt) parseBatch(data []byte, lead *record, checkPayloads bool) (records []record, stop position, intact bool) {
	var digest uint32
	at, end := lead.at+headerBytes, lead.at+position(lead.index)
	for at < end {
		rest := data[at.offset():]
		r, ok := s.parseHeader(rest, at)
		if !ok || r.end() > end || r.end().offset() > int64(len(data)) {
			return records, at, false
		}
		if checkPayloads && checksum(rest[headerBytes:][:r.length]) != r.sum {
			return records, at, false
		}
		digest = crc32.Update(digest, castagnoli, rest[:headerBytes])
		records = append(records, r)
		at = r.end()
	}
	if digest != lead.sum || len(records) == 0 {
		return nil, lead.at, false
	}
	return records, at, true
}

// readSummary returns a sealed segment's journal, if its summary is intact.
func (s salt) readSummary(from *segment) ([]record, bool) {
	if from.summary == 0 || from.file == nil {
		return nil, false
	}
	at := positionOf(from.number, from.summary+headerBytes)
	b := make([]byte, from.end-at.offset())
	n, _ := from.file.ReadAt(b, at.offset()) // What cannot be read fails the checks.
	r, ok := s.parseHeader(b[:n], at)
	if !ok || r.typ != recordSummary || headerBytes+int(r.length) > n {
		return nil, false
	}
	rows := b[headerBytes:][:r.length]
	if checksum(rows) != r.sum {
		return nil, false
	}
	return parseSummary(rows, from.number), true
}

// isWiped reports whether a segment's file holds none of its batches: it was zeroed, or replaced by another.
// Nothing else would notice that in a settled segment, which Open does not read.
func (s salt) isWiped(seg *segment) bool {
	data, err := readAll(seg.file)
	_, found := s.nextBatch(data, seg.number, blockBytes)
	return err == nil && !found
}
