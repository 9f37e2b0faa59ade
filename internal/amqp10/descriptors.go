package amqp10

// Descriptor says what a described value means.
type Descriptor uint64

// The descriptors of the standard, and of the filters that RabbitMQ knows.
const (
	NoDescriptor Descriptor = 0

	descriptorOpen        Descriptor = 0x10
	descriptorBegin       Descriptor = 0x11
	descriptorAttach      Descriptor = 0x12
	descriptorFlow        Descriptor = 0x13
	descriptorTransfer    Descriptor = 0x14
	descriptorDisposition Descriptor = 0x15
	descriptorDetach      Descriptor = 0x16
	descriptorEnd         Descriptor = 0x17
	descriptorClose       Descriptor = 0x18
	descriptorError       Descriptor = 0x1d

	Received Descriptor = 0x23
	Accepted Descriptor = 0x24
	Rejected Descriptor = 0x25
	Released Descriptor = 0x26
	Modified Descriptor = 0x27

	descriptorSource Descriptor = 0x28
	descriptorTarget Descriptor = 0x29
	Coordinator      Descriptor = 0x30

	descriptorMechanisms Descriptor = 0x40
	descriptorInit       Descriptor = 0x41
	descriptorChallenge  Descriptor = 0x42
	descriptorResponse   Descriptor = 0x43
	descriptorOutcome    Descriptor = 0x44

	SectionHeader                Descriptor = 0x70
	SectionDeliveryAnnotations   Descriptor = 0x71
	SectionAnnotations           Descriptor = 0x72
	SectionProperties            Descriptor = 0x73
	SectionApplicationProperties Descriptor = 0x74
	SectionData                  Descriptor = 0x75
	SectionSequence              Descriptor = 0x76
	SectionValue                 Descriptor = 0x77
	SectionFooter                Descriptor = 0x78

	SQLFilter                   Descriptor = 0x120
	PropertiesFilter            Descriptor = 0x173
	ApplicationPropertiesFilter Descriptor = 0x174

	// These have only names.

	StreamOffsetFilter Descriptor = 1<<63 + iota
	StreamValueFilter
	StreamUnfilteredFilter
)

var descriptorNames = map[string]Descriptor{
	"amqp:open:list": descriptorOpen, "amqp:begin:list": descriptorBegin, "amqp:attach:list": descriptorAttach,
	"amqp:flow:list": descriptorFlow, "amqp:transfer:list": descriptorTransfer, "amqp:disposition:list": descriptorDisposition,
	"amqp:detach:list": descriptorDetach, "amqp:end:list": descriptorEnd, "amqp:close:list": descriptorClose, "amqp:error:list": descriptorError,
	"amqp:received:list": Received, "amqp:accepted:list": Accepted, "amqp:rejected:list": Rejected,
	"amqp:released:list": Released, "amqp:modified:list": Modified,
	"amqp:source:list": descriptorSource, "amqp:target:list": descriptorTarget, "amqp:coordinator:list": Coordinator,
	"amqp:sasl-mechanisms:list": descriptorMechanisms, "amqp:sasl-init:list": descriptorInit, "amqp:sasl-challenge:list": descriptorChallenge,
	"amqp:sasl-response:list": descriptorResponse, "amqp:sasl-outcome:list": descriptorOutcome,
	"amqp:header:list": SectionHeader, "amqp:delivery-annotations:map": SectionDeliveryAnnotations,
	"amqp:message-annotations:map": SectionAnnotations, "amqp:properties:list": SectionProperties,
	"amqp:application-properties:map": SectionApplicationProperties, "amqp:data:binary": SectionData,
	"amqp:amqp-sequence:list": SectionSequence, "amqp:amqp-value:*": SectionValue, "amqp:footer:map": SectionFooter,
	"amqp:sql-filter": SQLFilter, "amqp:properties-filter": PropertiesFilter, "amqp:application-properties-filter": ApplicationPropertiesFilter,
	"rabbitmq:stream-offset-spec": StreamOffsetFilter, "rabbitmq:stream-filter": StreamValueFilter,
	"rabbitmq:stream-match-unfiltered": StreamUnfilteredFilter,
}
