package httpfront_test

import (
	"encoding/json"
	"net/url"
	"strings"
	"testing"

	"github.com/trefoil-mq/trefoil/tests/operator"
)

func TestABindingIsFoundAndDeletedByItsLocation(t *testing.T) {
	simulate(t, func(t *testing.T, o operator.Operator) {
		o.Must(201, "PUT queues/{v}/a%2Fq", "")
		const between = "bindings/{v}/e/amq.topic/q/"
		var locations []string
		for _, body := range []string{
			``, `{"routing_key":"~"}`, `{"routing_key":"a b/+#.%é"}`, `{"routing_key":"\\xff\ufffd"}`,
			`{"arguments":{"a":1}}`, `{"arguments":{"a":2}}`, `{"routing_key":"k","arguments":{"a":1}}`,
		} {
			location := o.Must(201, "POST "+between+"a%2Fq", body).Header.Get("Location")
			var found struct {
				Key string `json:"properties_key"`
			}
			o.Read(between+location, &found)
			if id, _ := url.QueryUnescape(strings.Split(location, "/")[1]); id != found.Key {
				t.Errorf("%s is at %s, but has the key %s", body, location, found.Key)
			}
			locations = append(locations, location)
		}
		for _, location := range locations {
			o.Must(204, "DELETE "+between+location, "")
		}
		o.Has("GET bindings/{v}", "", `[{"source":"","destination":"a/q","routing_key":"a/q"}]`)
		o.Must(201, "POST bindings/{v}/e/amq.topic/e/amq.fanout", "")
		o.Has("GET exchanges/{v}/amq.fanout/bindings/destination", "", `[{"source":"amq.topic","destination_type":"exchange","properties_key":"~"}]`)
		o.Has("GET exchanges/{v}/amq.default/bindings/source", "", `[{"destination":"a/q"}]`)
	})
}

func TestOddNamesSurviveURLsJSONAndLabels(t *testing.T) {
	simulate(t, func(t *testing.T, o operator.Operator) {
		_, channel := o.Connect()
		names := []string{"/", "a/b/", ".", "..", "a b+c", `"q"\`, "%2F", "?#", "\x00\t\x1b", "<script>", "é😀", "\xff", "\xfe", `\xff`, "contents"}
		for i, name := range names {
			_, err := channel.QueueDeclare(name, false, false, false, false, nil)
			o.Check(err)
			o.Publish(channel, name, i)
		}
		var listed []struct {
			Name     string
			Messages int
		}
		if o.Read("queues/{v}?sort=messages", &listed); len(listed) != len(names) {
			t.Fatalf("the queues are %+v", listed)
		}
		o.AwaitSum("/metrics/detailed?family=queue_coarse_metrics&vhost="+url.QueryEscape(o.VHost), "rabbitmq_detailed_queue_messages", 14*15/2)
		for i, q := range listed {
			spelling, _ := json.Marshal(q.Name)
			o.Has("POST exchanges/{v}/amq.default/publish", `{"routing_key":`+string(spelling)+`,"payload":""}`, `{"routed":true}`)
			if found, err := channel.QueueDeclarePassive(names[i], false, false, false, false, nil); err != nil || found.Messages != i+1 {
				t.Errorf("%q is listed as %q, and has %d messages: %v", names[i], q.Name, found.Messages, err)
			}
			o.Must(204, "DELETE queues/{v}/"+url.PathEscape(q.Name), "")
		}
		o.Has("GET queues/{v}", "", `[]`)
		o.Must(201, "PUT queues/{v}/%FF", "")
		o.Has("GET queues/{v}/%FF", "", `{"name":"\\xff\ufffd"}`)
	})
}

func TestListsAreFilteredSortedAndPaged(t *testing.T) {
	simulate(t, func(t *testing.T, o operator.Operator) {
		for name, length := range map[string]string{"a.1": "30", "a.2": "4", "ab3": "100", "c": "7"} {
			o.Must(201, "PUT queues/{v}/"+name, `{"arguments":{"x-max-length":`+length+`}}`)
		}
		for query, want := range map[string]string{
			"sort=arguments.x-max-length&sort_reverse=true": `[{"name":"ab3"},{"name":"a.1"},{"name":"c"},{"name":"a.2"}]`,
			"page=2&page_size=3":                            `{"items":[{"name":"c"}],"page":2,"page_count":2,"page_size":3,"item_count":1,"filtered_count":4,"total_count":4}`,
			"page=1&name=A.":                                `{"items":[{"name":"a.1"},{"name":"a.2"}],"filtered_count":2,"total_count":4,"page_size":100}`,
			"page=1&name=none":                              `{"items":[],"page_count":0}`,
			"page=1&use_regex=true&pagination=false&name=%5Ea.%5B23%5D&page_size=100": `{"items":[{"name":"a.2"},{"name":"ab3"}],"page_count":1}`,
		} {
			o.Has("GET queues/{v}?"+query, "", want)
		}
		r := o.Must(200, "GET queues/{v}/c?columns=consumers,absent,delivery_limit,oldest_ready_at,name.x,message_stats.publish_details.rate", "")
		if want := `{"consumers":0,"message_stats":{"publish_details":{"rate":0}}}`; r.Body != want {
			t.Errorf("the columns are %s", r.Body)
		}
	})
}

func TestDefinitionsImportTwiceAndNameWhatIsLeftOut(t *testing.T) {
	simulate(t, func(t *testing.T, o operator.Operator) {
		const document = `{"queues":[{"name":"q"}],"bindings":[{"source":"amq.topic","destination":"q","destination_type":"queue","routing_key":"#"}]}`
		o.Must(204, "POST definitions/{v}", "\ufeff"+document)
		exported := o.Must(200, "GET definitions/{v}", "").Body
		o.Has("POST definitions/{v}?report=true", exported, `{"changed":0,"unsupported":[]}`)
		o.Has("GET definitions/{v}", "", document)

		o.Refused(400, `queues[1] "bad"`, "POST definitions/{v}", `{"queues":[{"name":"good"},{"name":"bad","durable":3}]}`)
		o.Refused(404, "", "GET queues/{v}/good", "")
		if r := o.Must(200, "POST definitions/{v}", `{"queues":[{"name":"log","exclusive":true}]}`); !strings.Contains(r.Body, "exclusive") {
			t.Errorf("the report is %s", r.Body)
		}

		form := o
		form.Header = map[string][]string{"Content-Type": {"multipart/form-data; boundary=b"}}
		form.Must(204, "POST definitions/{v}", "--b\r\nContent-Disposition: form-data; name=\"file\"\r\n\r\n"+`{"queues":[{"name":"sent"}]}`+"\r\n--b--\r\n")
		o.Must(200, "GET queues/{v}/sent", "")
	})
}

func TestBadInputIsRefusedWithItsCause(t *testing.T) {
	simulate(t, func(_ *testing.T, o operator.Operator) {
		o.Must(201, "PUT queues/{v}/q", "")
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
			{400, "src-uri is missing", "PUT parameters/shovel/{v}/s", `{"value":{}}`},
			{400, "uri is missing", "PUT parameters/federation-upstream/{v}/f", `{"value":{}}`},
			{400, "not supported", "PUT parameters/sharding/{v}/f", `{"value":{}}`},
			{404, "Not Found", "GET queues/no-such-vhost", ""},
			{404, "Not Found", "GET no-such-route", ""},
			{405, "GET", "POST overview", ""},
		} {
			o.Refused(c.status, c.words, c.request, c.body)
		}
		o.Has("GET queues/{v}", "", `[{"name":"q","messages":0}]`)
	})
}
