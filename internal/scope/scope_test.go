package scope

import (
	"regexp"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

func TestPatternsMatchAsAnchoredExpressionsWould(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		part, name := rapid.StringMatching(`[ab.*]{0,6}`).Draw(t, "part"), rapid.StringMatching(`[ab.]{0,6}`).Draw(t, "name")
		want := regexp.MustCompile("^" + strings.ReplaceAll(regexp.QuoteMeta(part), `\*`, ".*") + "$").MatchString(name)
		if got := Compile(part, "").Match(name); got != want {
			t.Fatalf("%q on %q gives %t", part, name, got)
		}
	})
}

func TestAVariableStaysText(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		value := rapid.StringMatching(`[a*/%{}+ ]{1,5}|\{vhost\}`).Draw(t, "value")
		text, _ := Expand("read:{vhost}/{sub}", func(string) (string, bool) { return value, true })
		var set Set
		if err := set.Add(text); err != nil {
			t.Fatal(err)
		}
		g := set.Grants[0]
		if name := Compile(g.Name, "v"); !name.Match(value) || len(name) != 1 || g.Key != "" || Compile(g.VHost, "*").Match("other") {
			t.Fatalf("%q became %+v", value, g)
		}
	})
	if text, known := Expand("read:*/{team}*", func(string) (string, bool) { return "", false }); known {
		t.Errorf("a missing claim gives %q", text)
	}
}

func TestRoles(t *testing.T) {
	role, err := ParseRole(" cn=a b,dc=x  ->  mq.tag:management,\tread:%2F/* \r\n", "mq.")
	if err != nil || role.Name != "cn=a b,dc=x" || strings.Join(role.Scopes, " ") != "tag:management read:%2F/*" {
		t.Errorf("got %+v, %v", role, err)
	}
	for _, text := range []string{"ops", "ops -> ", "-> tag:x", "ops -> read:*", "ops -> reed:*/*", "ops -> read:*/%zz", "ops -> read:///*"} {
		if _, err := ParseRole(text, ""); err == nil {
			t.Errorf("%q passes", text)
		}
	}
}
