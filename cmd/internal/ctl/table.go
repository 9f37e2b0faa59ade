package ctl

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"unicode"
)

// cell is one value, as a table shows it and as JSON does.
type cell struct {
	text  string
	value any
}

// column makes a cell of an object of the API.
type column func(object) cell

// table is what a list command can show.
type table struct {
	// fields are the columns that show the API's field of their name.
	fields  string
	special map[string]column
	shown   string // unless others are named
	// streamed tables print nothing at all if they are empty.
	streamed, headless bool
}

// field shows nothing for what the API lacks, as RabbitMQ does for what does not apply.
func field(path string) column {
	return func(o object) cell { return cell{plain(o.at(path)), cmp.Or(o.at(path), any(""))} }
}

func constant(value string) column { return func(object) cell { return cell{value, value} } }

// asJSON shows a value as JSON text, even within JSON.
func asJSON(path string) column {
	return func(o object) cell { return cell{encode(o.at(path)), encode(o.at(path))} }
}

func encode(value any) string {
	var text bytes.Buffer
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(value) // It came from JSON.
	return strings.TrimSpace(text.String())
}

func plain(value any) string {
	switch value := value.(type) {
	case nil:
		return ""
	case []any:
		return "[" + strings.Join(each(value, plain), ", ") + "]"
	}
	return fmt.Sprint(value)
}

func each[T, U any](values []T, convert func(T) U) []U {
	converted := make([]U, len(values))
	for i, value := range values {
		converted[i] = convert(value)
	}
	return converted
}

// escape writes control characters in octal, as RabbitMQ does, so that a name stays one cell of one line.
func escape(text string) string {
	var escaped strings.Builder
	for _, c := range text {
		if unicode.IsControl(c) {
			fmt.Fprintf(&escaped, `\%o`, c)
		} else {
			escaped.WriteRune(c)
		}
	}
	return escaped.String()
}

// fieldTable shows arguments or properties as Erlang's terms.
func fieldTable(path string) column {
	return func(o object) cell {
		fields, _ := o.at(path).(map[string]any)
		return cell{term(fields), typedFields(fields)}
	}
}

func term(value any) string {
	switch value := value.(type) {
	case nil:
		return "undefined"
	case string:
		return encode(value)
	case []any:
		return "[" + strings.Join(each(value, term), ",") + "]"
	case map[string]any:
		pairs := each(slices.Sorted(maps.Keys(value)), func(key string) string { return "{" + term(key) + "," + term(value[key]) + "}" })
		return "[" + strings.Join(pairs, ",") + "]"
	}
	return fmt.Sprint(value)
}

func typedFields(fields map[string]any) [][]any {
	return each(slices.Sorted(maps.Keys(fields)), func(key string) []any {
		switch value := fields[key].(type) {
		case string:
			return []any{key, "longstr", value}
		case bool:
			return []any{key, "bool", value}
		case map[string]any:
			return []any{key, "table", typedFields(value)}
		case json.Number:
			if _, err := value.Int64(); err != nil {
				return []any{key, "double", value}
			}
			return []any{key, "long", value}
		}
		return []any{key, "array", fields[key]}
	})
}

// columns returns those that are asked for, which may have commas between them.
func (t table) columns(asked []string) (names []string, columns []column, err error) {
	names = strings.FieldsFunc(cmp.Or(strings.Join(asked, " "), t.shown), func(c rune) bool { return c == ',' || c == ' ' })
	for _, name := range names {
		switch {
		case t.special[name] != nil:
			columns = append(columns, t.special[name])
		case slices.Contains(strings.Fields(t.fields+" "+t.shown), name):
			columns = append(columns, field(name))
		default:
			return nil, nil, fail(usage, "Info key(s) %s are not supported", name)
		}
	}
	return names, columns, nil
}

// show prints what fetch returns, in the columns that are asked for.
func (r *run) show(t table, asked []string, fetch func() ([]object, error)) error {
	names, columns, err := t.columns(asked)
	if err != nil {
		return err
	}
	objects, err := fetch()
	if err != nil {
		return err
	}
	rows := each(objects, func(o object) []cell { return each(columns, func(c column) cell { return c(o) }) })
	var out bytes.Buffer
	if r.Formatter == "json" {
		writeJSON(&out, names, rows, t.streamed)
	} else {
		r.writeLines(&out, t, names, rows)
	}
	_, err = out.WriteTo(r.Out)
	return err
}

func writeJSON(out *bytes.Buffer, names []string, rows [][]cell, streamed bool) {
	if len(rows) == 0 && !streamed {
		fmt.Fprintln(out, "[]")
		return
	}
	fmt.Fprintln(out, "[")
	for i, row := range rows {
		pairs := make([]string, len(row))
		for j, c := range row {
			pairs[j] = encode(names[j]) + ":" + encode(c.value)
		}
		fmt.Fprintf(out, "%s{%s}\n", ","[:min(i, 1)], strings.Join(pairs, ","))
	}
	fmt.Fprintln(out, "]")
}

func (r *run) writeLines(out *bytes.Buffer, t table, names []string, rows [][]cell) {
	line := func(texts []string) { fmt.Fprintln(out, strings.Join(each(texts, escape), "\t")) }
	headers := !r.Silent && !r.NoTableHeaders && !t.headless
	if r.Formatter == "csv" {
		headers, line = true, func(texts []string) {
			fmt.Fprintln(out, strings.Join(each(texts, func(text string) string { return `"` + strings.ReplaceAll(escape(text), `"`, `""`) + `"` }), ","))
		}
	}
	if len(rows) == 0 && !t.streamed {
		fmt.Fprintln(out)
	} else if len(rows) > 0 && headers {
		line(names)
	}
	for _, row := range rows {
		line(each(row, func(c cell) string { return c.text }))
	}
}

func (r *run) printJSON(value object) error {
	_, err := fmt.Fprintln(r.Out, encode(value))
	return err
}
