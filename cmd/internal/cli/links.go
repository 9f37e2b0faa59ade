package cli

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"strings"

	"github.com/trefoil-mq/trefoil/internal/jsondoc"
)

type linkCommands struct {
	List    linksList    `cmd:"" default:"withargs" help:"List shovels and federation links, with what holds them up."`
	Set     linksSet     `cmd:"" help:"Add or replace a shovel, an upstream or a set of upstreams."`
	Delete  linksDelete  `cmd:"" help:"Delete one of those."`
	Restart linksRestart `cmd:"" help:"Have a shovel connect afresh."`
}

func (linkCommands) Help() string {
	return `A policy with the key federation-upstream or federation-upstream-set federates what it matches.

Examples:

	trefoil links
	trefoil links set shovel move '{"src-uri": "amqp://", "src-queue": "a", "dest-uri": "amqp://", "dest-queue": "b"}'
	trefoil links set upstream origin - < origin.json
	trefoil links delete shovel move`
}

type linksList struct{ inVhosts }

// linkRow is a shovel or a federation link, as the API lists it.
type linkRow struct {
	Vhost, Name, Type, Exchange, Queue, Upstream, Node string
	State, Status, Reason, Error                       string
	Blocked                                            string `json:"blocked_status"`
	Forwarded, Pending                                 uint64
}

func (c *linksList) Run(ctx context.Context) error {
	var rows [][]string
	answers := map[string]json.RawMessage{}
	for _, collection := range []string{"shovels", "federation-links"} {
		path := apiPath(collection)
		if c.Vhost != "" {
			path = apiPath(collection, c.Vhost)
		}
		body, err := c.call(ctx, http.MethodGet, path, nil)
		if err != nil {
			return about(collection, err)
		}
		links, err := decode[[]linkRow](body)
		if err != nil {
			return err
		}
		for _, l := range links {
			rows = append(rows, l.cells())
		}
		answers[collection] = body
	}
	if c.JSON {
		body, _ := json.Marshal(answers) // Both have just been decoded.
		return printJSON(body)
	}
	return printTable([]string{"VHOST", "KIND", "NAME", "UPSTREAM", "NODE", "STATE", "FORWARDED", "PENDING", "PROBLEM"}, rows)
}

func (l linkRow) cells() []string {
	orDash := func(text string) string {
		if text == "" {
			return "-"
		}
		return cell(text)
	}
	kind, state := l.Type, cmp.Or(l.State, l.Status)
	if l.Upstream == "" {
		kind = "shovel"
	}
	if state == "terminated" || state == "error" {
		state = "down"
	} else if l.Blocked == "blocked" {
		state = l.Blocked
	}
	return []string{
		cell(l.Vhost), cell(kind), cell(cmp.Or(l.Name, l.Exchange, l.Queue)), orDash(l.Upstream), orDash(l.Node), cell(state),
		fmt.Sprint(l.Forwarded), fmt.Sprint(l.Pending), orDash(cmp.Or(l.Reason, l.Error)),
	}
}

type linkParameter struct {
	Kind string `arg:"" enum:"shovel,upstream,upstream-set" help:"One of ${enum}."`
	Name string `arg:"" help:"Its name."`
}

func (p linkParameter) path(vhost string) string {
	return apiPath("parameters", strings.Replace(p.Kind, "upstream", "federation-upstream", 1), vhost, p.Name)
}

type linksSet struct {
	linkParameter
	Value string `arg:"" help:"Its keys as JSON, or - to read them from standard input, which keeps a password off the command line."`
	inVhost
}

// Run leaves the value to the node, whose refusal does not quote it.
func (c *linksSet) Run(ctx context.Context) (err error) {
	value := []byte(c.Value)
	if c.Value == standardStream {
		if value, err = readInput(ctx, "the value"); err != nil {
			return err
		}
	}
	body, err := jsondoc.Wrap("value", value)
	if err == nil {
		_, err = c.call(ctx, http.MethodPut, c.path(c.Vhost), body)
	}
	return conclude("Saved", c.named(c.Kind, c.Name), err)
}

type linksDelete struct {
	linkParameter
	inVhost
}

func (c *linksDelete) Run(ctx context.Context) error {
	return c.delete(ctx, c.named(c.Kind, c.Name), c.path(c.Vhost))
}

type linksRestart struct {
	Name string `arg:"" help:"Name of the shovel."`
	inVhost
}

func (c *linksRestart) Run(ctx context.Context) error {
	_, err := c.call(ctx, http.MethodDelete, apiPath("shovels", "vhost", c.Vhost, c.Name, "restart"), nil)
	return conclude("Restarted", c.named("shovel", c.Name), err)
}
