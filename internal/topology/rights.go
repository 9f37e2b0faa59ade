package topology

import (
	"cmp"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/trefoil-mq/trefoil/internal/errs"
	"github.com/trefoil-mq/trefoil/internal/pattern"
)

// Permission opens a vhost to a user. Each regular expression selects names; an empty one selects none.
type Permission struct {
	User, VHost            string
	Configure, Write, Read string
}

// TopicPermission narrows the routing keys that a user may publish or bind with on a topic exchange.
// In its expressions {username} and {vhost} stand for those names, and over MQTT {client_id} for that.
type TopicPermission struct {
	User, VHost, Exchange string
	Write, Read           string
}

func (p *TopicPermission) expand(text, client string) string {
	values := []string{"{username}", regexp.QuoteMeta(p.User), "{vhost}", regexp.QuoteMeta(p.VHost)}
	if client != "" {
		values = append(values, clientVariable, regexp.QuoteMeta(client))
	}
	return strings.NewReplacer(values...).Replace(text)
}

// Right is a kind of access to a queue or an exchange.
type Right uint8

// The rights. Topic permissions know only the last two.
const (
	Configure Right = iota
	Write
	Read
)

func (r Right) String() string { return [...]string{"configure", "write", "read"}[r] }

// Rights is what one user may do in one vhost, ready for matching. It never changes. The zero value
// has no permission.
type Rights struct {
	permission *Permission
	patterns   [Read + 1]pattern.Pattern
	topics     map[string]topicRights // by exchange
	scoped     *scoped                // in place of both, for a login from outside the table
	client     string                 // the id that the topics are for, if any names it
}

type topicRights struct {
	permission TopicPermission
	patterns   [Read + 1]pattern.Pattern
}

// Permission returns the user's permission, or nil if the vhost is closed to the user.
func (r *Rights) Permission() *Permission { return r.permission }

// TopicPermissions returns the topic permissions by exchange.
func (r *Rights) TopicPermissions() (permissions []TopicPermission) {
	for _, exchange := range slices.Sorted(maps.Keys(r.topics)) {
		permissions = append(permissions, r.topics[exchange].permission)
	}
	return permissions
}

// Allows reports whether the user has the right to a queue or an exchange of that name.
func (r *Rights) Allows(right Right, name string) bool {
	if r.scoped != nil {
		return r.scoped.allows(right, name)
	}
	return r.patterns[right].Match(name)
}

// Check refuses the first need that the rights do not cover. With needs, there must be a permission.
func (r *Rights) Check(needs ...Need) error {
	for _, n := range needs {
		if !r.Allows(n.Right, n.Name) {
			return errs.New(errs.Forbidden, "%s access to %s '%s' in vhost '%s' refused for user '%s'",
				n.Right, n.Kind, n.Name, r.permission.VHost, r.permission.User)
		}
	}
	return nil
}

// LimitsTopics reports whether publishing may be closed to some routing key.
func (r *Rights) LimitsTopics() bool {
	return len(r.topics) > 0 || r.scoped != nil && !r.scoped.anyKey[Write]
}

// IsTopic reports whether rights to routing keys apply to the exchange, which may be nil.
func (x *Exchange) IsTopic() bool {
	return x != nil && (x.Type == "topic" || x.Type == DelayedExchangeType && x.Arguments[DelayedTypeArgument] == "topic")
}

// CheckTopics refuses the first routing key that the user may not use on the exchange.
func (r *Rights) CheckTopics(right Right, x *Exchange, keys ...string) error {
	if !x.IsTopic() {
		return nil
	}
	for _, key := range keys {
		if !r.AllowsTopic(right, x.Name, key) {
			return errs.New(errs.Forbidden, "%s access to topic '%s' in exchange '%s' in vhost '%s' refused for user '%s'",
				right, key, x.Name, x.VHost, cmp.Or(r.topics[x.Name].permission.User, cmp.Or(r.permission, new(Permission)).User))
		}
	}
	return nil
}

// AllowsTopic reports whether the user may use a routing key. Without a topic permission all may be used.
func (r *Rights) AllowsTopic(right Right, exchange, key string) bool {
	if r.scoped != nil {
		return r.scoped.allowsTopic(right, exchange, key)
	}
	topic, limited := r.topics[exchange]
	return !limited || len(key) <= pattern.LongestName && topic.patterns[right].Match(key) // A key in CC can be longer.
}

// With returns the rights with another permission.
func (r Rights) With(p Permission) (*Rights, error) {
	r.permission = &p
	for right, text := range [...]string{Configure: p.Configure, Write: p.Write, Read: p.Read} {
		var err error
		if r.patterns[right], err = compilePermission(Right(right), text); err != nil {
			return nil, err
		}
	}
	return &r, nil
}

// WithoutPermission returns the rights with only their topic permissions.
func (r *Rights) WithoutPermission() *Rights { return &Rights{topics: r.topics} }

// WithTopic returns the rights with a topic permission added or replaced.
func (r Rights) WithTopic(p TopicPermission) (*Rights, error) {
	write, writeErr := compilePermission(Write, p.expand(p.Write, r.client))
	read, readErr := compilePermission(Read, p.expand(p.Read, r.client))
	if err := cmp.Or(checkSize("exchange", p.Exchange, MaxNameBytes), writeErr, readErr); err != nil {
		return nil, err
	}
	topics := map[string]topicRights{}
	maps.Copy(topics, r.topics)
	topics[p.Exchange] = topicRights{p, [...]pattern.Pattern{Write: write, Read: read}}
	r.topics = topics
	return &r, nil
}

// WithoutTopics returns the rights less the topic permissions that c names.
func (r Rights) WithoutTopics(c ClearTopicPermissions) *Rights {
	r.topics = maps.Clone(r.topics)
	maps.DeleteFunc(r.topics, func(exchange string, _ topicRights) bool { return c.All || exchange == c.Exchange })
	return &r
}

// Equal reports whether both were made from the same permissions.
func (r *Rights) Equal(other *Rights) bool {
	a, b := r.permission, other.permission
	return (a == b || a != nil && b != nil && *a == *b) &&
		maps.EqualFunc(r.topics, other.topics, func(a, b topicRights) bool { return a.permission == b.permission })
}

func compilePermission(right Right, text string) (pattern.Pattern, error) {
	return compilePattern(right.String(), cmp.Or(text, "^$"))
}

// compilePattern names field in its refusal.
func compilePattern(field, text string) (pattern.Pattern, error) {
	compiled, err := pattern.Compile(text)
	if err != nil {
		return compiled, invalid("%s %v", field, err)
	}
	return compiled, nil
}
