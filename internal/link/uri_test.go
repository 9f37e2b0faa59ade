package link

import (
	"fmt"
	"strings"
	"testing"
)

func TestURIs(t *testing.T) {
	for text, want := range map[string]string{
		"amqp://":                           `"" "" : amqp://`,
		"amqp://admin@/a%2Fb":               `"" "a/b" : amqp:///a%2Fb`,
		"amqp://host/":                      `"host:5672" "" guest:guest amqp://host/`,
		"AMQPS://u%40x:p%2F@[::1]/%2f":      `"[::1]:5671" "/" u@x:p/ amqps://[::1]/%2f`,
		"amqp://u:p@ss@h:1?password=hidden": `"h:1" "" u:p@ss amqp://h:1`,
	} {
		u, err := ParseURI(" " + text + "\n")
		if got := fmt.Sprintf("%q %q %s:%s %s", u.Address, u.VHost, u.User, u.Password, u); err != nil || got != want {
			t.Errorf("%q gave %s (%v), want %s", text, got, err, want)
		}
	}
}

func TestNoPartOfAMistypedPasswordIsShown(t *testing.T) {
	for _, mark := range []string{"/", "?", "#", "%", " ", "@", "[", "@x/", "\n"} {
		for _, start := range []string{"", "12", "hunter"} {
			u, err := ParseURI("amqp://user:" + start + mark + "secret@host/vhost")
			if shown := fmt.Sprint(u, u.Address, u.VHost, err); strings.Contains(shown, "secret") || start != "" && strings.Contains(shown, start) {
				t.Errorf("the password %q is shown in %s", start+mark+"secret", shown)
			}
		}
	}
}
