package management

import (
	"strings"
	"testing"
)

func TestObjectsAreCreatedReadThroughAnotherNodeAndDeleted(t *testing.T) {
	o := inOwnVHost(t)
	user := t.Name()
	objects := []struct{ path, body, want string }{
		{"queues/{v}/q", `{"durable":"true","arguments":{"x-max-length":9}}`,
			`{"name":"q","vhost":"{v}","durable":true,"type":"classic","state":"running","messages":0,"messages_ram":0,
			"messages_persistent":0,"consumers":0,"arguments":{"x-max-length":9},"message_stats":{"publish_details":{"rate":0}}}`},
		{"exchanges/{v}/x", `{"type":"topic","internal":true}`, `{"type":"topic","internal":true,"durable":false,"arguments":{}}`},
		{"policies/{v}/p", `{"pattern":"^q","definition":{"max-length":5},"priority":2}`,
			`{"vhost":"{v}","name":"p","apply-to":"all","priority":2,"definition":{"max-length":5}}`},
		{"operator-policies/{v}/p", `{"pattern":"^q","apply-to":"queues","definition":{"max-length":3}}`, `{"apply-to":"queues"}`},
		{"users/" + user, `{"password":"p","tags":"monitoring, custom"}`,
			`{"tags":["monitoring","custom"],"hashing_algorithm":"rabbit_password_hashing_sha256","limits":{}}`},
		{"permissions/{v}/" + user, `{"configure":"","write":"a","read":"b"}`, `{"vhost":"{v}","configure":"","write":"a","read":"b"}`},
		{"topic-permissions/{v}/" + user, `{"exchange":"x","write":"a","read":"b"}`, `[{"exchange":"x","write":"a"}]`},
		{"global-parameters/" + user, `{"value":{"a":[1]}}`, `{"value":{"a":[1]}}`},
		{"parameters/vhost-limits/{v}/limits", `{"value":{"max-queues":7}}`, `{"component":"vhost-limits","value":{"max-queues":7}}`},
		{"vhosts/" + user, `{"description":"d","tags":"a,b","default_queue_type":"quorum"}`,
			`{"description":"d","tags":["a","b"],"default_queue_type":"quorum","cluster_state":{"node3":"running"}}`},
	}
	for _, object := range objects {
		o.Refused(404, "Not Found", "GET "+object.path, "")
		o.Must(201, "PUT "+object.path, object.body)
		o.On(1).Has("GET "+object.path, "", object.want)
		o.On(2).Must(204, "PUT "+object.path+"/", object.body)
	}
	o.Has("GET queues/{v}/q", "", `{"policy":"p","operator_policy":"p","effective_policy_definition":{"max-length":3}}`)
	o.Must(204, "PUT user-limits/"+user+"/max-channels", `{"value":4}`)
	o.On(1).Has("GET user-limits/"+user, "", `[{"value":{"max-channels":4}}]`)
	o.Must(204, "DELETE user-limits/"+user+"/max-channels", "")
	o.Has("GET user-limits/"+user, "", `[]`)
	for i := range objects {
		path := objects[len(objects)-1-i].path
		o.Must(204, "DELETE "+path, "")
		o.On(1).Refused(404, "Not Found", "GET "+path, "")
		o.On(2).Refused(404, "Not Found", "DELETE "+path, "")
	}
}

func TestExchangesCountWhatAllNodesPublish(t *testing.T) {
	o := inOwnVHost(t)
	o.Must(201, "PUT exchanges/{v}/x", `{"type":"direct"}`)
	for _, queue := range []string{"a", "b"} {
		o.Must(201, "PUT queues/{v}/"+queue, "")
		o.Must(201, "POST bindings/{v}/e/x/q/"+queue, `{"routing_key":"k"}`)
	}
	for node, key := range []string{"k", "k", "none"} {
		r := o.On(node).Must(200, "POST exchanges/{v}/x/publish", `{"routing_key":"`+key+`","payload":"","properties":{"stray":1}}`)
		if warning := r.Header.Get("X-Trefoil-Warning"); !strings.Contains(warning, `"stray" is not a property`) {
			t.Errorf("the warning is %q", warning)
		}
	}
	o.Shows("exchanges/{v}/x", `{"message_stats":{"publish_in":3,"publish_out":4,"publish_in_details":{}}}`)
}
