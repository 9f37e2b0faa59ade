package links_test

import (
	"encoding/json"
	"strings"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"
)

func (s *site) as(tags, pattern string) *site {
	other := *s
	other.Operator = s.As(tags, pattern)
	return &other
}

func TestALocalEndHasItsAuthorsRights(t *testing.T) {
	simulate(t, 1, func(_ *testing.T, s []*site) {
		admin := s[0]
		author := admin.as("policymaker", "^(to|amq.default)$")
		admin.declare("from", nil)
		admin.send("", "from", amqp.Publishing{Body: []byte("0"), UserId: "guest"})
		author.set("shovel", "s", between("amqp://", "amqp://", nil))
		author.mentions("shovels", "the source: read access to queue 'from'", `"cause":"access_refused"`)

		admin.Must(204, "PUT permissions/{v}/"+author.User, `{"configure":".*","write":".*","read":".*"}`)
		settle()
		admin.expect("to", 0, 1)

		admin.Must(204, "DELETE users/"+author.User, "")
		admin.Must(201, "PUT users/"+author.User, `{"password":"another person's","tags":"administrator"}`)
		admin.Must(201, "PUT permissions/{v}/"+author.User, `{"configure":".*","write":".*","read":".*"}`)
		admin.fill("", "from", 1, 2)
		settle()
		admin.mentions("shovels", "is deleted: save the shovel again")
		admin.set("shovel", "s", between("amqp://", "amqp://", nil))
		admin.expect("to", 1, 2)
	})
}

func TestOnlyTrustedLinksPublishUnderAnothersID(t *testing.T) {
	simulate(t, 2, func(_ *testing.T, s []*site) {
		author := s[0].as("policymaker", ".*")
		for _, value := range []keys{between(s[1].uri(), "amqp://", nil), between("amqp://", "amqp://", keys{"publish-properties": keys{"user_id": "guest"}})} {
			author.set("shovel", "s", value)
			for _, at := range s {
				at.send("", "from", amqp.Publishing{UserId: "guest"})
			}
			settle()
			author.mentions("shovels", "user_id property set to 'guest'")
			s[0].expect("to", 0, 0)
		}
	})
}

func TestWhoMayDialOut(t *testing.T) {
	simulate(t, 1, func(_ *testing.T, s []*site) {
		admin := s[0]
		admin.Must(201, "PUT vhosts/closed", "")
		put := func(from string) string {
			body, _ := json.Marshal(keys{"value": between(from, "amqp://", nil)})
			return string(body)
		}
		admin.as("monitoring", ".*").Refused(401, "Not policymaker", "PUT parameters/shovel/{v}/s", put("amqp://elsewhere"))
		author := admin.as("policymaker", ".*")
		author.Refused(401, "virtual host", "PUT parameters/shovel/closed/s", put("amqp://elsewhere"))
		author.Refused(400, "src-uri names the vhost 'closed'", "PUT parameters/shovel/{v}/s", put("amqp:///closed"))
		author.Refused(400, "src-uri names the vhost 'closed'", "PUT parameters/shovel/{v}/s", put("amqp://guest@/closed"))
		author.Refused(400, "uri names the vhost 'closed'", "PUT parameters/federation-upstream/{v}/u", `{"value":{"uri":"amqp:///closed"}}`)
		author.Refused(400, "only an administrator", "PUT parameters/shovel/{v}/s", put("amqps://elsewhere?certfile=server.pem"))

		author.set("shovel", "s", between("amqp://"+admin.node.AMQP+"/closed", "amqp://", nil))
		author.mentions("shovels", "only an administrator's link may log in as guest")
		admin.Has("GET queues/closed", "", `[]`)
		admin.set("shovel", "s", between("amqp://"+admin.node.AMQP+"/closed", "amqp://", nil))
		admin.Has("GET shovels", "", `[{"state":"running"}]`)

		admin.Must(201, "PUT parameters/shovel/closed/hidden", put("amqp://elsewhere"))
		settle()
		author.Has("GET shovels", "", `[{"name":"s"}]`)
		author.Has("GET parameters", "", `[{"name":"s"}]`)
		watcher := admin.as("monitoring", "")
		if status := watcher.Must(200, "GET status", "").Body; strings.Contains(status, "hidden") || !strings.Contains(status, "down or blocked: 1") {
			watcher.T.Errorf("the status is %s", status)
		}
	})
}

