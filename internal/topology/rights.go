package topology

import (
	"cmp"
	"maps"
	"regexp"
	"slices"
	"strings"
)

// Permission opens a vhost to a user. Each regular expression selects names; an empty one selects none.
type Permission struct {
	User, VHost            string
	Configure, Write, Read string
}

// TopicPermission narrows the routing keys that a user may publish or bind with on a topic exchange.
// In its expressions {username} and {vhost} stand for those names.
type TopicPermission struct {
	User, VHost, Exchange string
	Write, Read           string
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
	patterns   [Read + 1]pattern
	topics     map[string]topicRights // by exchange
}

type topicRights struct {
	permission TopicPermission
	patterns   [Read + 1]pattern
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
func (r *Rights) Allows(right Right, name string) bool { return r.patterns[right].match(name) }

// LimitsTopics reports whether there is a topic permission for the exchange.
func (r *Rights) LimitsTopics(exchange string) bool {
	_, limited := r.topics[exchange]
	return limited
}

// AllowsTopic reports whether the user may use a routing key. Without a topic permission all may be used.
func (r *Rights) AllowsTopic(right Right, exchange, key string) bool {
	topic, limited := r.topics[exchange]
	return !limited || topic.patterns[right].match(key)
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
	expand := strings.NewReplacer("{username}", regexp.QuoteMeta(p.User), "{vhost}", regexp.QuoteMeta(p.VHost)).Replace
	write, writeErr := compilePermission(Write, expand(p.Write))
	read, readErr := compilePermission(Read, expand(p.Read))
	if err := cmp.Or(checkSize("exchange", p.Exchange, MaxNameBytes), writeErr, readErr); err != nil {
		return nil, err
	}
	topics := map[string]topicRights{}
	maps.Copy(topics, r.topics)
	topics[p.Exchange] = topicRights{p, [...]pattern{Write: write, Read: read}}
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

func compilePermission(right Right, text string) (pattern, error) {
	return compilePattern(right.String(), cmp.Or(text, "^$"))
}
