package rabbitconf

import (
	"regexp"
	"strings"
)

// A guardedKey is one that has no counterpart, and that closes something unless its value is harmless.
type guardedKey struct {
	key, harmless *regexp.Regexp
	why           string
}

func guarded(key, harmless, why string) guardedKey {
	return guardedKey{regexp.MustCompile("^(?i:" + key + ")$"), regexp.MustCompile("^(?i:" + harmless + ")$"), why}
}

const (
	tlsOptions = `(ssl_options|(management|web_mqtt|web_stomp)\.ssl)\.`
	always     = ".*"
	never      = `[^\s\S]`
)

// guardedKeys are tried in order.
var guardedKeys = []guardedKey{
	guarded(`auth_backends\..*`, `(rabbit_auth_backend_)?internal`, "Trefoil has its own users, OAuth 2, and LDAP through the --ldap flags, each of which also gives the rights"),
	guarded(`loopback_users\.guest`, always, ""),
	guarded(`loopback_users\..*`, `false`, "only guest is held to loopback"),
	guarded(`default_user_tags\.administrator`, `true`, "the first user is an administrator"),
	guarded(`default_permissions\..*`, `\.\*`, "the first user has every right"),
	guarded(`credential_validator\..*`, `rabbit_credential_validator_accept_everything`, "new passwords are not checked against rules"),
	guarded(`password_hashing_module`, `rabbit_password_hashing_(sha256|md5)`, "new passwords are hashed with SHA-256"),
	guarded(`auth_oauth2\.(resource_servers|oauth_providers)\..*`, never, "Trefoil takes the tokens of one provider, for one audience"),
	guarded(`auth_oauth2\.https\.crl_check`, `false`, "revoked certificates are not looked up"),
	guarded(`ssl_cert_login_san_(type|index)`, `dns|0`, "a certificate logs in by its first DNS name"),
	guarded(tlsOptions+`(honor_(cipher|ecc)_order|client_renegotiation|secure_renegotiate|reuse_sessions|log_alert|log_level|hibernate_after|depth|bypass_pem_cache)`, always, ""),
	guarded(tlsOptions+`crl_check`, `false`, "revoked certificates are not looked up"),
	guarded(tlsOptions+`password`, never, "an encrypted key cannot be read"),
	guarded(tlsOptions+`.*`, never, "Trefoil offers TLS 1.2 and 1.3, with the ciphers that Go holds safe, and has no such setting"),
	guarded(`management\.listener\.ssl`, `false`, "that listener would be plain: use management.ssl.port"),
	guarded(`management\.(disable_basic_auth|restrictions\..*|require_auth_for_api_reference)`, `false`, "the management API has no such restriction"),
	guarded(`management\.hsts\.policy`, never, "Trefoil sends no such header"),
	guarded(`prometheus\.ssl\..*`, never, "metrics are served without TLS"),
	guarded(`prometheus\.authentication\.enabled`, `false`, "metrics are served without a login"),
	guarded(`trust_store\..*`, never, "certificates are trusted by their authority, and not by a list"),
	guarded(`definitions\.https\.url`, never, "users and rights are not fetched from a URL"),
}

// weakens says why a key must not be lost, or is "".
func weakens(e entry) string {
	for _, g := range guardedKeys {
		if g.key.MatchString(e.key) {
			if g.harmless.MatchString(e.value) {
				return ""
			}
			return g.why
		}
	}
	return ""
}

// versions refuses a list of TLS versions that leaves out 1.2, which is always offered.
func (t *translator) versions() {
	for _, prefix := range []string{"ssl_options.versions.", "management.ssl.versions."} {
		versions, allowed := t.under(prefix), false
		for _, e := range versions {
			t.Ignored, allowed = append(t.Ignored, t.take(e.key).key), allowed || strings.EqualFold(e.value, "tlsv1.2")
		}
		if len(versions) > 0 && !allowed {
			t.refuse(versions[0], "Trefoil offers TLS 1.2 too")
		}
	}
}
