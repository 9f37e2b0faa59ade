package ctl

import (
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"slices"
)

// policyKind is the API's collection, and RabbitMQ's words when it lists, sets and clears.
type policyKind struct{ collection, listed, saved, cleared string }

var (
	policies         = policyKind{"policies", "policies", "policy", "policy"}
	operatorPolicies = policyKind{"operator-policies", "operator policy overrides", "operator policy override", "operator policy"}

	errNoParameter = fail(unavailable, "Parameter does not exist")
)

func (k policyKind) list(r *run) error {
	r.banner(`Listing %s for vhost "%s" ...`, k.listed, r.Vhost)
	return r.show(table{shown: "vhost name pattern apply-to definition priority", special: map[string]column{"definition": asJSON("definition")}},
		nil, r.ofVHost(k.collection, r.Vhost))
}

func (k policyKind) set(r *run) error {
	r.banner(`Setting %s "%s" for pattern "%s" to "%s" with priority "%d" for vhost "%s" ...`, k.saved, r.args[0], r.args[1], r.args[2], r.Priority, r.Vhost)
	definition, err := parse[object](r.args[2])
	if err == nil {
		err = r.put(object{"pattern": r.args[1], "definition": definition, "priority": r.Priority, "apply-to": r.ApplyTo}, k.collection, r.Vhost, r.args[0])
	}
	return r.succeed(orMissing(err, noVHost(r.Vhost)))
}

func (k policyKind) clear(r *run) error {
	r.banner(`Clearing %s "%s" on vhost "%s" ...`, k.cleared, r.args[0], r.Vhost)
	return r.succeed(orMissing(r.delete(k.collection, r.Vhost, r.args[0]), errNoParameter))
}

func (r *run) listParameters() error {
	r.banner(`Listing runtime parameters for vhost "%s" ...`, r.Vhost)
	return r.show(table{shown: "component name value", special: map[string]column{"value": asJSON("value")}}, nil, func() ([]object, error) {
		all, err := r.list("parameters")
		return slices.DeleteFunc(all, func(p object) bool { return p.text("vhost") != r.Vhost }), err
	})
}

func (r *run) setValue(text string, names ...string) error {
	value, err := parse[json.RawMessage](text)
	if err != nil {
		return err
	}
	return r.succeed(orMissing(r.put(object{"value": value}, names...), noVHost(r.Vhost)))
}

func (r *run) setParameter() error {
	r.banner(`Setting runtime parameter "%s" for component "%s" in vhost "%s" ...`, r.args[1], r.args[0], r.Vhost) // Its value may hold a password.
	return r.setValue(r.args[2], "parameters", r.args[0], r.Vhost, r.args[1])
}

func (r *run) clearParameter() error {
	r.banner(`Clearing runtime parameter "%s" for component "%s" on vhost "%s" ...`, r.args[1], r.args[0], r.Vhost)
	return r.succeed(orMissing(r.delete("parameters", r.args[0], r.Vhost, r.args[1]), errNoParameter))
}

func (r *run) listGlobalParameters() error {
	r.banner("Listing global runtime parameters ...")
	return r.show(table{shown: "name value", special: map[string]column{"value": asJSON("value")}}, nil, r.all("global-parameters"))
}

func (r *run) setGlobalParameter() error {
	r.banner(`Setting global runtime parameter "%s" to "%s" ...`, r.args[0], r.args[1])
	return r.setValue(r.args[1], "global-parameters", r.args[0])
}

func (r *run) clearGlobalParameter() error {
	r.banner(`Clearing global runtime parameter "%s" ...`, r.args[0])
	return r.succeed(orMissing(r.delete("global-parameters", r.args[0]), errNoParameter))
}

func (r *run) setClusterName() error {
	r.banner("Setting cluster name to %s ...", r.args[0])
	return r.succeed(r.put(object{"name": r.args[0]}, "cluster-name"))
}

func (r *run) exportDefinitions() error {
	document, err := r.Call(r.ctx, http.MethodGet, r.Path("definitions"), nil)
	switch {
	case err != nil:
		return err
	case r.args[0] == "-":
		_, err = fmt.Fprintf(r.Out, "%s\n", document)
		return err
	}
	r.banner(`Exporting definitions in JSON to a file at "%s" ...`, r.args[0])
	return r.succeed(os.WriteFile(r.args[0], document, 0o600))
}

func (r *run) importDefinitions() error {
	read := func() ([]byte, error) { return r.Input(r.ctx) }
	if len(r.args) > 0 {
		r.banner(`Importing definitions in JSON from a file at "%s" ...`, r.args[0])
		read = func() ([]byte, error) { return os.ReadFile(r.args[0]) }
	}
	document, err := read()
	if err != nil {
		return err
	}
	report, err := decode[struct{ Unsupported []string }](r.Call(r.ctx, http.MethodPost, r.Path("definitions")+"?report=true", document))
	for _, sentence := range report.Unsupported {
		fmt.Fprintln(r.Err, "Not imported:", escape(sentence))
	}
	return r.succeed(err)
}
