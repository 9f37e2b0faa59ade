package backup

import (
	"bufio"
	"cmp"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"github.com/trefoil-mq/trefoil/internal/pb/backuppb"
)

// Index is what a sound file holds. Its frames come in this order:
//
//	file:  signature, version, Header, group..., End
//	group: (Queue, Batch...)..., then Commit or Abandon
type Index struct {
	Header   *backuppb.Header
	Sections []Section
}

// Section is one queue in a file.
type Section struct {
	VHost, Name string
	Tally
	// Source names this section of this backup.
	Source uint64
	start  Place
}

// Tally counts the items of a section, or of several.
type Tally struct {
	Keys, Messages, Bytes uint64
	// A stream's items are Pieces, and its Messages are within those.
	Pieces uint64
}

// Items is the position after the last of them.
func (t Tally) Items() uint64 { return t.Keys + cmp.Or(t.Pieces, t.Messages) }

// Add counts more.
func (t *Tally) Add(more Tally) {
	t.Keys, t.Messages, t.Bytes = t.Keys+more.Keys, t.Messages+more.Messages, t.Bytes+more.Bytes
	t.Pieces += more.Pieces
}

// Count returns a batch's position and what it holds, without decoding the items.
func Count(body []byte) (position uint64, t Tally, err error) {
	const positionField, keysField, messagesField = 1, 2, 3
	t.Bytes = uint64(len(body))
	for len(body) > 0 {
		field, _, length := protowire.ConsumeField(body)
		switch {
		case length < 0:
			return 0, t, protowire.ParseError(length)
		case field == positionField:
			position, _ = protowire.ConsumeVarint(body[1:])
		case field == keysField:
			t.Keys++
		case field == messagesField:
			message, _ := protowire.ConsumeBytes(body[1:])
			t.addItem(message)
		}
		body = body[length:]
	}
	return position, t, nil
}

func (t *Tally) addItem(message []byte) {
	const stateField, recordsField = 2, 7
	var records uint64
	for field, _, length := protowire.ConsumeField(message); length > 0; field, _, length = protowire.ConsumeField(message) {
		if field == stateField {
			t.Messages++
			return
		}
		if field == recordsField {
			records, _ = protowire.ConsumeVarint(message[1:])
		}
		message = message[length:]
	}
	t.Pieces, t.Messages = t.Pieces+1, t.Messages+records
}

// Verify reads a whole file, and refuses one that is not exactly what was written.
func Verify(file io.Reader) (*Index, error) {
	r, err := open(file)
	if err != nil {
		return nil, err
	}
	v := verifier{Index: Index{Header: new(backuppb.Header)}}
	for first := true; ; first = false {
		kind, body, err := r.Next()
		if err != nil {
			return nil, err
		}
		if first != (kind == Header) || !v.take(kind, body, r.at) {
			return nil, r.damaged()
		}
		if kind == End {
			break
		}
	}
	if _, err := io.ReadFull(file, make([]byte, 1)); !errors.Is(err, io.EOF) {
		return nil, errors.Join(err, fmt.Errorf("%w: there is more after its end, at byte %d", ErrDamaged, r.at.Offset))
	}
	return &v.Index, nil
}

type verifier struct {
	Index
	group []Section
}

// take reports whether a frame can stand where it does.
func (v *verifier) take(kind Kind, body []byte, next Place) bool {
	switch kind {
	case Header:
		return proto.Unmarshal(body, v.Header) == nil
	case Queue:
		var q backuppb.Queue
		err := proto.Unmarshal(body, &q)
		digest := sha256.Sum256(fmt.Appendf(nil, "%q %q %q", v.Header.GetId(), q.GetVhost(), q.GetName()))
		v.group = append(v.group, Section{
			VHost: string(q.GetVhost()), Name: string(q.GetName()), Source: binary.LittleEndian.Uint64(digest[:]) | 1, start: next,
		})
		return err == nil
	case Batch:
		position, tally, err := Count(body)
		if err != nil || len(v.group) == 0 || position != v.group[len(v.group)-1].Items() {
			return false
		}
		v.group[len(v.group)-1].Add(tally)
	case Commit:
		v.Sections, v.group = append(v.Sections, v.group...), nil
	case Abandon:
		v.group = nil
	default:
		return kind == End && v.group == nil
	}
	return true
}

// Batches shows visit the encoded batches of a section, each of which is good until it returns.
func (s *Section) Batches(file io.ReaderAt, visit func(body []byte) error) error {
	r := &Reader{from: bufio.NewReader(io.NewSectionReader(file, s.start.Offset, math.MaxInt64-s.start.Offset)), at: s.start}
	for left := s.Bytes; left > 0; {
		_, body, err := r.Next()
		if err == nil {
			err = visit(body)
		}
		if err != nil {
			return err
		}
		left -= min(left, uint64(len(body)))
	}
	return nil
}
