package cli

import "context"

type policyCommands struct {
	List   policiesList   `cmd:"" default:"withargs" help:"List policies."`
	Set    policiesSet    `cmd:"" help:"Add or replace a policy. It applies to live queues and exchanges."`
	Delete policiesDelete `cmd:"" help:"Delete a policy."`
}

func (policyCommands) Help() string {
	return `Examples:

	trefoil policies set retries '^orders\.' '{"dead-letter-exchange": "dead"}' --apply-to queues
	trefoil policies set cap '' '{"max-length": 1000000}' --operator
	trefoil policies --operator
	trefoil policies delete retries`
}

type policyKind struct {
	Operator bool `help:"Operator policies, which cap what users' policies and arguments may set."`
}

func (k policyKind) collection() string {
	if k.Operator {
		return "operator-policies"
	}
	return "policies"
}

type policiesList struct {
	policyKind
	listing
}

func (c *policiesList) Run(ctx context.Context) error {
	return c.list(ctx, c.collection(), vhostColumn, nameColumn, column{"PATTERN", "pattern"}, column{"APPLIES TO", "apply-to"},
		column{"PRIORITY", "priority"}, column{"DEFINITION", "definition"})
}

type policiesSet struct {
	Name       string     `arg:"" help:"Name of the policy."`
	Pattern    string     `arg:"" help:"Regular expression over the names that it applies to."`
	Definition jsonObject `arg:"" help:"What it sets, as a JSON object."`
	ApplyTo    string     `placeholder:"KIND" help:"One of all, exchanges, queues, classic_queues, quorum_queues and streams."`
	Priority   int        `placeholder:"N" help:"Of the policies that match, the highest wins."`
	policyKind
	inVhost
}

func (c *policiesSet) Run(ctx context.Context) error {
	policy := object{"pattern": c.Pattern, "definition": c.Definition.fields, "priority": c.Priority}
	if c.ApplyTo != "" {
		policy["apply-to"] = c.ApplyTo
	}
	return c.put(ctx, c.named("policy", c.Name), apiPath(c.collection(), c.Vhost, c.Name), policy)
}

type policiesDelete struct {
	Name string `arg:"" help:"Name of the policy."`
	policyKind
	inVhost
}

func (c *policiesDelete) Run(ctx context.Context) error {
	return c.delete(ctx, c.named("policy", c.Name), apiPath(c.collection(), c.Vhost, c.Name))
}
