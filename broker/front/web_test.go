package front

import "testing"

func TestAnOriginMatchesHoweverItIsTyped(t *testing.T) {
	for _, c := range []struct{ typed, matches, differs string }{
		{"https://app.example.com", "https://app.example.com", "http://app.example.com"},
		{" HTTPS://App.Example.com:443/ ", "https://app.example.com", "https://app.example.com.example.org"},
		{"http://localhost:8080", "http://localhost:8080", "http://localhost"},
		{"https://*.example.com", "https://a.b.example.com", "https://notexample.com"},
		{"https://*.example.com:8443", "https://a.example.com:8443", "https://a.example.com"},
		{"*", "null", ""},
	} {
		pattern, err := ParseOrigin(c.typed)
		if err != nil || !originMatches(pattern, c.matches) || originMatches(pattern, c.differs) {
			t.Errorf("%q gives %q (%v), which should match %q and not %q", c.typed, pattern, err, c.matches, c.differs)
		}
	}
	for _, typed := range []string{"", "app.example.com", "localhost:8080", "https://example.com/app", "https://app*.example.com"} {
		if pattern, err := ParseOrigin(typed); err == nil {
			t.Errorf("%q gives %q, want a refusal", typed, pattern)
		}
	}
}
