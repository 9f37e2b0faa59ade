package topology

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/trefoil-mq/trefoil/internal/amqp"
	"github.com/trefoil-mq/trefoil/internal/pattern"
)

// Policy gives settings to the queues or exchanges whose names match. Of a vhost's policies the one
// with the highest priority applies, and likewise one of its operator policies.
type Policy struct {
	VHost, Name string
	Operator    bool
	Pattern     string
	ApplyTo     string // one of policyTargets; empty means all
	Priority    int64
	Definition  amqp.Table
}

var policyTargets = []string{"all", "exchanges", "queues", "classic_queues", "quorum_queues", "streams"}

// MaxPolicies bounds the policies and operator policies of one vhost, because every declaration is
// matched against them. One more is refused with 406.
const MaxPolicies = 10_000

// AppliedPolicy is what a vhost's policies amount to for one queue or exchange.
type AppliedPolicy struct {
	Name, Operator string // of the policy and the operator policy that apply, if any
	Definition     amqp.Table
}

// PolicySet holds the policies of a vhost. It never changes. The zero value is empty.
type PolicySet struct {
	policies []*compiledPolicy // by falling priority, then by name
}

type compiledPolicy struct {
	Policy
	pattern pattern.Pattern
}

// Get returns a policy, or nil.
func (s *PolicySet) Get(name string, operator bool) *Policy {
	if p := s.find(name, operator); p != nil {
		return &p.Policy
	}
	return nil
}

func (s *PolicySet) find(name string, operator bool) *compiledPolicy {
	for _, p := range s.policies {
		if p.Name == name && p.Operator == operator {
			return p
		}
	}
	return nil
}

// List returns the policies or the operator policies, by name.
func (s *PolicySet) List(operator bool) (policies []Policy) {
	for _, p := range s.policies {
		if p.Operator == operator {
			policies = append(policies, p.Policy)
		}
	}
	slices.SortFunc(policies, func(a, b Policy) int { return cmp.Compare(a.Name, b.Name) })
	return policies
}

// With returns a set that has the policy, which is s itself if nothing would differ.
func (s *PolicySet) With(policy Policy) (*PolicySet, error) {
	p, err := compilePolicy(policy)
	if err != nil {
		return nil, err
	}
	if old := s.Get(p.Name, p.Operator); old != nil && old.Pattern == p.Pattern && old.ApplyTo == p.ApplyTo &&
		old.Priority == p.Priority && amqp.Equal(old.Definition, p.Definition) {
		return s, nil
	}
	policies := slices.Clone(s.Without(p.Name, p.Operator).policies)
	if len(policies) >= MaxPolicies {
		return nil, invalid("vhost '%s' has %d policies, which is the limit", p.VHost, MaxPolicies)
	}
	at, _ := slices.BinarySearchFunc(policies, p, func(a, b *compiledPolicy) int {
		return cmp.Or(cmp.Compare(b.Priority, a.Priority), cmp.Compare(a.Name, b.Name))
	})
	return &PolicySet{slices.Insert(policies, at, p)}, nil
}

// Without returns a set that lacks the policy, which is s itself if nothing would differ.
func (s *PolicySet) Without(name string, operator bool) *PolicySet {
	if s.Get(name, operator) == nil {
		return s
	}
	return &PolicySet{slices.DeleteFunc(slices.Clone(s.policies), func(p *compiledPolicy) bool {
		return p.Name == name && p.Operator == operator
	})}
}

func compilePolicy(p Policy) (*compiledPolicy, error) {
	if p.ApplyTo = cmp.Or(p.ApplyTo, "all"); !slices.Contains(policyTargets, p.ApplyTo) {
		return nil, invalid("apply-to %q is unknown, expected one of %s", p.ApplyTo, strings.Join(policyTargets, ", "))
	}
	compiled, patternErr := compilePattern("pattern", p.Pattern)
	definition, sizeErr := CopyArguments(p.Definition)
	p.Definition = definition
	return &compiledPolicy{p, compiled}, cmp.Or(checkName("name", p.Name), patternErr, sizeErr, p.checkDefinition())
}

// Concerns returns a test for what a change to one policy can affect: whatever it applied to, and
// whatever it matches now. That spares the rest a comparison with every policy.
func (s *PolicySet) Concerns(policy string, operator bool) func(name string, was AppliedPolicy) bool {
	var now pattern.Pattern
	if p := s.find(policy, operator); p != nil {
		now = p.pattern
	}
	return func(name string, was AppliedPolicy) bool {
		return was.Name == policy || was.Operator == policy || now.Match(name)
	}
}

// ApplyToQueue returns the queue under these policies, which is q itself if nothing would differ.
// The queue's arguments must be valid.
func (s *PolicySet) ApplyToQueue(q *Queue) *Queue {
	kind := q.Type() + "_queues"
	if q.IsStream() {
		kind = "streams"
	}
	applied := merge(s.first(q.Name, false, q.suits, "queues", kind), s.first(q.Name, true, q.suits, "queues", kind))
	if applied.Name == q.Policy.Name && applied.Operator == q.Policy.Operator && amqp.Equal(applied.Definition, q.Policy.Definition) {
		return q
	}
	altered := *q
	altered.Policy = applied
	var err error
	if altered.Behaviour, err = altered.DeriveBehaviour(); err != nil {
		panic(err) // A policy cannot make valid arguments invalid.
	}
	return &altered
}

// ForExchange returns what applies to an exchange. Nothing does to the default exchange.
func (s *PolicySet) ForExchange(name string) AppliedPolicy {
	if name == "" {
		return AppliedPolicy{}
	}
	return merge(s.first(name, false, func(*Policy) bool { return true }, "exchanges"), Policy{})
}

// first returns the zero value if no policy matches.
func (s *PolicySet) first(name string, operator bool, suits func(*Policy) bool, targets ...string) Policy {
	for _, p := range s.policies {
		if p.Operator == operator && (p.ApplyTo == "all" || slices.Contains(targets, p.ApplyTo)) && p.pattern.Match(name) && suits(&p.Policy) {
			return p.Policy
		}
	}
	return Policy{}
}

// merge takes the stricter of two bounds, the larger of two group sizes, and otherwise the operator's word.
func merge(policy, operator Policy) AppliedPolicy {
	applied := AppliedPolicy{Name: policy.Name, Operator: operator.Name, Definition: policy.Definition}
	if operator.Name == "" {
		return applied
	}
	applied.Definition = amqp.Table{}
	maps.Copy(applied.Definition, policy.Definition)
	for key, value := range operator.Definition {
		applied.Definition[key] = stricter(value, policy.Definition[key])
	}
	if size, _ := amqp.Integer(policy.Definition[targetSizeKey]); size > 0 {
		byOperator, _ := amqp.Integer(operator.Definition[targetSizeKey])
		applied.Definition[targetSizeKey] = max(size, byOperator)
	}
	return applied
}

// stricter returns the lower of two bounds, a negative one being none. If they are not both numbers it returns a.
func stricter(a, b any) any {
	x, aIsNumber := amqp.Integer(a)
	y, bIsNumber := amqp.Integer(b)
	if aIsNumber && bIsNumber && y >= 0 && (y < x || x < 0) {
		return b
	}
	return a
}
