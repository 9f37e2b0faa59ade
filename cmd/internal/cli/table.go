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

// listing is the flags of a list of things that belong to virtual hosts.
type listing struct {
	Vhost string `placeholder:"NAME" help:"Only this virtual host."`
	report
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

func (r *report) show(ctx context.Context, path string, columns []column) error {
	body, err := r.call(ctx, http.MethodGet, path, nil)
	if err != nil {
		return err
	}
	objects, err := decode[[]object](body)
	if err != nil {
		return err
	}
	if r.JSON {
		return printJSON(body)
	}
	rows := make([][]string, len(objects))
	for i, o := range objects {
		for _, column := range columns {
			rows[i] = append(rows[i], cell(o.field(column.field)))
		}
	}
	slices.SortFunc(rows, slices.Compare)
	var headings []string
	for _, column := range columns {
		headings = append(headings, column.heading)
	}
	return printTable(headings, rows)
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
