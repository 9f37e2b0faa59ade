package cli

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/trefoil-mq/trefoil/broker/definitions"
	"github.com/trefoil-mq/trefoil/internal/backup"
)

// parallelRestores is how many queues are filled at once, each with a batch in memory.
const parallelRestores = 4

type restoreCommand struct {
	File   string `arg:"" help:"The backup, or - for standard input."`
	Verify bool   `help:"Only check the file and list what it holds. No cluster is needed."`
	part
	AsVhost   string `placeholder:"NAME" help:"Restore --vhost under this name."`
	AsQueue   string `placeholder:"NAME" help:"Restore --queue under this name, without its bindings."`
	Append    bool   `help:"Add to queues that hold messages already."`
	Overwrite bool   `help:"Replace users, policies and other definitions that differ."`
	Links     bool   `help:"Also restore shovels and federation upstreams, which then begin to move messages."`
	remote
}

func (restoreCommand) Help() string {
	return `The whole file is checked before anything changes. Each queue remembers how far it has been restored, so after an interruption the same command goes on, and doubles nothing.

Examples:

	trefoil restore monday.trefoil --verify
	trefoil restore monday.trefoil
	trefoil restore monday.trefoil --vhost shop --queue orders --as-queue orders.monday`
}

func (c *restoreCommand) Run(ctx context.Context) error {
	if c.AsVhost != "" && c.vhost() == "" || c.AsQueue != "" && c.Queue == "" {
		return errors.New("--as-vhost needs --vhost, and --as-queue needs --queue")
	}
	file, err := c.openFile(ctx)
	if err != nil {
		return err
	}
	defer file.Close()
	defer context.AfterFunc(ctx, func() { file.Close() })()
	index, err := backup.Verify(bufio.NewReaderSize(file, backup.BatchBytes/16))
	if err != nil {
		return fmt.Errorf("%q is refused, and nothing was changed: %w", c.File, cmp.Or(context.Cause(ctx), err))
	}
	part := definitions.Part{VHost: c.vhost(), Queue: c.Queue, AsVHost: c.AsVhost, AsQueue: c.AsQueue}
	r := restoreRun{restoreCommand: c, file: file}
	if r.definitions, r.links, err = part.Of(index.Header.GetDefinitions()); err != nil {
		return fmt.Errorf("%q: %w", c.File, err)
	}
	if part.Links = true; c.Links {
		r.withLinks, _, _ = part.Of(index.Header.GetDefinitions())
	}
	for _, section := range index.Sections {
		if part.Covers(section.VHost, section.Name) {
			section.VHost, section.Name = cmp.Or(c.AsVhost, section.VHost), cmp.Or(c.AsQueue, section.Name)
			r.targets = append(r.targets, &target{Section: section})
			r.total.Add(section.Tally)
		}
	}
	if c.Verify {
		return r.list(index)
	}
	return r.run(ctx)
}

// openFile copies a pipe to a private file that has no name, since a backup is read twice.
func (c *restoreCommand) openFile(ctx context.Context) (*os.File, error) {
	source := os.Stdin
	if c.File != "-" {
		var err error
		if source, err = os.Open(c.File); err != nil {
			return nil, err
		}
	}
	if info, err := source.Stat(); err != nil || info.Mode().IsRegular() || c.Verify {
		return source, err
	}
	copied, err := os.CreateTemp("", "trefoil-restore-")
	if err != nil {
		return nil, err
	}
	_, err = unlessInterrupted(ctx, func() ([]byte, error) {
		if err := os.Remove(copied.Name()); err != nil {
			return nil, err
		}
		_, err := io.Copy(copied, source)
		return nil, err
	})
	if err != nil {
		return nil, fmt.Errorf("cannot keep a copy of the input to check it: %w: set TMPDIR to a folder with room", err)
	}
	_, err = copied.Seek(0, io.SeekStart)
	return copied, err
}

type restoreRun struct {
	*restoreCommand
	file                   *os.File
	definitions, withLinks []byte
	links                  int
	targets                []*target
	total                  backup.Tally
}

// target is a section under the name that it is to have, and its queue's latest answer.
type target struct {
	backup.Section
	reached struct {
		Claimed            bool
		Position, Messages uint64
	}
}

func (t *target) String() string { return fmt.Sprintf("queue %q in vhost %q", t.Name, t.VHost) }

func (r *restoreRun) list(index *backup.Index) error {
	var rows [][]string
	for _, t := range r.targets {
		rows = append(rows, []string{cell(t.VHost), cell(t.Name), comma(t.Messages)})
	}
	slices.SortFunc(rows, slices.Compare)
	if err := printTable([]string{"VHOST", "QUEUE", "MESSAGES"}, rows); err != nil {
		return err
	}
	_, err := fmt.Printf("\nThe backup of %s is sound. Queues: %s  Messages: %s\n",
		time.UnixMilli(index.Header.GetBeganAt()).UTC().Format(time.RFC3339), comma(uint64(len(r.targets))), comma(r.total.Messages))
	return err
}

