package definitions

import (
	"context"
	"fmt"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/trefoil-mq/trefoil/internal/jsondoc"
	"github.com/trefoil-mq/trefoil/internal/topology"
	"github.com/trefoil-mq/trefoil/routing"
)

// MaxBytes bounds a document. It has room for some 100,000 queues with a binding each.
const MaxBytes = 64 << 20

// maxValues bounds a document's JSON values, at more than MaxBytes of queues and bindings have.
const maxValues = 5_000_000

// parallelDeclarations is how many queues or bindings are submitted at once, so that they share the catalog's commits.
const parallelDeclarations = 128

// Target is the cluster that takes an import.
type Target struct {
	Table  *routing.Table
	Submit func(context.Context, topology.Change) (topology.Result, error)
	// KeepExisting leaves out, and lists, whatever would replace something that the cluster has.
	KeepExisting bool
}

// Report says what an import did.
type Report struct {
	// Changed counts what was created or altered.
	Changed int `json:"changed"`
	// Unsupported has a sentence for each entry or field that was left out. It is never nil.
	Unsupported []string `json:"unsupported"`
	// Warnings has a sentence for each thing that was imported, but will not work as asked.
	Warnings []string `json:"warnings,omitempty"`
	// Changes lists what Changed counts. Only a preview has it.
	Changes []Change `json:"changes,omitempty"`
}

// Error is a mistake in the document. Nothing was changed.
type Error struct {
	Entry   string // such as: queues[2] "orders" on line 14; empty for the document as a whole
	Problem string
}

func (e *Error) Error() string {
	if e.Entry == "" {
		return e.Problem
	}
	return e.Entry + ": " + e.Problem
}

// Import loads a document into the cluster, or into one vhost if that is not empty. After any error
// but an *Error a part may have been loaded, and importing again completes it.
func Import(ctx context.Context, target Target, data []byte, vhost string) (Report, error) {
	document, err := parse(data)
	if err != nil {
		return Report{}, err
	}
	// An empty batch returns once this node's table is up to date.
	if _, err := target.Submit(ctx, topology.ChangeSet{}); err != nil {
		return Report{}, err
	}
	r := newDryRun(target.Table.Clone(), vhost)
	if target.KeepExisting {
		r.kept = target.Table
	}
	if err := r.read(document); err != nil {
		return Report{}, err
	}
	if err := target.perform(ctx, r); err != nil {
		return Report{}, fmt.Errorf("the import stopped part way, and can be repeated: %w", err)
	}
	return r.report(), nil
}

// Preview says what Import would do to the table, and does nothing.
func Preview(table *routing.Table, data []byte, vhost string) (Report, error) {
	document, err := parse(data)
	if err != nil {
		return Report{}, err
	}
	r := newDryRun(table.Clone(), vhost)
	if err := r.read(document); err != nil {
		return Report{}, err
	}
	report := r.report()
	for _, change := range slices.Concat(r.before, r.queues, r.bindings, r.after) {
		report.Changes = append(report.Changes, describeChange(table, change))
	}
	return report, nil
}

func parse(data []byte) (*jsondoc.Object, error) {
	if len(data) > MaxBytes {
		return nil, &Error{Problem: fmt.Sprintf("the document has more than %d MiB: split it by vhost", MaxBytes>>20)}
	}
	document, err := jsondoc.Parse(data, maxValues)
	if err != nil {
		return nil, &Error{Problem: err.Error()}
	}
	return document, nil
}

func (r *dryRun) report() Report {
	return Report{Changed: len(r.before) + len(r.queues) + len(r.bindings) + len(r.after), Unsupported: r.unsupported, Warnings: r.warnings()}
}

func (t Target) perform(ctx context.Context, r *dryRun) error {
	if err := t.submitInBatches(ctx, r.before); err != nil {
		return err
	}
	if err := t.submitInParallel(ctx, r.queues); err != nil {
		return err
	}
	if err := t.submitInParallel(ctx, r.bindings); err != nil {
		return err
	}
	return t.submitInBatches(ctx, r.after)
}

func (t Target) submitInParallel(ctx context.Context, changes []topology.Change) error {
	declarations, declaring := errgroup.WithContext(ctx)
	declarations.SetLimit(parallelDeclarations)
	for _, change := range changes {
		declarations.Go(func() error {
			if err := declaring.Err(); err != nil {
				return err
			}
			_, err := t.Submit(declaring, change)
			return err
		})
	}
	return declarations.Wait()
}

func (t Target) submitInBatches(ctx context.Context, changes []topology.Change) error {
	const framing = 16 // bytes around each change, and around all
	for len(changes) > 0 {
		n, size := 0, framing
		for ; n < len(changes); n++ {
			if size += len(topology.MarshalChange(changes[n])) + framing; size > topology.MaxBatchBytes && n > 0 {
				break
			}
		}
		if _, err := t.Submit(ctx, topology.ChangeSet{Changes: changes[:n]}); err != nil {
			return err
		}
		changes = changes[n:]
	}
	return nil
}