func TestABadDefinitionNamesItsKeyAndNoPassword(t *testing.T) {
	simulate(t, 1, func(t *testing.T, s []*site) {
		const uri = "amqp://u:" + password + "@h"
		shovel := func(more keys) keys { return between(uri, uri, more) }
		for _, c := range []struct {
			component, words string
			value            any
		}{
			{"shovel", `"src-qeue" is not a known key`, shovel(keys{"src-qeue": "q"})},
			{"shovel", "dest-uri is missing", shovel(keys{"dest-uri": nil})},
			{"shovel", "src-uri must be a URI", shovel(keys{"src-uri": []string{}})},
			{"shovel", "src-uri must be a URI", shovel(keys{"src-uri": keys{"uri": uri}})},
			{"shovel", "src-uri is not an AMQP URI", shovel(keys{"src-uri": "http://u:" + password + "@h"})},
			{"shovel", "dest-uri is not an AMQP URI", shovel(keys{"dest-uri": []string{uri, "amqp://u:12/" + password + "@h"}})},
			{"shovel", "dest-uri has options for TLS", shovel(keys{"dest-uri": uri + "?cacertfile=ca.pem"})},
			{"shovel", "src-queue or src-exchange", shovel(keys{"src-queue": nil})},
			{"shovel", "src-queue and src-exchange", shovel(keys{"src-exchange": "x"})},
			{"shovel", "dest-queue and dest-exchange", shovel(keys{"dest-exchange": "x"})},
			{"shovel", "dest-queue has 256 bytes", shovel(keys{"dest-queue": strings.Repeat("q", 256)})},
			{"shovel", "ack-mode is", shovel(keys{"ack-mode": "never"})},
			{"shovel", "src-delete-after is a count", shovel(keys{"ack-mode": "no-ack", "src-delete-after": 5})},
			{"shovel", `src-delete-after is "soon"`, shovel(keys{"src-delete-after": "soon"})},
			{"shovel", "src-prefetch-count is 70000", shovel(keys{"src-prefetch-count": 70000})},
			{"shovel", "reconnect-delay is -1", shovel(keys{"reconnect-delay": -1})},
			{"shovel", `dest-publish-properties."colour"`, shovel(keys{"dest-publish-properties": keys{"colour": 1}})},
			{"shovel", "dest-address must be given", shovel(keys{"dest-protocol": "amqp10"})},
			{"shovel", "value is not a JSON object", `{"src-uri":"` + uri + `"}`},
			{"shovel", "value has", shovel(keys{"src-queue-args": keys{"x": strings.Repeat("x", 40<<10)}})},
			{"federation-upstream", "max-hops is 0", keys{"uri": uri, "max-hops": 0}},
			{"federation-upstream", `"ttl" is not a known key`, keys{"uri": uri, "ttl": 1}},
			{"federation-upstream-set", "value is not a list", keys{"upstream": "u"}},
			{"federation-upstream-set", "member 2: upstream is missing", []keys{{"upstream": "u"}, {}}},
			{"federation-upstream-set", `"uri" is not a known key`, []keys{{"upstream": "u", "uri": uri}}},
		} {
			body, _ := json.Marshal(keys{"value": c.value})
			s[0].Refused(400, c.words, "PUT parameters/"+c.component+"/{v}/p", string(body))
			if answer := s[0].Call("PUT parameters/"+c.component+"/{v}/p", string(body)).Body; strings.Contains(answer, password) {
				t.Errorf("the refusal has the password: %s", answer)
			}
		}
		s[0].Refused(400, "cannot stand together", "PUT policies/{v}/p", `{"pattern":"","definition":{"federation-upstream":"u","federation-upstream-set":"all"}}`)
		s[0].Has("GET parameters", "", `[]`)
		if r := s[0].Must(201, "PUT policies/{v}/p", `{"pattern":"","definition":{"federation-upstream":"typo"}}`); !strings.Contains(r.Header.Get("X-Trefoil-Warning"), "typo") {
			t.Errorf("a policy with an unknown upstream gave the warnings %q", r.Header["X-Trefoil-Warning"])
		}
	})
}

func TestLinksTravelInDefinitions(t *testing.T) {
	simulate(t, 2, func(_ *testing.T, s []*site) {
		author := s[0].as("policymaker", "^(to|amq.default)$")
		s[0].declare("from", amqp.Table{"x-max-length": 5})
		author.set("shovel", "limited", between("amqp://", "amqp://", nil))
		s[0].Must(204, "POST definitions", `{"parameters":[{"component":"shovel","name":"free","value":
			{"src-uri":"amqp:///new","src-queue":"q","dest-uri":"`+s[0].uri()+`","dest-queue":"to"}}],
			"vhosts":[{"name":"new"}],"queues":[{"vhost":"new","name":"q","arguments":{"x-max-length":7}}]}`)
		export := s[0].Must(200, "GET definitions", "").Body

		s[1].Has("POST definitions-preview", `{"parameters":[{"component":"federation-upstream","name":"u","value":{"uri":"amqp://h"}}],
			"users":[{"name":"link","tags":""}],"queues":[{"name":"q"}]}`, `{"changed":3,"changes":[
			{"creates":false,"kind":"user","name":"link"},{"creates":true,"kind":"queue","vhost":"/","name":"q"},{"creates":true,"kind":"federation upstream"}]}`)
		s[1].Must(200, "POST definitions-preview", export)
		s[1].Has("GET queues", "", `[]`)

		s[1].Must(204, "POST definitions", export)
		settle()
		for _, at := range s {
			at.Has("GET shovels", "", `[{"name":"free","state":"running"},{"name":"limited","cause":"access_refused"}]`)
			at.Has("GET queues/new/q", "", `{"arguments":{"x-max-length":7}}`)
			at.Has("POST definitions?report=true", export, `{"changed":0}`)
			at.Has("GET shovels/vhost/{v}/free", "", `{"component":"shovel","value":{"dest-uri":"`+s[0].uri()+`"}}`)
		}
		s[1].Refused(400, "src-uri is missing", "POST definitions", `{"parameters":[{"component":"shovel","name":"bad","value":{}}]}`)
	})
}