func (r *restoreRun) run(ctx context.Context) error {
	r.targets = slices.DeleteFunc(r.targets, func(t *target) bool { return t.Items() == 0 })
	if err := r.checkRoom(ctx); err != nil {
		return fmt.Errorf("nothing was changed: %w", err)
	}
	var earlier uint64
	for _, t := range r.targets {
		if t.Pieces == 0 {
			earlier += t.reached.Position - min(t.reached.Position, t.Keys)
		} else if t.reached.Claimed {
			earlier += min(t.reached.Messages, t.Messages)
		}
	}
	if err := r.define(ctx, r.definitions, true); err != nil {
		return err
	}
	// Every queue is claimed before any is filled, since a restored message may at once be dead-lettered into another.
	err := r.each(ctx, func(ctx context.Context, t *target) error { return r.step(ctx, t, true, nil) })
	if err == nil {
		progress := showProgress("Restored", r.total.Messages)
		err = r.each(ctx, func(ctx context.Context, t *target) error { return r.fill(ctx, t, progress) })
		progress.stop()
	}
	if err == nil && r.Links && r.links > 0 {
		err = r.define(ctx, r.withLinks, false)
	}
	if err != nil {
		return fmt.Errorf("the restore stopped part way, and the same command goes on from there: %w", err)
	}
	return r.summarise(earlier)
}

// checkRoom asks the queues that exist how far they are, and refuses to mix the backup with other messages.
func (r *restoreRun) checkRoom(ctx context.Context) error {
	status, err := r.status(ctx)
	if err != nil {
		return err
	}
	if status.FormatLevel < 2 {
		return fmt.Errorf("a restore needs format level 2: %s", cmp.Or(status.FormatPending, "upgrade every node"))
	}
	return r.each(ctx, func(ctx context.Context, t *target) error {
		switch err := r.step(ctx, t, false, nil); {
		case err != nil && !isNotFound(err):
			return err
		case !t.reached.Claimed && t.reached.Messages > 0 && !r.Append:
			return fmt.Errorf("%s is not empty (messages: %s), and the backup may have the same: purge it, or use --as-queue, --as-vhost or --append",
				t, comma(t.reached.Messages))
		}
		return nil
	})
}

func (r *restoreRun) define(ctx context.Context, document []byte, report bool) error {
	body, err := r.call(ctx, http.MethodPost, apiPath("restore")+fmt.Sprintf("?report=true&overwrite=%t", r.Overwrite), document)
	if err != nil {
		return about("the definitions", err)
	}
	outcome, err := decode[definitions.Report](body)
	for _, sentence := range outcome.Unsupported {
		if report {
			fmt.Fprintln(os.Stderr, "Not restored:", printable(sentence))
		}
	}
	return err
}

func (r *restoreRun) each(ctx context.Context, work func(context.Context, *target) error) error {
	working, ctx := errgroup.WithContext(ctx)
	working.SetLimit(parallelRestores)
	for _, t := range r.targets {
		working.Go(func() error { return cmp.Or(ctx.Err(), work(ctx, t)) })
	}
	return working.Wait()
}

func (r *restoreRun) step(ctx context.Context, t *target, claim bool, batch []byte) error {
	path := apiPath("restore", t.VHost, t.Name) + fmt.Sprintf("?source=%d&claim=%t", t.Source, claim)
	return about(t.String(), r.persist(ctx, func() error {
		body, err := r.call(ctx, http.MethodPost, path, batch)
		if err != nil {
			return err
		}
		return decodeInto(body, &t.reached)
	}))
}

var errGap = errors.New("a batch was lost on its way")

// fill goes through the section again if a node died with a batch that it had yet to commit.
func (r *restoreRun) fill(ctx context.Context, t *target, progress *progress) error {
	for shown, tries := uint64(0), 0; t.reached.Position < t.Items(); tries++ {
		from := t.reached.Position
		err := t.Batches(r.file, func(batch []byte) error {
			position, tally, _ := backup.Count(batch) // It has been verified.
			if end := position + tally.Items(); end > shown {
				progress.messages.Add(tally.Messages)
				shown = end
			}
			if position+tally.Items() <= from {
				return nil
			}
			if err := r.step(ctx, t, false, batch); err != nil || t.reached.Position >= position {
				return err
			}
			return errGap
		})
		if err == nil || errors.Is(err, errGap) {
			err = r.step(ctx, t, false, nil)
		}
		switch {
		case err != nil:
			return err
		case !t.reached.Claimed:
			return fmt.Errorf("%s was purged, or restored from elsewhere, meanwhile", t)
		case t.reached.Position <= from && tries >= freeRetries:
			return fmt.Errorf("%s: %w", t, errGap)
		}
	}
	return nil
}

func (r *restoreRun) summarise(earlier uint64) error {
	for _, t := range r.targets {
		if t.reached.Messages < t.Messages {
			fmt.Fprintf(os.Stderr, "Of its %s messages, %s holds %s. The rest were consumed, have expired or were over its limit: see `trefoil discarded`.\n",
				comma(t.Messages), t, comma(t.reached.Messages))
		}
	}
	if r.links > 0 && !r.Links {
		fmt.Fprintf(os.Stderr, "Not restored: shovels and federation upstreams (%d), which would take messages from other brokers. Run again with --links for those.\n", r.links)
	}
	if earlier > 0 {
		fmt.Printf("Restored earlier, and not again: %s. To have a queue filled anew, purge it.\n", comma(earlier))
	}
	_, err := fmt.Printf("Restored. Queues with messages: %s  Messages: %s\n", comma(uint64(len(r.targets))), comma(r.total.Messages-earlier))
	return err
}
