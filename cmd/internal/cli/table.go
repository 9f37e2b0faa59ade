package cli

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"
)

// object is one JSON object of an answer.
type object map[string]any

// A column shows one field. A dotted field reaches into nested objects.
type column struct{ heading, field string }

// report is the flags of a command that prints what the API returns.
type report struct {
	JSON bool `help:"Print the API's JSON, with every field, in place of a table."`
	remote
}

// inVhosts is the flags of a report on things that belong to virtual hosts.
type inVhosts struct {
	Vhost string `placeholder:"NAME" help:"Only this virtual host."`
	report
}

// tabular is the flags of a list.
type tabular struct {
	rowChoice
	watch
	report
}

// listing is the flags of a list of things that belong to virtual hosts.
type listing struct {
	Vhost string `placeholder:"NAME" help:"Only this virtual host."`
	tabular
}

// list shows a collection that the API narrows by a virtual host after its name.
func (l *listing) list(ctx context.Context, collection string, columns ...column) error {
	if l.Vhost == "" {
		return l.show(ctx, apiPath(collection), columns)
	}
	return about(named("vhost", l.Vhost), l.show(ctx, apiPath(collection, l.Vhost), columns))
}

// listBelowVhost shows a collection that the API has below each virtual host.
func (l *listing) listBelowVhost(ctx context.Context, collection string, columns ...column) error {
	if l.Vhost == "" {
		return l.show(ctx, apiPath(collection), columns)
	}
	return about(named("vhost", l.Vhost), l.show(ctx, apiPath("vhosts", l.Vhost, collection), columns))
}

func (t *tabular) show(ctx context.Context, path string, columns []column) error {
	return t.repeat(ctx, func() (func() error, error) {
		rows, err := t.fetch(ctx, path, columns)
		if err != nil {
			return nil, err
		}
		if t.JSON {
			return func() error { return printSources(rows) }, nil
		}
		return func() error { return printRows(columns, rows) }, nil
	})
}

func (t *tabular) fetch(ctx context.Context, path string, columns []column) ([]row, error) {
	body, err := t.call(ctx, http.MethodGet, path, nil)
	if err != nil {
		return nil, err
	}
	sources, err := decode[[]json.RawMessage](body)
	if err != nil {
		return nil, err
	}
	rows := make([]row, len(sources))
	for i, source := range sources {
		o, err := decode[object](source)
		if err != nil {
			return nil, err
		}
		rows[i] = rowOf(o, columns)
		rows[i].source = source
	}
	return t.choose(columns, rows)
}

func rowOf(o object, columns []column) (r row) {
	for _, column := range columns {
		value := o.field(column.field)
		r.values, r.cells = append(r.values, value), append(r.cells, cell(value))
	}
	return r
}

func printRows(columns []column, rows []row) error {
	var headings []string
	for _, column := range columns {
		headings = append(headings, column.heading)
	}
	cells := make([][]string, len(rows))
	for i := range rows {
		cells[i] = rows[i].cells
	}
	return printTable(headings, cells)
}

func printSources(rows []row) error {
	sources := make([][]byte, len(rows))
	for i := range rows {
		sources[i] = rows[i].source
	}
	return printJSON(slices.Concat([]byte("["), bytes.Join(sources, []byte(",")), []byte("]")))
}

func (o object) field(path string) any {
	name, rest, nested := strings.Cut(path, ".")
	if !nested {
		return o[name]
	}
	inner, _ := o[name].(map[string]any)
	return object(inner).field(rest)
}

// cell is a value on one line. Text that would not be read back as it is comes in quotes, with escapes.
func cell(value any) string {
	switch value := value.(type) {
	case nil:
		return "-"
	case bool:
		return map[bool]string{true: "yes", false: "no"}[value]
	case string:
		ambiguous := value == "" || value == "-" || value[0] == '"' || strings.TrimSpace(value) != value || strings.Contains(value, "  ")
		if ambiguous || printable(value) != value {
			return strconv.Quote(value)
		}
		return value
	case []any:
		return joinCells(value)
	case map[string]any:
		if len(value) == 0 {
			return "-"
		}
	}
	var text strings.Builder
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(value) // It came from JSON.
	return printable(strings.TrimSpace(text.String()))
}

func joinCells(values []any) string {
	if len(values) == 0 {
		return "-"
	}
	cells := make([]string, len(values))
	for i, value := range values {
		cells[i] = cell(value)
	}
	return strings.Join(cells, ",")
}

func printTable(headings []string, rows [][]string) error {
	var text bytes.Buffer
	const gap = 2
	table := tabwriter.NewWriter(&text, 0, 0, gap, ' ', 0)
	for _, row := range slices.Concat([][]string{headings}, rows) {
		fmt.Fprintln(table, strings.Join(row, "\t"))
	}
	_ = table.Flush() // A buffer takes everything.
	_, err := text.WriteTo(os.Stdout)
	return err
}

func indentJSON(body []byte) ([]byte, error) {
	var text bytes.Buffer
	if err := json.Indent(&text, bytes.TrimSpace(body), "", "  "); err != nil {
		return nil, fmt.Errorf("the answer is not the management API's (%w): check --node", err)
	}
	return append(printableJSON(text.String()), '\n'), nil
}

func printJSON(body []byte) error {
	text, err := indentJSON(body)
	if err == nil {
		_, err = os.Stdout.Write(text)
	}
	return err
}
