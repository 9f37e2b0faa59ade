package definitions

import (
	"errors"
	"fmt"
	"slices"

	"github.com/trefoil-mq/trefoil/internal/amqp"
	"github.com/trefoil-mq/trefoil/internal/errs"
	"github.com/trefoil-mq/trefoil/internal/jsondoc"
	"github.com/trefoil-mq/trefoil/internal/topology"
	"github.com/trefoil-mq/trefoil/routing"
)

// maxListed bounds the sentences in a report. A last one counts the rest.
const maxListed = 1000

// An export of one vhost says so in this field.
const formatField, singleVHostFormat = "rabbitmq_definition_format", "single_virtual_host"

var errOneVHost = &Error{Problem: "this is an export of one vhost, whose entries name none: " +
	"import it into a vhost, with --vhost or at /api/definitions/{vhost}"}

// dryRun tries a document out on a copy of the table, and keeps the changes that had an effect.
type dryRun struct {
	table *routing.Table
	vhost string         // that all entries go to, or empty
	kept  *routing.Table // what must not be replaced, or nil
	// exported means that a broker wrote the document, and listed no vhosts in it.
	exported bool

	// Queues and bindings are many, and a batch of them would hold up the catalog and its leases.
	// So they go one by one, between two runs of batches.
	before, queues, bindings, after []topology.Change
	stage                           *[]topology.Change // the one that is being filled

	entry       entry
	defined     map[identity]entry
	skipped     map[identity]bool // queues and exchanges, whose bindings go with them
	lastly      []func() error
	unsupported []string
	unlisted    int
}

// entry is one element of a section.
type entry struct {
	*jsondoc.Object
	section string
	index   int
}

// identity is what two entries must not define differently.
type identity struct{ kind, vhost, name, detail string }

func (e entry) String() string {
	label := fmt.Sprintf("%s[%d]", e.section, e.index)
	for _, field := range []string{"name", "user", "source"} {
		if e.IsText(field) {
			label += fmt.Sprintf(" %.255q", e.Text(field, ""))
			break
		}
	}
	return fmt.Sprintf("%s on line %d", label, e.Line())
}

func newDryRun(table *routing.Table, vhost string) *dryRun {
	return &dryRun{
		table: table, vhost: vhost, defined: map[identity]entry{}, skipped: map[identity]bool{}, unsupported: []string{},
	}
}

func (r *dryRun) read(document *jsondoc.Object) error {
	if r.vhost == "" && document.IsText(formatField) && document.Text(formatField, "") == singleVHostFormat {
		return errOneVHost
	}
	r.exported = document.IsText("rabbit_version") && !slices.Contains(document.Fields(), "vhosts")
	for _, s := range []struct {
		name        string
		read        func(entry) error
		stage       *[]topology.Change
		clusterWide bool
	}{
		{"vhosts", r.readVHost, &r.before, true},
		{"users", r.readUser, &r.before, true},
		{"permissions", r.readPermission, &r.before, true},
		{"topic_permissions", r.readTopicPermission, &r.before, true},
		{"global_parameters", r.readGlobalParameter, &r.before, true},
		{"parameters", r.readParameter, &r.before, false},
		{"policies", r.readPolicy, &r.before, false},
		{"exchanges", r.readExchange, &r.before, false},
		{"queues", r.readQueue, &r.queues, false},
		{"bindings", r.readBinding, &r.bindings, false},
	} {
		objects := document.Objects(s.name)
		if err := document.Err(); err != nil {
			return &Error{Problem: err.Error()}
		}
		if s.clusterWide && r.vhost != "" && len(objects) > 0 {
			r.list(s.name + ": left out, because the import is into one vhost")
			continue
		}
		r.stage = s.stage
		for i, object := range objects {
			if r.exported && r.vhost == "" && !s.clusterWide && !slices.Contains(object.Fields(), "vhost") {
				return errOneVHost // RabbitMQ 3 does not say so.
			}
			if err := r.readEntry(entry{object, s.name, i}, s.read); err != nil {
				return err
			}
		}
	}
	r.stage = &r.after
	for _, step := range r.lastly {
		if err := step(); err != nil {
			return err
		}
	}
	return r.finish(document)
}

