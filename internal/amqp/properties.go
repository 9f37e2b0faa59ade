package amqp

import (
	"encoding/binary"
	"errors"
)

// The bits of Properties.Flags, in the order in which the properties are sent.
const (
	FlagContentType = 1 << (15 - iota)
	FlagContentEncoding
	FlagHeaders
	FlagDeliveryMode
	FlagPriority
	FlagCorrelationID
	FlagReplyTo
	FlagExpiration
	FlagMessageID
	FlagTimestamp
	FlagType
	FlagUserID
	FlagAppID
	FlagClusterID
	_
	flagContinued // announces another word of flags, which the basic class has no use for
)

var (
	errPropertiesTruncated = errors.New("the properties end before the last that their flags announce")
	errPropertiesTrailing  = errors.New("bytes follow the last property")
	errPropertiesContinued = errors.New("the property flags announce more properties than the basic class has")
)

// Properties are those of one message. Flags alone says which are present.
// The slices are views into what ParseProperties was given.
type Properties struct {
	Flags           uint16
	ContentType     []byte
	ContentEncoding []byte
	Headers         []byte // encoded fields, without the table's length
	CorrelationID   []byte
	ReplyTo         []byte
	Expiration      []byte
	MessageID       []byte
	Type            []byte
	UserID          []byte
	AppID           []byte
	ClusterID       []byte
	DeliveryMode    uint8
	Priority        uint8
	Timestamp       uint64
}

// ParseProperties reads the flags and the property list of a content header, and validates the
// headers. It allocates nothing.
func ParseProperties(raw []byte) (Properties, error) {
	if len(raw) < 2 {
		return Properties{}, errPropertiesTruncated
	}
	r := propertyReader{flags: binary.BigEndian.Uint16(raw), rest: raw[2:]}
	if r.flags&flagContinued != 0 {
		return Properties{}, errPropertiesContinued
	}
	p := Properties{Flags: r.flags}
	p.ContentType = r.shortString(FlagContentType)
	p.ContentEncoding = r.shortString(FlagContentEncoding)
	p.Headers = r.longString(FlagHeaders)
	p.DeliveryMode = uint8(r.number(FlagDeliveryMode, 1))
	p.Priority = uint8(r.number(FlagPriority, 1))
	p.CorrelationID = r.shortString(FlagCorrelationID)
	p.ReplyTo = r.shortString(FlagReplyTo)
	p.Expiration = r.shortString(FlagExpiration)
	p.MessageID = r.shortString(FlagMessageID)
	p.Timestamp = r.number(FlagTimestamp, 8)
	p.Type = r.shortString(FlagType)
	p.UserID = r.shortString(FlagUserID)
	p.AppID = r.shortString(FlagAppID)
	p.ClusterID = r.shortString(FlagClusterID)
	if r.truncated {
		return Properties{}, errPropertiesTruncated
	}
	if len(r.rest) > 0 {
		return Properties{}, errPropertiesTrailing
	}
	if err := ValidateTable(p.Headers); err != nil {
		return Properties{}, err
	}
	return p, nil
}

// propertyReader reads each property whose flag is set, and gives the zero value for the others.
type propertyReader struct {
	flags     uint16
	rest      []byte
	truncated bool
}

func (r *propertyReader) shortString(flag uint16) []byte {
	if r.flags&flag == 0 {
		return nil
	}
	return r.advance(cutShortString(r.rest))
}

func (r *propertyReader) longString(flag uint16) []byte {
	if r.flags&flag == 0 {
		return nil
	}
	return r.advance(cutLongString(r.rest))
}

func (r *propertyReader) advance(value, rest []byte, ok bool) []byte {
	r.rest, r.truncated = rest, r.truncated || !ok
	return value
}

func (r *propertyReader) number(flag uint16, size int) (n uint64) {
	if r.flags&flag == 0 {
		return 0
	}
	if len(r.rest) < size {
		r.truncated = true
		return 0
	}
	for _, b := range r.rest[:size] {
		n = n<<8 | uint64(b)
	}
	r.rest = r.rest[size:]
	return n
}

