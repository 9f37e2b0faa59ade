package routing

import (
	"bytes"
	"strings"
	"testing"

	"github.com/trefoil-mq/trefoil/internal/format"
	"github.com/trefoil-mq/trefoil/internal/topology"
)

func applyAll(t *testing.T, table *Table, changes ...topology.Change) {
	t.Helper()
	for _, change := range changes {
		if _, err := table.Apply(change); err != nil {
			t.Fatal(err)
		}
	}
}

func TestAChangeNeedsItsRightsWhenItCommits(t *testing.T) {
	user := topology.PutUser{User: topology.User{Name: "u", Tags: []string{"management"}}}
	permit := func(configure string) topology.Change {
		return topology.SetPermission{Permission: topology.Permission{User: "u", VHost: "/", Configure: configure}}
	}
	for refusal, meanwhile := range map[string][]topology.Change{
		"":                       {permit("q|other")},
		"user 'u' is deleted":    {topology.DeleteUser{Name: "u"}, user, permit("q")},
		"has lost the tag":       {topology.PutUser{User: topology.User{Name: "u"}}},
		"access to vhost '/'":    {topology.ClearPermission{User: "u", VHost: "/"}},
		"configure access to qu": {permit("other")},
	} {
		table := NewTable()
		applyAll(t, table, topology.RaiseFormat{Level: format.Second}, user, permit("q"))
		change := topology.Mandated{Change: topology.DeclareQueue{VHost: "/", Name: "q"}, Mandate: topology.Mandate{
			User: "u", Created: table.User("u").Created, Tags: []string{"management"}, VHost: "/",
			Needs: []topology.Need{{Right: topology.Configure, Kind: "queue", Name: "q"}},
		}}
		applyAll(t, table, meanwhile...)
		_, err := table.Apply(change)
		if refusal != "" {
			if err == nil || !strings.Contains(err.Error(), refusal) || table.Queue("/", "q") != nil {
				t.Errorf("got %v, want %q and no queue", err, refusal)
			}
			continue
		}
		var snapshot bytes.Buffer
		restored := NewTable()
		if _, exportErr := table.Export(&snapshot); err != nil || exportErr != nil || restored.Import(&snapshot) != nil || restored.Queue("/", "q").Declarer != "u" {
			t.Errorf("got %v and the queue %+v", err, restored.Queue("/", "q"))
		}
	}
}

func TestWhatTheFirstReleaseWouldRefuseOrForgetNeedsTheSecondLevel(t *testing.T) {
	const lookbehind = `(?<!x)$`
	for _, change := range []topology.Change{
		topology.PutVHost{VHost: topology.VHost{Name: "v", Protected: true}},
		topology.PutPolicy{Policy: topology.Policy{VHost: "/", Name: "p", Pattern: lookbehind, Definition: map[string]any{"max-length": 1}}},
		topology.SetPermission{Permission: topology.Permission{User: "guest", VHost: "/", Read: lookbehind}},
		topology.SetTopicPermission{Permission: topology.TopicPermission{User: "guest", VHost: "/", Write: lookbehind}},
	} {
		table := NewTable()
		if _, err := table.Apply(change); err == nil || !strings.Contains(err.Error(), "needs format level 2") {
			t.Errorf("%T at the first level gave %v", change, err)
		}
		applyAll(t, table, topology.RaiseFormat{Level: format.Second}, change)
	}
}
