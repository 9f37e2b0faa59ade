package cli

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/trefoil-mq/trefoil/cmd/internal/migrate"
)

// shownLines is how many lines a part of the report has. A last one counts the rest.
const shownLines = 20

func printSome(heading string, lines []string) {
	if len(lines) > 0 {
		fmt.Println("  " + heading)
	}
	for _, line := range lines[:min(len(lines), shownLines)] {
		fmt.Println("    " + printable(line))
	}
	if len(lines) > shownLines {
		fmt.Printf("    and %d more\n", len(lines)-shownLines)
	}
}

func comma(n uint64) string { return humanize.Comma(int64(n)) }

func printPlan(p *migrate.Plan) {
	fmt.Printf("From %s to %s.\n\nDefinitions\n", p.Source.URL.Host, p.Destination.URL.Host)
	created, replaced := map[string][]string{}, []string{}
	for _, change := range p.Definitions.Changes {
		if change.Creates {
			created[change.Kind] = append(created[change.Kind], cell(string(change.Name)))
		} else {
			replaced = append(replaced, strings.TrimPrefix(change.String(), "replace "))
		}
	}
	var kinds []string
	for _, kind := range slices.Sorted(maps.Keys(created)) {
		kinds = append(kinds, fmt.Sprintf("%s: %d%s", kind, len(created[kind]), examples(kind, created[kind])))
	}
	if p.Definitions.Changed == 0 {
		fmt.Println("  Nothing needs to change.")
	}
	printSome("To be created:", kinds)
	printSome("Different, and to be replaced:", replaced)
	printAll("Left out:", p.Definitions.Unsupported)
	printSome("Warnings:", p.Definitions.Warnings)
	if len(created["shovel"])+len(created["federation upstream"]) > 0 {
		fmt.Println("  Shovels and federation start at once. Those of the source go on too, until you delete them there.")
	}
	printBacklogs(p)
	printClients(p.Clients)
}

// printAll is for what nobody should have to find out later.
func printAll(heading string, lines []string) {
	for part := range slices.Chunk(lines, shownLines) {
		printSome(heading, part)
	}
}

func examples(kind string, names []string) string {
	const most = 5
	switch {
	case kind == "binding" || strings.HasSuffix(kind, "permission"):
		return ""
	case len(names) > most:
		return " (" + strings.Join(names[:most], ", ") + ", ...)"
	}
	return " (" + strings.Join(names, ", ") + ")"
}

func printBacklogs(p *migrate.Plan) {
	var messages, bytes uint64
	var largest, stranded []string
	for _, q := range slices.SortedStableFunc(slices.Values(p.Backlogs), func(a, b migrate.Backlog) int { return cmp.Compare(b.Messages(), a.Messages()) }) {
		subject := fmt.Sprintf("queue %q in vhost %q", q.Name, q.VHost)
		if messages, bytes = messages+q.Messages(), bytes+q.Bytes; q.Messages() > 0 {
			largest = append(largest, fmt.Sprintf("%s: %s (%s)", subject, comma(q.Messages()), humanize.IBytes(q.Bytes)))
		}
		for _, sentence := range q.Stranded() {
			stranded = append(stranded, subject+": "+sentence)
		}
	}
	for _, x := range p.Delayed {
		stranded = append(stranded, fmt.Sprintf("exchange %q in vhost %q: %d delayed: run again once they are due", x.Name, x.VHost, x.Delayed))
	}
	fmt.Printf("\nMessages\n  %s wait in %d of %d queues, with %s.\n", comma(messages), len(largest), len(p.Backlogs), humanize.IBytes(bytes))
	printSome("The most are in:", largest)
	printAll("Not carried:", stranded)
}

func printClients(clients []migrate.Client) {
	var lines []string
	for _, c := range clients {
		line := fmt.Sprintf("%s, user %q in vhost %q", strings.TrimSpace(c.Label+" "+c.Name), c.User, c.VHost)
		if c.Publishes {
			line += ", publishes"
		}
		if c.Consumes {
			line += ", consumes"
		}
		lines = append(lines, line)
	}
	if fmt.Println("\nClients"); lines == nil {
		fmt.Println("  None is connected to the source.")
	}
	printSome(fmt.Sprintf("Still connected to the source: %d", len(lines)), lines)
	fmt.Println()
}

// showMigration writes a line whenever there is news, until stop is called.
func showMigration(p *migrate.Plan) (stop func()) {
	const interval = 2 * time.Second
	var total uint64
	for _, q := range p.Backlogs {
		if q.Obstacle() == "" {
			total += q.Ready
		}
	}
	stopped, done := make(chan struct{}), make(chan struct{})
	go func() {
		defer close(done)
		for last := (migrate.Progress{}); ; {
			select {
			case <-time.After(interval):
			case <-stopped:
				return
			}
			now := p.Progress()
			line := fmt.Sprintf("Moved %s of %s messages, %s a second.", comma(now.Moved), comma(max(total, now.Moved)), comma((now.Moved-last.Moved)/uint64(interval/time.Second)))
			if now.Publishers > 0 {
				line += fmt.Sprintf(" Publishers still on the source: %d.", now.Publishers)
			}
			if now.Trouble != "" {
				line += " Waiting: " + printable(now.Trouble)
			}
			if now != last {
				fmt.Fprintln(os.Stderr, line)
			}
			last = now
		}
	}()
	return func() { close(stopped); <-done }
}

// printOutcomes leaves out the queues that were empty all along.
func printOutcomes(outcomes []migrate.Outcome) error {
	var total migrate.Outcome
	var rows [][]string
	var reasons []string
	row := func(vhost, queue string, o *migrate.Outcome) []string {
		return []string{vhost, queue, comma(o.Before), comma(o.Moved), comma(o.Left), comma(o.Arrived)}
	}
	for _, o := range outcomes {
		if o.Before+o.Moved+o.Left+o.Arrived > 0 {
			rows = append(rows, row(cell(string(o.VHost)), cell(string(o.Name)), &o))
		}
		for _, reason := range o.Reasons {
			reasons = append(reasons, fmt.Sprintf("Left in %q in vhost %q: %s", o.Name, o.VHost, reason))
		}
		total.Copied = total.Copied || o.Copied
		total.Before, total.Moved, total.Left = total.Before+o.Before, total.Moved+o.Moved, total.Left+o.Left
		total.Arrived, total.Repeats = total.Arrived+o.Arrived, total.Repeats+o.Repeats
	}
	fmt.Println()
	if err := printTable([]string{"VHOST", "QUEUE", "SOURCE BEFORE", "MOVED", "SOURCE NOW", "DESTINATION NOW"}, append(rows, row("Total", "", &total))); err != nil {
		return err
	}
	if fmt.Println(); total.Repeats > 0 {
		fmt.Printf("%s of the moved messages had been delivered before, so the destination may have them twice.\n", comma(total.Repeats))
	}
	for _, reason := range reasons {
		fmt.Println(printable(reason))
	}
	if total.Left > 0 {
		return fmt.Errorf("messages left at the source: %s", comma(total.Left))
	}
	if len(reasons) > 0 {
		return errors.New("not everything was carried over")
	}
	if total.Copied {
		fmt.Println("Streams were copied, and stay at the source too. They do not count as left.")
	}
	_, err := fmt.Println("Nothing is left at the source.")
	return err
}
