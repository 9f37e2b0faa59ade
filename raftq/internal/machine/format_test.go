package machine

import (
	"errors"
	"slices"
	"testing"

	"github.com/trefoil-mq/trefoil/internal/format"
	"github.com/trefoil-mq/trefoil/internal/ids"
	"github.com/trefoil-mq/trefoil/internal/queue"
)

func everySetting(level format.Level) queue.Settings {
	s := queue.Settings{Overflow: queue.RejectPublishDLX, MaxPriority: 9, DefaultPriority: 4, DeduplicationSize: 1 << 20}
	for i, limit := range limitsOf(&s) {
		if i < fixedLimits || level >= format.Second {
			*limit = queue.LimitOf(1 << (5 * i))
		}
	}
	for i, on := range switchesOf(&s) {
		*on = i%2 == 0 && (i < fixedSwitches || level >= format.Second)
	}
	if s.ShareLimit = (queue.Limit{}); level >= format.Second {
		s.OrderBy, s.ShareBy, s.ShareLimit = "routing-key", "header:tenant", queue.LimitOf(3)
	}
	return s
}

func TestSettingsSurviveAtEveryLevel(t *testing.T) {
	for level := format.First; level <= format.Highest; level++ {
		for _, want := range []queue.Settings{{}, everySetting(level)} {
			item := AppendConfigure(nil, level, 7, want)
			if got, size := decodeConfigure(append(item, "next"...)); got != want || size != len(item) {
				t.Errorf("level %d: got %+v in %d bytes of %d", level, got, size, len(item))
			}
			for cut := 1; cut < len(item); cut++ {
				if _, size := decodeConfigure(item[:cut]); size != 0 {
					t.Errorf("level %d: took %d bytes of %d for an item", level, cut, len(item))
				}
			}
		}
	}
}

func TestSettingsCanGrow(t *testing.T) {
	fewer := []byte{1, 1, 60, 0, 0, 0, 0, 0, 0}
	if s, ok := decodeSettings(format.Second, fewer); !ok || s != (queue.Settings{MessageTTL: queue.LimitOf(60)}) {
		t.Errorf("a shorter list of limits gave %+v, %v", s, ok)
	}
	more := slices.Concat([]byte{13}, make([]byte, 2*13), make([]byte, 6))
	if _, ok := decodeSettings(format.Second, more); ok {
		t.Error("a limit that this release does not know was ignored")
	}
}

func TestRecordsSurviveAtEveryLevel(t *testing.T) {
	all := queue.Meta{TTL: queue.LimitOf(5), Delay: 9, DelayIsTime: true, Key: queue.Key{1, 2}, BodySize: 4, Priority: 3, HasPriority: true}
	for level := format.First; level <= format.Highest; level++ {
		for _, want := range []queue.Meta{{BodySize: 4}, {BodySize: 4, Key: all.Key}, all} {
			record := appendRecord(nil, level, &want, []byte("head"), []byte("body"))
			var got queue.Meta
			payload, _, err := OpenRecord(record)
			if !decodeMeta(record, &got) || got != want || string(payload) != "headbody" || err != nil {
				t.Errorf("level %d: got %+v, %q, %v", level, got, payload, err)
			}
		}
	}
}

func TestOptionsObeyTheLevel(t *testing.T) {
	entryAt := func(level format.Level) []byte {
		b := Batch{Format: format.Second}
		b.Publish(queue.Meta{TTL: queue.LimitOf(5)}, nil, nil)
		return append(AppendHeader(nil, Header{Format: level}), b.Seal(BatchHeader{Sender: ids.Sender{Node: 1, Incarnation: 1}, Sequence: 1})...)
	}
	unknown := entryAt(format.Second)
	unknown[HeaderSize+batchHeaderSize+recordHeaderSize+1] = optionKey + 1
	for name, entry := range map[string][]byte{"options at the first level": entryAt(format.First), "an unknown option": unknown} {
		if err := New().Apply(1, entry); !errors.Is(err, ErrMalformed) {
			t.Errorf("%s: %v", name, err)
		}
	}
	if err := New().Apply(1, entryAt(format.Second)); err != nil {
		t.Error(err)
	}
}