// Append appends the flags and each property that they name.
//
//	flags:u16  content-type  content-encoding  headers:table  delivery-mode:u8  priority:u8
//	correlation-id  reply-to  expiration  message-id  timestamp:u64  type  user-id  app-id  cluster-id
//
// Those without a type are short strings, which the caller keeps within MaxShortString.
func (p *Properties) Append(dst []byte) []byte {
	dst = binary.BigEndian.AppendUint16(dst, p.Flags)
	shortString := func(flag uint16, s []byte) {
		if p.Flags&flag != 0 {
			dst = appendShortString(dst, s)
		}
	}
	shortString(FlagContentType, p.ContentType)
	shortString(FlagContentEncoding, p.ContentEncoding)
	if p.Flags&FlagHeaders != 0 {
		dst = appendLongString(dst, p.Headers)
	}
	if p.Flags&FlagDeliveryMode != 0 {
		dst = append(dst, p.DeliveryMode)
	}
	if p.Flags&FlagPriority != 0 {
		dst = append(dst, p.Priority)
	}
	shortString(FlagCorrelationID, p.CorrelationID)
	shortString(FlagReplyTo, p.ReplyTo)
	shortString(FlagExpiration, p.Expiration)
	shortString(FlagMessageID, p.MessageID)
	if p.Flags&FlagTimestamp != 0 {
		dst = binary.BigEndian.AppendUint64(dst, p.Timestamp)
	}
	shortString(FlagType, p.Type)
	shortString(FlagUserID, p.UserID)
	shortString(FlagAppID, p.AppID)
	shortString(FlagClusterID, p.ClusterID)
	return dst
}

// Header decodes one header.
func (p *Properties) Header(name string) (value any, present bool) { return FindField(p.Headers, name) }

// SetHeaders adds or replaces headers.
func (p *Properties) SetHeaders(set Table) {
	p.Flags, p.Headers = p.Flags|FlagHeaders, SetFields(p.Headers, set)
}

// RemoveHeaders takes headers away, and with the last one the table.
func (p *Properties) RemoveHeaders(names ...string) {
	if p.Headers = SetFields(p.Headers, nil, names...); len(p.Headers) == 0 {
		p.Flags &^= FlagHeaders
	}
}

// ShortProperty is a property whose value is a short string.
type ShortProperty struct {
	Name  string // RabbitMQ's
	Flag  uint16
	Value *[]byte
}

// Short lists those properties, present or not.
func (p *Properties) Short() [10]ShortProperty {
	return [...]ShortProperty{
		{"content_type", FlagContentType, &p.ContentType},
		{"content_encoding", FlagContentEncoding, &p.ContentEncoding},
		{"correlation_id", FlagCorrelationID, &p.CorrelationID},
		{"reply_to", FlagReplyTo, &p.ReplyTo},
		{"expiration", FlagExpiration, &p.Expiration},
		{"message_id", FlagMessageID, &p.MessageID},
		{"type", FlagType, &p.Type},
		{"user_id", FlagUserID, &p.UserID},
		{"app_id", FlagAppID, &p.AppID},
		{"cluster_id", FlagClusterID, &p.ClusterID},
	}
}

// Override replaces the properties that the other has.
func (p *Properties) Override(with *Properties) {
	p.Flags |= with.Flags
	own := p.Short()
	for i, short := range with.Short() {
		if with.Flags&short.Flag != 0 {
			*own[i].Value = *short.Value
		}
	}
	if with.Flags&FlagHeaders != 0 {
		p.Headers = with.Headers
	}
	if with.Flags&FlagDeliveryMode != 0 {
		p.DeliveryMode = with.DeliveryMode
	}
	if with.Flags&FlagPriority != 0 {
		p.Priority = with.Priority
	}
	if with.Flags&FlagTimestamp != 0 {
		p.Timestamp = with.Timestamp
	}
}
