package cli

import (
	"cmp"
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// rowChoice is the flags that pick and order the rows of a list.
type rowChoice struct {
	Filter  []string `sep:"none" placeholder:"TEXT" help:"Only rows that have this text, or that meet a condition on a column, such as 'ready>100', state=running or name~^orders."`
	Sort    string   `placeholder:"COLUMN" help:"Order by this column: the largest number first, and text from A to Z."`
	Reverse bool     `help:"Turn the order round."`
	Limit   uint     `placeholder:"N" help:"Only the first N rows."`
}

// row is one object of a list, with the cells that show it.
type row struct {
	source json.RawMessage
	values []any // of the columns' fields
	cells  []string
}

var condition = regexp.MustCompile(`^\s*([\w/() -]+?)\s*(>=|<=|!=|=|>|<|~)\s*(.*?)\s*$`)

func (c *rowChoice) choose(columns []column, rows []row) ([]row, error) {
	for _, filter := range c.Filter {
		passes, err := parseFilter(columns, filter)
		if err != nil {
			return nil, fmt.Errorf("--filter %q: %w", filter, err)
		}
		rows = slices.DeleteFunc(rows, func(r row) bool { return !passes(r) })
	}
	slices.SortFunc(rows, func(a, b row) int { return slices.Compare(a.cells, b.cells) })
	if c.Sort != "" {
		at, err := findColumn(columns, c.Sort)
		if err != nil {
			return nil, fmt.Errorf("--sort: %w", err)
		}
		slices.SortStableFunc(rows, func(a, b row) int { return compareAt(at, a, b) })
	}
	if c.Reverse {
		slices.Reverse(rows)
	}
	if c.Limit > 0 {
		rows = rows[:min(c.Limit, uint(len(rows)))]
	}
	return rows, nil
}

// compareAt puts the rows without a value last.
func compareAt(column int, a, b row) int {
	x, isNumber := numberOf(a.values[column])
	y, isAlso := numberOf(b.values[column])
	switch {
	case (a.values[column] == nil) != (b.values[column] == nil):
		return map[bool]int{true: 1, false: -1}[a.values[column] == nil]
	case isNumber && isAlso:
		return cmp.Compare(y, x)
	}
	return cmp.Compare(a.cells[column], b.cells[column])
}

func numberOf(value any) (float64, bool) {
	number, _ := value.(json.Number)
	n, err := number.Float64()
	return n, err == nil
}

// findColumn takes a heading in any case, and also without its unit.
func findColumn(columns []column, name string) (int, error) {
	var headings []string
	for i, c := range columns {
		heading := strings.ToLower(c.heading)
		bare := strings.TrimSuffix(strings.TrimSuffix(strings.TrimSuffix(heading, " (ms)"), "/s"), " b")
		if wanted := strings.ToLower(strings.ReplaceAll(name, "-", " ")); wanted == heading || wanted == bare || name == c.field {
			return i, nil
		}
		headings = append(headings, strings.ReplaceAll(bare, " ", "-"))
	}
	return 0, fmt.Errorf("there is no column %q: choose among %s", name, strings.Join(headings, ", "))
}

func parseFilter(columns []column, filter string) (func(row) bool, error) {
	parts := condition.FindStringSubmatch(filter)
	if parts == nil || strings.Contains(filter, " -> ") { // That is the name of a connection.
		return func(r row) bool {
			return slices.ContainsFunc(r.cells, func(cell string) bool { return strings.Contains(strings.ToLower(cell), strings.ToLower(filter)) })
		}, nil
	}
	at, err := findColumn(columns, parts[1])
	if err != nil {
		return nil, err
	}
	operator, wanted := parts[2], parts[3]
	text := func(r row) string {
		if value, ok := r.values[at].(string); ok {
			return value
		}
		return r.cells[at]
	}
	switch operator {
	case "~":
		pattern, err := regexp.Compile(wanted)
		return func(r row) bool { return pattern.MatchString(text(r)) }, err
	case "=", "!=":
		return func(r row) bool { return (text(r) == wanted) == (operator == "=") }, nil
	}
	bound, err := strconv.ParseFloat(wanted, 64)
	if err != nil {
		return nil, fmt.Errorf("%s needs a number", operator)
	}
	return func(r row) bool {
		n, ok := numberOf(r.values[at])
		return ok && (n == bound && strings.HasSuffix(operator, "=") || n > bound && operator[0] == '>' || n < bound && operator[0] == '<')
	}, nil
}
