package management

import (
	"encoding/json"
	"net/url"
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
		o.refused(404, "Not Found", "GET "+object.path, "")
		o.must(201, "PUT "+object.path, object.body)
		o.on(1).has("GET "+object.path, "", object.want)
		o.on(2).must(204, "PUT "+object.path+"/", object.body)
	}
	o.has("GET queues/{v}/q", "", `{"policy":"p","operator_policy":"p","effective_policy_definition":{"max-length":3}}`)
	o.must(204, "PUT user-limits/"+user+"/max-channels", `{"value":4}`)
	o.on(1).has("GET user-limits/"+user, "", `[{"value":{"max-channels":4}}]`)
	o.must(204, "DELETE user-limits/"+user+"/max-channels", "")
	o.has("GET user-limits/"+user, "", `[]`)
	for i := range objects {
		path := objects[len(objects)-1-i].path
		o.must(204, "DELETE "+path, "")
		o.on(1).refused(404, "Not Found", "GET "+path, "")
		o.on(2).refused(404, "Not Found", "DELETE "+path, "")
	}
}

func TestABindingIsFoundAndDeletedByItsLocation(t *testing.T) {
	o := inOwnVHost(t)
	o.must(201, "PUT queues/{v}/a%2Fq", "")
	const between = "bindings/{v}/e/amq.topic/q/"
	var locations []string
	for _, body := range []string{
		``, `{"routing_key":"~"}`, `{"routing_key":"a b/+#.%é"}`, `{"routing_key":"\\xff\ufffd"}`,
		`{"arguments":{"a":1}}`, `{"arguments":{"a":2}}`, `{"routing_key":"k","arguments":{"a":1}}`,
	} {
		location := o.must(201, "POST "+between+"a%2Fq", body).header.Get("Location")
		var found struct {
			Key string `json:"properties_key"`
		}
		o.read(between+location, &found)
		if id, _ := url.QueryUnescape(strings.Split(location, "/")[1]); id != found.Key {
			t.Errorf("%s is at %s, but has the key %s", body, location, found.Key)
		}
		locations = append(locations, location)
	}
	for _, location := range locations {
		o.must(204, "DELETE "+between+location, "")
	}
	o.has("GET bindings/{v}", "", `[{"source":"","destination":"a/q","routing_key":"a/q"}]`)
	o.must(201, "POST bindings/{v}/e/amq.topic/e/amq.fanout", "")
	o.has("GET exchanges/{v}/amq.fanout/bindings/destination", "", `[{"source":"amq.topic","destination_type":"exchange","properties_key":"~"}]`)
	o.has("GET exchanges/{v}/amq.default/bindings/source", "", `[{"destination":"a/q"}]`)
}

