// Package listing applies the query parameters that every list of the management API takes:
// columns, sort, sort_reverse, page, page_size, name and use_regex. Fields go by their JSON names.
package listing

import (
	"cmp"
	"context"
	"fmt"
	"net/url"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/trefoil-mq/trefoil/internal/pattern"
	"github.com/trefoil-mq/trefoil/internal/text"
)

// More than a limit is refused. The page sizes are RabbitMQ's.
const (
	defaultPageSize = 100
	maxPageSize     = 500
	maxColumns      = 100
	maxFilterBytes  = 1 << 10
	maxFilterFields = 8
)

// Query is what a request asks of a list.
type Query struct {
	columns        [][]string
	sort           []string
	reverse        bool
	page, pageSize int // page is zero for the whole list
	filter         *pattern.Pattern
	filterBy       [][]string // the fields of which one must match
}

// Error refuses a query. Kind is RabbitMQ's word for it.
type Error struct{ Kind, Reason string }

func (e *Error) Error() string { return e.Reason }

func refuse(kind, format string, args ...any) error {
	return &Error{kind, fmt.Sprintf(format, args...)}
}

// Parse reads a query. As in RabbitMQ, the filter by name counts only together with a page.
func Parse(values url.Values) (q Query, err error) {
	if columns := values.Get("columns"); columns != "" {
		if n := strings.Count(columns, ",") + 1; n > maxColumns {
			return q, refuse("bad_request", "columns names %d fields, expected at most %d", n, maxColumns)
		}
		for column := range strings.SplitSeq(columns, ",") {
			q.columns = append(q.columns, strings.Split(strings.TrimSpace(column), "."))
		}
	}
	if sort := values.Get("sort"); sort != "" {
		q.sort = strings.Split(sort, ".")
	}
	q.reverse = values.Get("sort_reverse") == "true"
	if !values.Has("page") {
		return q, nil
	}
	return q, q.parsePage(values)
}

func (q *Query) parsePage(values url.Values) (err error) {
	if q.page, err = strconv.Atoi(values.Get("page")); err != nil || q.page < 1 {
		return refuse("invalid_pagination_parameters", "page is %q, expected a number from 1", values.Get("page"))
	}
	q.pageSize = defaultPageSize
	if size := values.Get("page_size"); size != "" {
		if q.pageSize, err = strconv.Atoi(size); err != nil || q.pageSize < 1 || q.pageSize > maxPageSize {
			return refuse("invalid_pagination_parameters", "page_size is %q, expected a number from 1 to %d", size, maxPageSize)
		}
	}
	if name := values.Get("name"); name != "" {
		q.filter, err = compileFilter(name, values.Get("use_regex") == "true")
	}
	fields := strings.Split(cmp.Or(values.Get("filter_by"), "name"), ",")
	if len(fields) > maxFilterFields {
		return refuse("bad_request", "filter_by names %d fields, expected at most %d", len(fields), maxFilterFields)
	}
	for _, field := range fields {
		q.filterBy = append(q.filterBy, strings.Split(strings.TrimSpace(field), "."))
	}
	return err
}

func compileFilter(name string, isExpression bool) (*pattern.Pattern, error) {
	if len(name) > maxFilterBytes {
		return nil, refuse("bad_request", "name has %d bytes, expected at most %d", len(name), maxFilterBytes)
	}
	if !isExpression {
		name = regexp.QuoteMeta(strings.TrimSuffix(text.Escape(text.Unescape(name)), text.Mark))
	}
	compiled, err := pattern.Compile("(?i)" + name)
	if err != nil {
		return nil, refuse("bad_request", "name %v", err)
	}
	return &compiled, nil
}

// page is a part of a list.
type page struct {
	FilteredCount int   `json:"filtered_count"`
	ItemCount     int   `json:"item_count"`
	Items         []any `json:"items"`
	Page          int   `json:"page"`
	PageCount     int   `json:"page_count"`
	PageSize      int   `json:"page_size"`
	TotalCount    int   `json:"total_count"`
}

// One returns what to encode for a single object.
func (q Query) One(item any) any {
	if q.columns == nil {
		return item
	}
	return pick(reflect.ValueOf(item), q.columns)
}

// Apply returns what to encode for a list. Items that sort alike keep their order.
func Apply[T any](ctx context.Context, q Query, all []T) (any, error) {
	items := make([]any, 0, len(all))
	for i := range all {
		if err := ctx.Err(); err != nil {
			return nil, err
		}
		if q.admits(&all[i]) {
			items = append(items, &all[i])
		}
	}
	q.order(items)
	if q.page == 0 {
		return q.narrow(items), nil
	}
	p := page{FilteredCount: len(items), Page: q.page, PageSize: q.pageSize, TotalCount: len(all)}
	if p.PageCount = (len(items) + q.pageSize - 1) / q.pageSize; q.page > max(p.PageCount, 1) {
		return nil, refuse("page_out_of_range", "Page out of range, page: %d page size: %d, len: %d", q.page, q.pageSize, len(items))
	}
	p.Items = q.narrow(items[(q.page-1)*q.pageSize : min(q.page*q.pageSize, len(items))])
	p.ItemCount = len(p.Items)
	return p, nil
}

func (q Query) admits(item any) bool {
	return q.filter == nil || slices.ContainsFunc(q.filterBy, func(field []string) bool {
		value := keyOf(lookUp(reflect.ValueOf(item), field)).text
		return q.filter.Match(text.Escape(value[:min(len(value), pattern.LongestName)]))
	})
}

func (q Query) order(items []any) {
	if q.sort != nil {
		keys := make(map[any]sortKey, len(items))
		for _, item := range items {
			keys[item] = keyOf(lookUp(reflect.ValueOf(item), q.sort))
		}
		slices.SortStableFunc(items, func(a, b any) int { return keys[a].compare(keys[b]) })
	}
	if q.reverse {
		slices.Reverse(items)
	}
}

func (q Query) narrow(items []any) []any {
	for i, item := range items {
		items[i] = q.One(item)
	}
	return items
}
