package topology

import (
	"cmp"
	"encoding/json"
	"slices"
	"strings"

	"github.com/trefoil-mq/trefoil/internal/ids"
)

// Parameter defines a shovel, or where federation may draw from. Package link reads its value.
type Parameter struct {
	VHost, Component, Name string
	Value                  string // JSON
	// Author is the user whose rights its local ends have. Without one they have every right.
	Author string
	// The table fills in these: which user of that name the author is, and when the value was set.
	AuthorCreated, Version ids.Version
}

// The components that a Parameter can belong to.
const (
	ShovelComponent      = "shovel"
	UpstreamComponent    = "federation-upstream"
	UpstreamSetComponent = "federation-upstream-set"
)

// LinkComponents lists them.
var LinkComponents = []string{ShovelComponent, UpstreamComponent, UpstreamSetComponent}

// MaxParameters bounds those of one vhost. One more is refused with 406.
const MaxParameters = 10_000

// The keys of a policy that federate what it matches. It may have one of them.
const (
	UpstreamKey        = "federation-upstream"
	UpstreamSetKey     = "federation-upstream-set"
	UpstreamPatternKey = "federation-upstream-pattern"
)

// AllUpstreams is the set that every vhost has.
const AllUpstreams = "all"

var federationKeys = []string{UpstreamKey, UpstreamSetKey, UpstreamPatternKey}

// FederationExchangeType is the fanout through which an upstream feeds one link.
const FederationExchangeType = "x-federation-upstream"

// The arguments of that exchange.
const (
	MaxHopsArgument         = "x-max-hops"
	DownstreamNameArgument  = "x-downstream-name"
	DownstreamVHostArgument = "x-downstream-vhost"
)

// SetParameter adds or replaces a parameter.
type SetParameter struct{ Parameter Parameter }

// ClearParameter removes a parameter.
type ClearParameter struct{ VHost, Component, Name string }

// ClaimLinks makes an incarnation the only one to run some links, unless another has them, and gives up
// others. Its claims end with it.
type ClaimLinks struct {
	Holder         ids.Sender
	Claim, Release []ids.Link
}

// Claim says which incarnation runs a link.
type Claim struct {
	Link   ids.Link
	Holder ids.Sender
}

func (SetParameter) isChange()   {}
func (ClearParameter) isChange() {}
func (ClaimLinks) isChange()     {}

// Check refuses a parameter that cannot be stored. What its value means is checked before it is submitted.
func (p *Parameter) Check() error {
	switch {
	case !slices.Contains(LinkComponents, p.Component):
		return invalid("component %q is unknown, expected one of %s", p.Component, strings.Join(LinkComponents, ", "))
	case !json.Valid([]byte(p.Value)):
		return invalid("value is not JSON")
	}
	return cmp.Or(checkName("name", p.Name), checkSize("value", p.Value, MaxParameterBytes), checkSize("author", p.Author, MaxNameBytes))
}

// federationKeysOf returns those that a policy has.
func federationKeysOf(p *Policy) []string {
	return slices.DeleteFunc(slices.Clone(federationKeys), func(key string) bool { return p.Definition[key] == nil })
}

func upstreamPattern(value any) string {
	if text, ok := value.(string); ok {
		if _, err := compilePattern("", text); err == nil {
			return ""
		}
	}
	return "a regular expression"
}
