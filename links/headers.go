package links

import (
	"github.com/trefoil-mq/trefoil/internal/amqp"
	"github.com/trefoil-mq/trefoil/links/transfer"
)

// changeProperties reports what change does. Properties that cannot be read stay as they are, for the destination to judge.
func changeProperties(d *transfer.Delivery, change func(*amqp.Properties) bool) bool {
	view, err := d.View()
	if err != nil {
		return true
	}
	wanted := change(&view)
	d.SetView(&view)
	return wanted
}

// trailOf returns a header that lists hops. Anything else of that name counts as none.
func trailOf(p *amqp.Properties, name string) []any {
	value, _ := p.Header(name)
	trail, _ := value.([]any)
	return trail
}

func prepend(hop amqp.Table, trail []any) []any { return append([]any{hop}, trail...) }
