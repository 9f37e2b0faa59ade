// Package router matches a path whose segments are names.
//
// http.ServeMux cannot do this job: it redirects paths with empty or dotted segments, and takes the
// vhost %2F for a trailing slash.
package router

import (
	"net/url"
	"slices"
	"strings"

	"github.com/trefoil-mq/trefoil/internal/text"
)

// Router finds the first route that was added for a method and a path.
type Router[T any] struct{ routes []route[T] }

type route[T any] struct {
	method   string
	segments []string
	value    T
}

// Match is a route with the names that filled its {placeholders}.
type Match[T any] struct {
	Value T
	Names map[string]string
}

// Any is the method of a route that takes all methods, and the last segment of one that takes all paths below it.
const Any = "*"

// Add adds a route. A pattern looks like /api/queues/{vhost}.
func (r *Router[T]) Add(method, pattern string, value T) {
	r.routes = append(r.routes, route[T]{method, strings.Split(pattern, "/"), value})
}

// Find returns nil if no route matches, with the methods that the path does have.
func (r *Router[T]) Find(method string, target *url.URL) (match *Match[T], allowed []string) {
	segments := split(target)
	for _, route := range r.routes {
		switch {
		case !route.fits(segments):
		case route.method == method || route.method == Any:
			return &Match[T]{route.value, route.names(segments)}, nil
		case !slices.Contains(allowed, route.method):
			allowed = append(allowed, route.method)
		}
	}
	return nil, allowed
}

// split cuts before it decodes, since names may hold slashes.
func split(target *url.URL) []string {
	// EscapedPath would drop the raw form, and so every %2F, if the client left any character unescaped.
	path := target.RawPath
	if path == "" {
		path = target.EscapedPath()
	}
	segments := strings.Split(strings.TrimSuffix(path, "/"), "/")
	for i, segment := range segments {
		decoded, _ := url.PathUnescape(segment) // The server has refused bad escapes.
		segments[i] = text.Unescape(decoded)
	}
	return segments
}

func (r *route[T]) fits(segments []string) bool {
	for i, want := range r.segments {
		if want == Any {
			return true
		}
		if i == len(segments) || want != segments[i] && !strings.HasPrefix(want, "{") {
			return false
		}
	}
	return len(segments) == len(r.segments)
}

func (r *route[T]) names(segments []string) map[string]string {
	names := map[string]string{}
	for i, want := range r.segments {
		if strings.HasPrefix(want, "{") {
			names[strings.Trim(want, "{}")] = segments[i]
		}
	}
	return names
}
