package amqp10

import (
	"errors"
	"fmt"
	"iter"
)

// Sections is a message, as views of its bytes. A section that it lacks is null.
//
//	| header | delivery annotations | annotations | properties | application properties | body | footer |
//	                                              └──────────────── Bare ────────────────────────────┘
type Sections struct {
	Header, Annotations, Properties, ApplicationProperties Value
	// Bare is all that nobody may change on the way. Body is its end: the sections of the body, and the footer.
	Bare, Body []byte
	// DeliveryAnnotations are meant for the next hop alone.
	DeliveryAnnotations Value
}

// The fields of the properties section.
const (
	MessageID = iota
	UserID
	To
	Subject
	ReplyTo
	CorrelationID
	ContentType
	ContentEncoding
	AbsoluteExpiryTime
	CreationTime
	GroupID
	GroupSequence
	ReplyToGroupID
	PropertyCount
)

// PropertyNames are the standard's, by field.
var PropertyNames = [PropertyCount]string{
	"message-id", "user-id", "to", "subject", "reply-to", "correlation-id", "content-type", "content-encoding",
	"absolute-expiry-time", "creation-time", "group-id", "group-sequence", "reply-to-group-id",
}

// sectionKinds is zero where any will do.
var sectionKinds = [...]Kind{KindList, KindMap, KindMap, KindList, KindMap, KindBinary, KindList, 0, KindMap}

// Parse checks a whole message. One without a body passes, as most clients can send and read such.
func Parse(message []byte) (Sections, error) {
	s, err := ParseHead(message)
	if err == nil {
		_, err = s.ParseHeader()
	}
	if err == nil {
		err = CheckBody(s.Body)
	}
	return s, err
}

// ParseHead checks the sections before the body, which may be cut short.
func ParseHead(message []byte) (s Sections, err error) {
	sections := [...]*Value{&s.Header, &s.DeliveryAnnotations, &s.Annotations, &s.Properties, &s.ApplicationProperties}
	s.Bare, s.Body = message, message
	for last := NoDescriptor; len(s.Body) > 0; {
		constructor, _, _ := cutConstructor(s.Body, 0)
		d := constructor.Descriptor()
		if SectionData <= d && d <= SectionFooter {
			break
		}
		section, rest, err := cutSection(s.Body)
		if err != nil {
			return s, err
		}
		if d <= last {
			return s, errOrder
		}
		if *sections[d-SectionHeader], s.Body, last = section, rest, d; d < SectionProperties {
			s.Bare = rest
		}
	}
	return s, nil
}

var errOrder = errors.New("the message's sections are out of order, or one is repeated")

func cutSection(b []byte) (section Value, rest []byte, err error) {
	if section, rest, err = Decode(b); err != nil {
		return section, nil, err
	}
	d := section.Descriptor()
	if d < SectionHeader || d > SectionFooter {
		return section, nil, errors.New("the message has a value that is no section")
	}
	if kind := sectionKinds[d-SectionHeader]; kind != 0 && section.Kind() != kind && !section.IsNull() {
		return section, nil, fmt.Errorf("the message's section %#x has the wrong type", uint64(d))
	}
	return section, rest, nil
}

// CheckBody checks data sections, or sequences, or one value, and then perhaps a footer.
func CheckBody(body []byte) error {
	for last := NoDescriptor; len(body) > 0; {
		section, rest, err := cutSection(body)
		if err != nil {
			return err
		}
		d := section.Descriptor()
		if follows := last == NoDescriptor || d == last && d < SectionValue || d == SectionFooter && last != d; d < SectionData || !follows {
			return errOrder
		}
		body, last = rest, d
	}
	return nil
}

// BodySections yields those of a checked body, without the footer.
func BodySections(body []byte) iter.Seq[Value] {
	return func(yield func(Value) bool) {
		for len(body) > 0 {
			section, rest, err := cut(body, 0)
			if body = rest; err != nil || section.Descriptor() == SectionFooter || !yield(section) {
				return
			}
		}
	}
}

// Data returns the content of a body that is one data section and nothing else. It is the end of body.
func Data(body []byte) ([]byte, bool) {
	section, rest, err := cut(body, 0)
	return section.data, err == nil && len(rest) == 0 && section.Descriptor() == SectionData && section.Kind() == KindBinary
}

// AppendDataHead appends all of a data section that precedes so many bytes.
func AppendDataHead(dst []byte, size int) []byte {
	code := byte(codeBinary8)
	if size > 0xff {
		code |= wide
	}
	return appendNumber(append(appendDescriptor(dst, SectionData), code), uint64(size), sizeWidth(code))
}

// MessageHeader is the header section.
type MessageHeader struct {
	Durable       bool
	Priority, TTL Optional // the latter in milliseconds
	FirstAcquirer bool
	DeliveryCount uint32
}

func (h *MessageHeader) fields(c *codec) {
	c.bool("durable", &h.Durable)
	if c.reading || h.Priority.Set {
		h.Priority.Set = unsigned(c, "priority", codeUbyte, false, &h.Priority.Value)
	} else {
		c.skip(1)
	}
	c.optional("ttl", &h.TTL)
	c.flag("first-acquirer", &h.FirstAcquirer)
	if c.reading || h.DeliveryCount > 0 {
		c.uint("delivery-count", false, &h.DeliveryCount)
	}
}

// ParseHeader returns the defaults if there is no header.
func (s *Sections) ParseHeader() (h MessageHeader, _ error) {
	if s.Header.IsNull() {
		return h, nil
	}
	c := reader(s.Header)
	if h.fields(&c); c.err != nil {
		return h, fmt.Errorf("the message's header cannot be decoded: %w", c.err)
	}
	return h, nil
}

// Append appends the section.
func (h *MessageHeader) Append(dst []byte) []byte {
	c := writer(dst, SectionHeader)
	h.fields(&c)
	return c.finish()
}

// AppendMapSection appends a section with the entries of a map, which may be null, and those given, keys and
// values in turn, which replace them. One with a null value only removes. An empty section is left out.
func AppendMapSection(dst []byte, section Descriptor, old Value, set ...Value) []byte {
	start := len(dst)
	dst, entries := beginCompound(appendDescriptor(dst, section), codeMap8)
	for key, value := range old.Entries() {
		replaced := false
		for i := 0; i < len(set) && !replaced; i += 2 {
			replaced = key.Is(string(set[i].data))
		}
		if !replaced {
			dst, entries.count = value.Append(key.Append(dst)), entries.count+2
		}
	}
	for i := 0; i < len(set); i += 2 {
		if !set[i+1].IsNull() {
			dst, entries.count = set[i+1].Append(set[i].Append(dst)), entries.count+2
		}
	}
	if entries.count == 0 {
		return dst[:start]
	}
	return entries.end(dst)
}
