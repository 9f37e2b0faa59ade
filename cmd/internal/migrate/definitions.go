package migrate

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/trefoil-mq/trefoil/broker/definitions"
	"github.com/trefoil-mq/trefoil/internal/format"
	"github.com/trefoil-mq/trefoil/internal/text"
	"github.com/trefoil-mq/trefoil/internal/topology"
	"github.com/trefoil-mq/trefoil/routing"
)

// document is a definitions file whose entries stay as they were written.
type document map[string]json.RawMessage

// entry is what tells whether an entry of any section is carried.
type entry struct{ Name, VHost, User, Source, Destination text.Name }

// filter keeps some entries of a section.
func (d document) filter(section string, keep func(entry) bool) {
	var entries []json.RawMessage
	if json.Unmarshal(d[section], &entries) == nil { // The import says what is wrong with any other.
		d[section], _ = json.Marshal(slices.DeleteFunc(entries, func(raw json.RawMessage) bool {
			var e entry
			return json.Unmarshal(raw, &e) == nil && !keep(e)
		}))
	}
}

func (p *Plan) surveyDefinitions(ctx context.Context) error {
	export, err := p.Source.Call(ctx, http.MethodGet, []string{"definitions"}, "", nil)
	if err != nil {
		return err
	}
	var d document
	if err := json.Unmarshal(export, &d); err != nil {
		return fmt.Errorf("the definitions of %s: %w", p.Source.URL.Host, err)
	}
	p.narrow(d)
	var leftOut []string
	if p.ToRabbitMQ {
		leftOut, err = p.previewOnRabbitMQ(ctx, d)
	} else {
		leftOut, err = p.previewOnTrefoil(ctx, d)
	}
	if err != nil {
		return fmt.Errorf("the definitions of %s cannot be imported into %s: %w", p.Source.URL.Host, p.Destination.URL.Host, err)
	}
	p.Definitions.Unsupported = append(leftOut, p.Definitions.Unsupported...)
	return nil
}

// narrow keeps the chosen vhosts whole, even if only some queues move: the others may be where their dead letters go.
func (p *Plan) narrow(d document) {
	ours := func(names ...text.Name) bool {
		return slices.ContainsFunc(names, func(n text.Name) bool { return strings.HasPrefix(string(n), name+"-") })
	}
	needed := map[text.Name]bool{}
	for _, section := range []string{"permissions", "topic_permissions", "parameters", "policies", "queues", "exchanges", "bindings"} {
		d.filter(section, func(e entry) bool {
			needed[e.User] = needed[e.User] || p.covers(e.VHost)
			return p.covers(e.VHost) && !ours(e.User, e.Source) && (section != "exchanges" || !ours(e.Name))
		})
	}
	d.filter("vhosts", func(e entry) bool { return p.covers(e.Name) })
	d.filter("users", func(e entry) bool { return !ours(e.Name) && (needed[e.Name] || !p.narrowed()) })
	d.filter("global_parameters", func(e entry) bool { return e.Name != "internal_cluster_id" && !p.narrowed() })
}

// keepUser leaves a user of the destination as it is, and says so if the source has one of that name.
func keepUser(d document, user, why string) (leftOut []string) {
	d.filter("users", func(e entry) bool {
		if string(e.Name) == user {
			leftOut = append(leftOut, fmt.Sprintf("user %q: %s", user, why))
		}
		return string(e.Name) != user
	})
	return leftOut
}

const ownLogin = "the destination's keeps its password and tags, since this command logs in with it"

func (p *Plan) previewOnTrefoil(ctx context.Context, d document) (leftOut []string, err error) {
	leftOut = keepUser(d, p.Destination.User, ownLogin)
	p.document, _ = json.Marshal(d) // It was JSON a moment ago.
	answer, err := p.Destination.Call(ctx, http.MethodPost, []string{"definitions-preview"}, "", p.document)
	if statusOf(err) == http.StatusNotFound {
		return nil, fmt.Errorf("it is not Trefoil of this release: check --node (%w)", err)
	} else if err != nil {
		return nil, err
	}
	return leftOut, json.Unmarshal(answer, &p.Definitions)
}

// previewOnRabbitMQ tries the import on a table that is filled from the destination's export.
func (p *Plan) previewOnRabbitMQ(ctx context.Context, d document) (leftOut []string, err error) {
	present, err := p.Destination.Call(ctx, http.MethodGet, []string{"definitions"}, "", nil)
	if err != nil {
		return nil, err
	}
	table := routing.NewTable()
	apply := func(_ context.Context, change topology.Change) (topology.Result, error) { return table.Apply(change) }
	if _, err := apply(ctx, topology.RaiseFormat{Level: format.Highest}); err != nil {
		return nil, err
	}
	if _, err := definitions.Import(ctx, definitions.Target{Table: table, Submit: apply}, present, ""); err != nil {
		return nil, fmt.Errorf("its own cannot be read for a comparison: %w", err)
	}
	leftOut = slices.Concat(keepUser(d, p.Destination.User, ownLogin), keepUser(d, topology.GuestName, "everybody knows that login"))
	if _, err := p.Destination.Call(ctx, http.MethodGet, []string{"users", topology.GuestName}, "", nil); err != nil {
		for _, section := range []string{"permissions", "topic_permissions"} {
			d.filter(section, func(e entry) bool { return e.User != topology.GuestName })
		}
	}
	narrowed, _ := json.Marshal(d) // It was JSON a moment ago.
	portable, foreign, err := definitions.ForRabbitMQ(narrowed)
	if err != nil {
		return nil, err
	}
	p.document = portable
	p.Definitions, err = definitions.Preview(table, portable, "")
	return append(leftOut, foreign...), err
}
