package mqtt

import (
	"bytes"
	"strings"
	"unicode"
	"unicode/utf8"
)

// Disallowed reports a character on which a receiver may close its connection, as Mosquitto's clients do.
func Disallowed(r rune) bool {
	return unicode.IsControl(r) || r >= 0xfdd0 && unicode.Is(unicode.Noncharacter_Code_Point, r)
}

// IsText reports whether every client can receive it.
func IsText(text []byte) bool {
	return len(text) <= MaxText && utf8.Valid(text) && !bytes.ContainsFunc(text, Disallowed)
}

// NotInTopic reports a character that a topic cannot have.
func NotInTopic(r rune) bool { return r == '+' || r == '#' || Disallowed(r) }

// IsTopic reports whether a message may be published to this text.
func IsTopic(topic []byte) bool { return len(topic) > 0 && !bytes.ContainsFunc(topic, NotInTopic) }

// IsFilter reports whether + and # are levels of their own, and # is the last.
func IsFilter(filter string) bool {
	for rest, more := filter, true; more; {
		var level string
		if level, rest, more = strings.Cut(rest, "/"); level != "+" && (level != "#" || more) && strings.ContainsFunc(level, NotInTopic) {
			return false
		}
	}
	return filter != ""
}

// CutShare splits a filter of the form $share/NAME/FILTER. Any other has no name.
func CutShare(whole string) (name, filter string, valid bool) {
	rest, shared := strings.CutPrefix(whole, "$share/")
	if !shared {
		return "", whole, IsFilter(whole)
	}
	name, filter, _ = strings.Cut(rest, "/")
	return name, filter, IsTopic([]byte(name)) && IsFilter(filter)
}

// Matches applies a filter, except for the rule of Hides.
func Matches(filter string, topic []byte) bool {
	for {
		wanted, filterRest, filterGoesOn := strings.Cut(filter, "/")
		level, topicRest, topicGoesOn := bytes.Cut(topic, []byte("/"))
		switch {
		case wanted == "#":
			return true
		case wanted != "+" && wanted != string(level):
			return false
		case !filterGoesOn || !topicGoesOn:
			return !topicGoesOn && (!filterGoesOn || filterRest == "#")
		}
		filter, topic = filterRest, topicRest
	}
}

// Hides reports that the topic begins with $, and the filter with a wildcard, which does not match that.
func Hides(filter string, topic []byte) bool {
	return bytes.HasPrefix(topic, []byte("$")) && (strings.HasPrefix(filter, "#") || strings.HasPrefix(filter, "+"))
}
