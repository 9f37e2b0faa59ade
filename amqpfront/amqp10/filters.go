package amqp10

import (
	"errors"
	"fmt"

	"github.com/trefoil-mq/trefoil/broker"
	"github.com/trefoil-mq/trefoil/internal/amqp"
	wire "github.com/trefoil-mq/trefoil/internal/amqp10"
	"github.com/trefoil-mq/trefoil/internal/errs"
	"github.com/trefoil-mq/trefoil/internal/filter"
	"github.com/trefoil-mq/trefoil/internal/message"
)

// maxFilters bounds those of one link.
const maxFilters = 16

// filters is what the source of a link to a stream asks for.
type filters struct {
	reading   broker.Reading
	matches   []filter.Filter
	inForce   []wire.Value // keys and values in turn
	arguments amqp.Table   // for operators
}

// readFilters leaves out one that it cannot use, as the standard wants: the client sees that in the answer.
// A bad offset is refused, since reading from another would pass for success.
func (s *session) readFilters(link string, asked wire.Value, arguments amqp.Table) (*filters, error) {
	f := &filters{arguments: arguments}
	for key, value := range asked.Entries() {
		switch err := f.add(s.conn.Broker(), value); {
		case len(f.inForce) == 2*maxFilters:
			return nil, wire.Errorf(wire.ResourceLimitExceeded, "a link has more than %d filters", maxFilters)
		case err == nil:
			f.inForce = append(f.inForce, key, value)
		case value.Descriptor() == wire.StreamOffsetFilter:
			return nil, wire.Errorf(wire.InvalidField, "%v", err)
		default:
			s.conn.LogRefusal(errs.Invalid, "leaving out a link's filter", "link", link, "filter", key.Text(), "reason", err.Error())
		}
	}
	f.reading.Match = filter.All(f.matches...)
	return f, nil
}

func (f *filters) add(b *broker.Broker, value wire.Value) (err error) {
	var match filter.Filter
	field, ok := message.FieldOf(value.Plain()), true
	switch d := value.Descriptor(); d {
	case wire.StreamOffsetFilter:
		if f.reading.From, ok = broker.ParsePosition(field, b.Date()); value.Kind() == wire.KindTimestamp {
			ms, _ := value.Signed()
			f.reading.From = broker.Position{Kind: broker.FromTime, Time: ms}
		}
		if f.arguments[message.StreamOffset] = field; !ok {
			return fmt.Errorf("the offset %.40q is not first, last, next, a number, a timestamp or an age such as 1h", amqp.Describe(field))
		}
	case wire.StreamValueFilter:
		f.reading.Values, ok = broker.ParseFilterValues(field)
	case wire.StreamUnfilteredFilter:
		f.reading.Unfiltered, ok = field.(bool)
	case wire.PropertiesFilter, wire.ApplicationPropertiesFilter:
		match, err = filter.Properties(value.Plain(), d == wire.ApplicationPropertiesFilter)
	case wire.SQLFilter:
		match, err = filter.SQL(value.Text(), b.Date)
	default:
		return errors.New("its kind is unknown")
	}
	if !ok {
		return errors.New("its value has the wrong type")
	}
	if match != nil && err == nil {
		f.matches = append(f.matches, match)
	}
	return err
}
