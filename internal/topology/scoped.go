package topology

import (
	"slices"
	"strings"

	"github.com/trefoil-mq/trefoil/internal/scope"
)

// scoped is rights that came with a login. Unlike a user of the table, it may use no routing key
// of a topic exchange that is not granted.
type scoped struct {
	grants [Read + 1][]scopedGrant
	// anyKey is set for a right that covers every key of every exchange.
	anyKey [Read + 1]bool
	author string
}

type scopedGrant struct{ name, key scope.Pattern }

// scopedAuthor begins an author that is not the name of a user.
const scopedAuthor = "\x00"

// RightsByScopes returns what grants allow in one vhost. It has no permission if none names the vhost.
func RightsByScopes(user, vhost string, grants []scope.Grant) *Rights {
	s, opens := &scoped{author: scopedAuthor}, false
	for _, g := range grants {
		if !scope.Compile(g.VHost, vhost).Match(vhost) {
			continue
		}
		compiled := scopedGrant{name: scope.Compile(g.Name, vhost)}
		if opens = true; g.Key != "" {
			compiled.key = scope.Compile(g.Key, vhost)
			if g.VHost = "*"; Right(g.Right) == Write {
				s.author += g.String() + scopedAuthor
			}
		}
		s.grants[g.Right] = append(s.grants[g.Right], compiled)
		s.anyKey[g.Right] = s.anyKey[g.Right] || compiled.name.Everything() && compiled.key.Everything()
	}
	if !opens {
		return new(Rights)
	}
	return &Rights{permission: &Permission{User: user, VHost: vhost}, scoped: s}
}

func (s *scoped) allows(right Right, name string) bool {
	return slices.ContainsFunc(s.grants[right], func(g scopedGrant) bool { return g.name.Match(name) })
}

func (s *scoped) allowsTopic(right Right, exchange, key string) bool {
	return slices.ContainsFunc(s.grants[right], func(g scopedGrant) bool { return g.key != nil && g.name.Match(exchange) && g.key.Match(key) })
}

// Author is what is stored with a message or a queue, so that its dead letters can be held to these rights
// later. That is the user's name or, since scopes are kept nowhere, those of them that give routing keys.
func (r *Rights) Author() string {
	switch {
	case r.client != "":
		return clientAuthor + r.client + "\x00" + r.permission.User
	case r.scoped == nil:
		return r.permission.User
	case r.scoped.anyKey[Write]:
		return ""
	}
	return r.scoped.author
}

// RightsOfAuthor returns nil for the name of a user.
func RightsOfAuthor(author, vhost string) *Rights {
	if !strings.HasPrefix(author, scopedAuthor) {
		return nil
	}
	set := scope.Set{Grants: []scope.Grant{{Right: int(Read), VHost: "*"}}} // It only opens the vhost.
	for text := range strings.SplitSeq(author, scopedAuthor) {
		_ = set.Add(text) // What is not a scope gives nothing.
	}
	rights := RightsByScopes("", vhost, set.Grants)
	rights.scoped.author = author
	return rights
}
