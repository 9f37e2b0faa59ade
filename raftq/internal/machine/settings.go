package machine

import (
	"github.com/trefoil-mq/trefoil/internal/format"
	"github.com/trefoil-mq/trefoil/internal/ids"
	stored "github.com/trefoil-mq/trefoil/internal/message"
	"github.com/trefoil-mq/trefoil/internal/queue"
)

// The first level stores a fixed number of each kind of setting, in fixedSettingsSize bytes.
const (
	fixedLimits, fixedSwitches = 9, 7
	fixedSettingsSize          = fixedLimits*(1+8) + 4 + 4
)

// limitsOf, switchesOf and selectorsOf give the stored order of the settings. New ones go last.
func limitsOf(s *queue.Settings) []*queue.Limit {
	return []*queue.Limit{
		&s.MessageTTL, &s.Expires, &s.MaxLength, &s.MaxLengthBytes, &s.DeliveryLimit,
		&s.RetryMin, &s.RetryMax, &s.RetryMultiplier, &s.DeduplicationTTL, &s.ShareLimit, &s.MaxAge, &s.SegmentBytes,
	}
}

func switchesOf(s *queue.Settings) []*bool {
	return []*bool{
		&s.DeadLetters, &s.SingleActiveConsumer, &s.AutoDelete, &s.KeepTransient, &s.RetryFailed, &s.RetryReturned,
		&s.ParkOverLimit, &s.Paused, &s.Stream, &s.Store,
	}
}

func selectorsOf(s *queue.Settings) []*stored.Selector {
	return []*stored.Selector{&s.OrderBy, &s.ShareBy}
}

// AppendConfigure adds an item that replaces the settings, if its version is newer than theirs.
//
//	first level:  | itemConfigure 1 | version 8 | settings |
//	later:        | itemSettings 1 | version 8 | length of the settings | settings |
func AppendConfigure(dst []byte, level format.Level, version ids.Version, s queue.Settings) []byte {
	if level < format.Second {
		return append(le.AppendUint64(append(dst, itemConfigure), uint64(version)), encodeSettings(level, s)...)
	}
	return appendBytes(le.AppendUint64(append(dst, itemSettings), uint64(version)), encodeSettings(level, s))
}

// decodeConfigure also returns the length of the item, or 0 if it is malformed.
func decodeConfigure(item []byte) (queue.Settings, int) {
	r, level := reader{rest: item[min(len(item), 1+8):]}, format.First
	encoded := r.rest[:min(len(r.rest), fixedSettingsSize)]
	if item[0] == itemSettings {
		encoded, level = r.bytes(), format.Second
	} else {
		r.rest = r.rest[len(encoded):]
	}
	if s, ok := decodeSettings(level, encoded); ok {
		return s, len(item) - len(r.rest)
	}
	return queue.Settings{}, 0
}

// encodeSettings writes lists from the second level on, so that there can be more of each kind.
//
//	first level:  | 9 × (set 1, value 8) | numbers | switches 1, a bit each | deduplication size 4 |
//	later:        | count | count × (set 1, value) | numbers | switches, a bit each | deduplication size | selectors |
//	numbers:      | overflow 1 | max priority 1 | default priority 1 |
func encodeSettings(level format.Level, s queue.Settings) (b []byte) {
	limits, numbers := limitsOf(&s), []byte{byte(s.Overflow), s.MaxPriority, s.DefaultPriority}
	var switches uint64
	for i, on := range switchesOf(&s) {
		switches |= uint64(flagIf(*on, 1)) << i
	}
	if level < format.Second {
		for _, limit := range limits[:fixedLimits] {
			b = le.AppendUint64(append(b, flagIf(limit.Set, 1)), limit.Value)
		}
		return le.AppendUint32(append(append(b, numbers...), byte(switches&(1<<fixedSwitches-1))), s.DeduplicationSize)
	}
	b = appendUnsigned(b, uint64(len(limits)))
	for _, limit := range limits {
		b = appendUnsigned(append(b, flagIf(limit.Set, 1)), limit.Value)
	}
	b = appendUnsigned(append(b, numbers...), switches, uint64(s.DeduplicationSize), uint64(len(selectorsOf(&s))))
	for _, selector := range selectorsOf(&s) {
		b = appendBytes(b, []byte(*selector))
	}
	return b
}

// decodeSettings leaves unset what the writer did not know, and fails on what this release does not.
func decodeSettings(level format.Level, b []byte) (s queue.Settings, ok bool) {
	r, limits, fixed := reader{rest: b}, limitsOf(&s), level < format.Second
	number := func(width int) (n uint64) {
		if !fixed {
			return r.unsigned()
		}
		for i := range width {
			n |= uint64(r.byte()) << (8 * i)
		}
		return n
	}
	count := fixedLimits
	if !fixed {
		count = r.count()
	}
	for _, limit := range limits[:min(count, len(limits))] {
		*limit = queue.Limit{Set: r.bool(), Value: number(8)}
	}
	s.Overflow, s.MaxPriority, s.DefaultPriority = queue.Overflow(r.byte()), r.byte(), r.byte()
	switches := number(1)
	for _, on := range switchesOf(&s) {
		*on, switches = switches&1 != 0, switches>>1
	}
	if s.DeduplicationSize = uint32(number(4)); !fixed {
		selectors, count := selectorsOf(&s), r.count()
		for _, selector := range selectors[:min(count, len(selectors))] {
			*selector = stored.Selector(r.bytes())
		}
		r.require(count <= len(selectors))
	}
	return s, s.ShareLimit != queue.LimitOf(0) && !r.failed && len(r.rest) == 0 && count <= len(limits) && switches == 0 && s.Overflow <= queue.RejectPublishDLX
}
