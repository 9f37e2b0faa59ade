package rabbitconf

import (
	"cmp"
	"slices"
	"strings"
)

const oauthPrefix = "auth_oauth2."

// backends takes the list of ways to log in, and reports whether OAuth 2 is among them.
func (t *translator) backends() (oauth bool) {
	backends := t.under("auth_backends.")
	is := func(name string) func(entry) bool {
		return func(e entry) bool {
			whole := !strings.HasSuffix(e.key, ".authn") && !strings.HasSuffix(e.key, ".authz")
			return whole && strings.TrimPrefix(strings.ToLower(e.value), "rabbit_auth_backend_") == name
		}
	}
	at := slices.IndexFunc(backends, func(e entry) bool { return is("oauth2")(e) || is("oauth")(e) })
	if at < 0 {
		return false
	}
	if t.take(backends[at].key); !slices.ContainsFunc(backends, is("internal")) {
		t.refuse(backends[at], "the cluster's own users can log in too, and no other line names the backend internal")
	}
	return true
}

func (t *translator) oauth() {
	if !t.backends() {
		for _, e := range t.under(oauthPrefix) {
			t.Ignored = append(t.Ignored, t.take(e.key).key)
		}
		return
	}
	t.copy("oauth-issuer", oauthPrefix+"issuer")
	t.copy("oauth-audience", oauthPrefix+"resource_server_id")
	t.copy("oauth-keys-url", oauthPrefix+"jwks_uri", oauthPrefix+"jwks_url")
	t.copy("oauth-ca", oauthPrefix+"https.cacertfile")
	t.copy("oauth-scope-claims", oauthPrefix+"additional_scopes_key")
	if prefix := t.take(oauthPrefix + "scope_prefix"); prefix.key != "" {
		t.set("oauth-scope-prefix", prefix, strings.Trim(prefix.value, `'"`))
	}
	value := func(_ string, e entry) string { return e.value }
	t.collect("oauth-algorithms", "algorithms.", ",", value)
	t.collect("oauth-name-claims", "preferred_username_claims.", ",", value)
	t.collect("oauth-key", "signing_keys.", ",", func(id string, e entry) string { return id + "=" + e.value })
	t.collect("oauth-role", "scope_aliases.", ";", func(name string, e entry) string {
		if number, named := strings.CutSuffix(name, ".alias"); named {
			return e.value + " -> " + t.take(oauthPrefix+"scope_aliases."+number+".scope").value
		}
		if strings.HasSuffix(name, ".scope") {
			return ""
		}
		return name + " -> " + e.value
	})
	if t.isTrue(t.take("management.oauth_enabled")) {
		t.copy("oauth-client-id", "management.oauth_client_id")
		t.copy("oauth-console-scopes", "management.oauth_scopes")
		t.OAuthClientSecret = t.take("management.oauth_client_secret").value
	}
}

// collect makes a list of the entries below a key, in the order of their numbers. It leaves those for which item has nothing.
func (t *translator) collect(flag, below, separator string, item func(rest string, e entry) string) {
	entries := t.under(oauthPrefix + below)
	slices.SortStableFunc(entries, func(a, b entry) int { return cmp.Or(cmp.Compare(len(a.key), len(b.key)), cmp.Compare(a.key, b.key)) })
	var items []string
	for _, e := range entries {
		if text := item(strings.TrimPrefix(e.key, oauthPrefix+below), e); text != "" {
			t.take(e.key)
			items = append(items, strings.ReplaceAll(text, separator, `\`+separator))
			t.set(flag, entries[0], strings.Join(items, separator))
		}
	}
}