func TestOddNamesSurviveURLsJSONAndLabels(t *testing.T) {
	o := inOwnVHost(t)
	_, channel := o.connect()
	names := []string{"/", "a/b/", ".", "..", "a b+c", `"q"\`, "%2F", "?#", "\x00\t\x1b", "<script>", "é😀", "\xff", "\xfe", `\xff`, "contents"}
	for i, name := range names {
		_, err := channel.QueueDeclare(name, false, false, false, false, nil)
		o.check(err)
		o.publish(channel, name, i)
	}
	var listed []struct {
		Name     string
		Messages int
	}
	if o.read("queues/{v}?sort=messages", &listed); len(listed) != len(names) {
		t.Fatalf("the queues are %+v", listed)
	}
	o.awaitSum("/metrics/detailed?family=queue_coarse_metrics&vhost="+url.QueryEscape(o.vhost), "rabbitmq_detailed_queue_messages", 14*15/2)
	for i, q := range listed {
		spelling, _ := json.Marshal(q.Name)
		o.has("POST exchanges/{v}/amq.default/publish", `{"routing_key":`+string(spelling)+`,"payload":""}`, `{"routed":true}`)
		if found, err := channel.QueueDeclarePassive(names[i], false, false, false, false, nil); err != nil || found.Messages != i+1 {
			t.Errorf("%q is listed as %q, and has %d messages: %v", names[i], q.Name, found.Messages, err)
		}
		o.must(204, "DELETE queues/{v}/"+url.PathEscape(q.Name), "")
	}
	o.has("GET queues/{v}", "", `[]`)
	o.must(201, "PUT queues/{v}/%FF", "")
	o.has("GET queues/{v}/%FF", "", `{"name":"\\xff\ufffd"}`)
}

func TestListsAreFilteredSortedAndPaged(t *testing.T) {
	o := inOwnVHost(t)
	for name, length := range map[string]string{"a.1": "30", "a.2": "4", "ab3": "100", "c": "7"} {
		o.must(201, "PUT queues/{v}/"+name, `{"arguments":{"x-max-length":`+length+`}}`)
	}
	for query, want := range map[string]string{
		"sort=arguments.x-max-length&sort_reverse=true": `[{"name":"ab3"},{"name":"a.1"},{"name":"c"},{"name":"a.2"}]`,
		"page=2&page_size=3":                            `{"items":[{"name":"c"}],"page":2,"page_count":2,"page_size":3,"item_count":1,"filtered_count":4,"total_count":4}`,
		"page=1&name=A.":                                `{"items":[{"name":"a.1"},{"name":"a.2"}],"filtered_count":2,"total_count":4,"page_size":100}`,
		"page=1&name=none":                              `{"items":[],"page_count":0}`,
		"page=1&use_regex=true&pagination=false&name=%5Ea.%5B23%5D&page_size=100": `{"items":[{"name":"a.2"},{"name":"ab3"}],"page_count":1}`,
	} {
		o.has("GET queues/{v}?"+query, "", want)
	}
	r := o.must(200, "GET queues/{v}/c?columns=consumers,absent,delivery_limit,oldest_ready_at,name.x,message_stats.publish_details.rate", "")
	if want := `{"consumers":0,"message_stats":{"publish_details":{"rate":0}}}`; r.body != want {
		t.Errorf("the columns are %s", r.body)
	}
}

func TestDefinitionsImportTwiceAndNameWhatIsLeftOut(t *testing.T) {
	o := inOwnVHost(t)
	const document = `{"queues":[{"name":"q"}],"bindings":[{"source":"amq.topic","destination":"q","destination_type":"queue","routing_key":"#"}]}`
	o.must(204, "POST definitions/{v}", "\ufeff"+document)
	exported := o.on(1).must(200, "GET definitions/{v}", "").body
	o.has("POST definitions/{v}?report=true", exported, `{"changed":0,"unsupported":[]}`)
	o.has("GET definitions/{v}", "", document)

	o.refused(400, `queues[1] "bad"`, "POST definitions/{v}", `{"queues":[{"name":"good"},{"name":"bad","durable":3}]}`)
	o.refused(404, "", "GET queues/{v}/good", "")
	if r := o.must(200, "POST definitions/{v}", `{"queues":[{"name":"log","type":"stream"}]}`); !strings.Contains(r.body, "stream") {
		t.Errorf("the report is %s", r.body)
	}

	form := o
	form.header = map[string][]string{"Content-Type": {"multipart/form-data; boundary=b"}}
	form.must(204, "POST definitions/{v}", "--b\r\nContent-Disposition: form-data; name=\"file\"\r\n\r\n"+`{"queues":[{"name":"sent"}]}`+"\r\n--b--\r\n")
	o.must(200, "GET queues/{v}/sent", "")
}

func TestBadInputIsRefusedWithItsCause(t *testing.T) {
	o := inOwnVHost(t)
	o.must(201, "PUT queues/{v}/q", "")
	long := strings.Repeat("n", 256)
	const publish, take = "POST exchanges/{v}/amq.default/publish", "POST queues/{v}/q/get"
	for _, c := range []struct {
		status               int
		words, request, body string
	}{
		{400, "line 1", "PUT queues/{v}/n", `{"durable":`},
		{400, "object", "PUT queues/{v}/n", `[]`},
		{400, "durable", "PUT queues/{v}/n", `{"durable":"maybe"}`},
		{400, "inequivalent arg 'durable'", "PUT queues/{v}/q", `{"durable":true}`},
		{400, "x-message-ttl", "PUT queues/{v}/n", `{"arguments":{"x-message-ttl":-1}}`},
		{400, "at most 255", "PUT queues/{v}/n", `{"arguments":{"` + long + `":1}}`},
		{400, "nested", "PUT queues/{v}/n", `{"arguments":{"a":` + strings.Repeat("[", 500) + strings.Repeat("]", 500) + `}}`},
		{400, "at most 255", "PUT queues/{v}/" + long, ""},
		{400, "at most 255", "PUT exchanges/{v}/" + long, ""},
		{400, "empty", "PUT queues/{v}/%0A", ""},
		{413, "1048576", "PUT queues/{v}/n", `{"padding":"` + strings.Repeat(" ", 1<<20) + `"}`},
		{400, "unknown exchange type", "PUT exchanges/{v}/n", `{"type":"odd"}`},
		{404, "no queue 'n'", "POST bindings/{v}/e/amq.topic/q/n", ""},
		{400, "at most 255", "POST bindings/{v}/e/amq.topic/q/q", `{"routing_key":"` + long + `"}`},
		{400, "payload is missing", publish, `{"routing_key":"q"}`},
		{400, "base64", publish, `{"routing_key":"q","payload":"!","payload_encoding":"base64"}`},
		{400, "at most 255", publish, `{"routing_key":"` + long + `","payload":""}`},
		{400, "properties.app_id", publish, `{"routing_key":"q","payload":"","properties":{"app_id":"` + long + `"}}`},
		{400, "properties.priority", publish, `{"routing_key":"q","payload":"","properties":{"priority":256}}`},
		{400, "properties take", publish, `{"routing_key":"q","payload":"","properties":{"headers":{"a":"` + strings.Repeat(long, 512) + `"}}}`},
		{400, "user_id", publish, `{"routing_key":"q","payload":"","properties":{"user_id":"other"}}`},
		{400, "count", take, `{"count":50001,"ackmode":"ack_requeue_true"}`},
		{400, "ackmode", take, `{"count":1,"ackmode":"peek"}`},
		{400, "maximum-length", "PUT policies/{v}/p", `{"pattern":"","definition":{"maximum-length":1}}`},
		{400, "regular expression", "PUT policies/{v}/p", `{"pattern":"(","definition":{"max-length":1}}`},
		{400, "tags is missing", "PUT users/n", `{"password":"p"}`},
		{400, "user 'n' not found", "PUT permissions/{v}/n", `{"configure":"","write":"","read":""}`},
		{400, "max-things", "PUT vhost-limits/{v}/max-things", `{"value":1}`},
		{400, "1 to 500", "GET queues?page=1&page_size=501", ""},
		{400, "page is", "GET queues?page=0", ""},
		{400, "out of range", "GET queues/{v}?page=9223372036854775807", ""},
		{400, "not a valid regular expression", "GET queues?page=1&use_regex=true&name=(", ""},
		{400, "too large", "GET queues?page=1&use_regex=true&name=" + strings.Repeat("a%7B1000%7D", 20), ""},
		{400, "at most 1024", "GET queues?page=1&name=" + strings.Repeat(long, 5), ""},
		{400, "shovels are not supported", "PUT parameters/shovel/{v}/s", `{"value":{}}`},
		{400, "shovels are not supported", "GET shovels", ""},
		{400, "federation is not supported", "PUT parameters/federation-upstream/{v}/f", `{"value":{}}`},
		{400, "federation is not supported", "GET federation-links/{v}", ""},
		{404, "Not Found", "GET queues/no-such-vhost", ""},
		{404, "Not Found", "GET no-such-route", ""},
		{405, "GET", "POST overview", ""},
	} {
		o.refused(c.status, c.words, c.request, c.body)
	}
	o.has("GET queues/{v}", "", `[{"name":"q","messages":0}]`)
}
