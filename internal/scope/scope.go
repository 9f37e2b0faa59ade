// Package scope reads RabbitMQ's OAuth 2 scopes, in which all logins from outside the table state their rights.
//
//	tag:TAG
//	configure|write|read:VHOST/NAME[/ROUTING KEY]
//
// Each part is percent-encoded, and * stands for any run of bytes.
package scope

import (
	"fmt"
	"net/url"
	"slices"
	"strings"
)

// Rights names those that a scope can give, in the order of topology.Right.
var Rights = [...]string{"configure", "write", "read"}

// Max bounds the scopes of one login. More refuses it.
const Max = 1024

// Set is what some scopes amount to.
type Set struct {
	Tags   []string
	Grants []Grant
}

// Grant is one right to some names, as they are written. Key is empty if it gives no routing key.
type Grant struct {
	Right            int // an index of Rights
	VHost, Name, Key string
}

func (g Grant) String() string {
	return strings.TrimSuffix(fmt.Sprintf("%s:%s/%s/%s", Rights[g.Right], g.VHost, g.Name, g.Key), "/")
}

// Add takes one scope.
func (s *Set) Add(scope string) error {
	kind, rest, _ := strings.Cut(scope, ":")
	right, parts := slices.Index(Rights[:], kind), strings.Split(rest, "/")
	_, err := url.PathUnescape(rest)
	switch {
	case len(s.Tags)+len(s.Grants) >= Max:
		return fmt.Errorf("there are more than %d scopes", Max)
	case kind == "tag" && rest != "":
		if !slices.Contains(s.Tags, rest) {
			s.Tags = append(s.Tags, rest)
		}
	case right < 0 || len(parts) < 2 || len(parts) > 3 || err != nil:
		return fmt.Errorf("%q is not a scope such as tag:management, read:shop/orders.* or write:%%2F/*/*", scope)
	default:
		if g := (Grant{right, parts[0], parts[1], append(parts, "")[2]}); !slices.Contains(s.Grants, g) {
			s.Grants = append(s.Grants, g)
		}
	}
	return nil
}

// Empty reports whether the scopes give nothing.
func (s *Set) Empty() bool { return len(s.Tags)+len(s.Grants) == 0 }

// Quote spells a text so that a scope takes it as it is.
func Quote(text string) string { return strings.ReplaceAll(url.QueryEscape(text), "+", "%20") }

// Expand fills in each {variable}. It reports false if one is unknown, and the scope must then give nothing.
func Expand(scope string, value func(variable string) (string, bool)) (string, bool) {
	var expanded strings.Builder
	for {
		before, rest, opens := strings.Cut(scope, "{")
		variable, after, closes := strings.Cut(rest, "}")
		if !opens || !closes {
			return expanded.String() + scope, true
		}
		text, known := value(variable)
		if variable == "vhost" { // Only a connection knows that.
			expanded.WriteString(before + "{vhost}")
		} else if expanded.WriteString(before + Quote(text)); !known || text == "" {
			return "", false
		}
		scope = after
	}
}

// Pattern is a part of a scope, ready for matching: the texts between its stars.
type Pattern []string

// Compile takes a part of a Grant, and the vhost in which it is used.
func Compile(part, vhost string) (p Pattern) {
	for text := range strings.SplitSeq(strings.ReplaceAll(part, "{vhost}", Quote(vhost)), "*") {
		text, _ = url.PathUnescape(text) // Add has checked it.
		p = append(p, text)
	}
	return p
}

// Everything reports whether the pattern is only stars.
func (p Pattern) Everything() bool {
	return len(p) > 1 && !slices.ContainsFunc(p, func(text string) bool { return text != "" })
}

// Match reports whether the pattern covers the whole name.
func (p Pattern) Match(name string) bool {
	rest, ok := strings.CutPrefix(name, p[0])
	if len(p) == 1 {
		return ok && rest == ""
	}
	for _, text := range p[1 : len(p)-1] {
		if ok {
			_, rest, ok = strings.Cut(rest, text)
		}
	}
	return ok && strings.HasSuffix(rest, p[len(p)-1])
}

// Role gives scopes to whoever has its name, as a group or in a token.
type Role struct {
	Name   string
	Scopes []string
}

// ParseRole reads "NAME -> SCOPE SCOPE". A scope may have the prefix.
func ParseRole(text, prefix string) (Role, error) {
	name, scopes, _ := strings.Cut(text, "->")
	role := Role{Name: strings.TrimSpace(name)}
	for scope := range strings.FieldsFuncSeq(scopes, func(c rune) bool { return c == ',' || c <= ' ' }) {
		scope = strings.TrimPrefix(scope, prefix)
		if err := new(Set).Add(scope); err != nil {
			return role, err
		}
		role.Scopes = append(role.Scopes, scope)
	}
	if role.Name == "" || role.Scopes == nil {
		return role, fmt.Errorf("%q is not a name, an arrow and scopes, such as 'ops -> tag:monitoring read:*/*/*'", text)
	}
	return role, nil
}