func (r *dryRun) readEntry(e entry, read func(entry) error) error {
	r.entry = e
	if err := read(e); err != nil {
		return err
	}
	if err := e.Err(); err != nil {
		return r.refuse(err)
	}
	for _, field := range e.Unread() {
		r.leaveOut("the field %.64q is unknown", field)
	}
	return nil
}

// finish deals with the top-level fields that are no section. Strings only describe the document.
func (r *dryRun) finish(document *jsondoc.Object) error {
	unread := document.Unread()
	if len(unread) > 0 && len(unread) == len(document.Fields()) {
		return &Error{Problem: fmt.Sprintf("the document has the field %.64q, but no list such as users, queues or exchanges", unread[0])}
	}
	for _, field := range unread {
		if !document.IsText(field) {
			r.list(fmt.Sprintf("%.64q: left out, because the section is unknown", field))
		}
	}
	if r.unlisted > 0 {
		r.unsupported = append(r.unsupported, fmt.Sprintf("and %d more", r.unlisted))
	}
	return nil
}

// try makes a change of the current entry, unless reading that has failed.
func (r *dryRun) try(id identity, change topology.Change) error {
	if err := r.entry.Err(); err != nil {
		return r.refuse(err)
	}
	if r.kept != nil && !describeChange(r.kept, change).Creates {
		if result, err := r.table.Check(change); err != nil || result.Changed {
			r.list(describeChange(r.kept, change).label() + " differs, and the cluster keeps its own")
		}
		return nil
	}
	result, err := r.table.Apply(change)
	if err != nil {
		return r.refuse(err)
	}
	if id != (identity{}) {
		if earlier, twice := r.defined[id]; twice && result.Changed {
			return r.refuse(fmt.Errorf("it differs from %s: keep one", earlier))
		}
		r.defined[id] = r.entry
	}
	if result.Changed {
		*r.stage = append(*r.stage, change)
	}
	return nil
}

// declare is try for a queue or an exchange. One that the cluster has with other settings stays as it is.
func (r *dryRun) declare(id identity, exists bool, change topology.Change) error {
	if _, twice := r.defined[id]; exists && !twice && r.entry.Err() == nil {
		if _, err := r.table.Check(change); err != nil {
			r.list(r.refuse(err).Error() + ", so the existing one stays as it is")
			return nil
		}
	}
	return r.try(id, change)
}

// warnings looks at what the import changed, once all its exchanges exist.
func (r *dryRun) warnings() (all []string) {
	for _, change := range slices.Concat(r.before, r.queues) {
		var kind, vhost, name string
		var settings amqp.Table
		switch c := change.(type) {
		case topology.PutPolicy:
			kind, vhost, name, settings = "policy", c.Policy.VHost, c.Policy.Name, c.Policy.Definition
		case topology.DeclareExchange:
			kind, vhost, name, settings = "exchange", c.Exchange.VHost, c.Exchange.Name, c.Exchange.Arguments
		case topology.DeclareQueue:
			kind, vhost, name, settings = "queue", c.VHost, c.Name, c.Arguments
		}
		for _, warning := range r.table.Warnings(vhost, settings) {
			all = append(all, fmt.Sprintf("%s %+q in vhost %+q: %s", kind, name, vhost, warning))
		}
	}
	return all[:min(len(all), maxListed)]
}

func (r *dryRun) refuse(err error) error {
	problem := err.Error()
	if refusal, ok := errors.AsType[*errs.Error](err); ok {
		problem = refusal.Text
	}
	return &Error{Entry: r.entry.String(), Problem: problem}
}

// leaveOut lists something of the current entry that is not imported.
func (r *dryRun) leaveOut(why string, args ...any) {
	r.list(r.entry.String() + ": " + fmt.Sprintf(why, args...) + ", so it was left out")
}

func (r *dryRun) list(sentence string) {
	if len(r.unsupported) < maxListed {
		r.unsupported = append(r.unsupported, sentence)
	} else {
		r.unlisted++
	}
}
