package access

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"encoding/base64"
	"encoding/pem"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/jwt"
	"github.com/pires/go-proxyproto"
	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/trefoil-mq/trefoil/tests/internal/testbed"
)

// door is one node of a test's own.
type door struct {
	*testing.T
	node *testbed.Node
}

func openDoor(t *testing.T, flags ...string) door {
	cluster := ownCluster(t, 1, flags...)
	check(t, cluster.StartAll())
	return door{t, cluster.Node(0)}
}

func (d door) logIn(user, password string) (*amqp.Connection, error) {
	return dial(d.T, "amqp://"+d.node.Address(testbed.AMQP), amqp.Config{SASL: []amqp.Authentication{&amqp.PlainAuth{Username: user, Password: password}}})
}

func (d door) declare(connection *amqp.Connection, queue string) error {
	return errorOf(must(connection.Channel())(d.T).QueueDeclare(queue, true, false, false, false, nil))
}

func (d door) whoAmI(authorization string) string {
	request := must(http.NewRequest(http.MethodGet, "http://"+d.node.Address(testbed.HTTP)+"/api/whoami", nil))(d.T)
	request.Header.Set("Authorization", authorization)
	response, err := http.DefaultClient.Do(request)
	check(d.T, err)
	defer response.Body.Close()
	return fmt.Sprint(response.StatusCode, " ", string(must(io.ReadAll(response.Body))(d.T)))
}

func basic(user, password string) string {
	return "Basic " + base64.StdEncoding.EncodeToString([]byte(user+":"+password))
}

func (d door) says(got, want string) {
	d.Helper()
	if !strings.Contains(got, want) {
		d.Errorf("got %s, want %q", got, want)
	}
}

// refuses expects the login to fail, and the log to name the cause and not the password.
func (d door) refuses(user, password, cause string) {
	d.Helper()
	before := strings.Count(d.node.Log(), cause)
	if _, err := d.logIn(user, password); err == nil {
		d.Fatalf("%q logged in with %q", user, password)
	}
	for deadline := time.Now().Add(patience); strings.Count(d.node.Log(), cause) == before; time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			d.Fatalf("the log does not say %q:\n%s", cause, d.node.Log())
		}
	}
	if len(password) > 1 && strings.Contains(d.node.Log(), password) {
		d.Errorf("the log has the password %q", password)
	}
}

func TestTokensOfDex(t *testing.T) {
	t.Parallel()
	dex := testbed.NewDex(t)
	dex.Start(time.Hour, "")
	d := openDoor(t, dex.Flags()...)
	token := dex.Token("trefoil")
	connection := must(d.logIn("", token))(t)
	check(t, d.declare(connection, "orders"))
	d.says(d.whoAmI("Bearer "+token), `200 {"name":"ann@example.test","tags":["monitoring"]`)
	d.says(d.whoAmI(basic("", token)), "200")
	d.refuses("", dex.Token("other"), "audience")
	d.refuses("", base64.RawURLEncoding.EncodeToString([]byte(`{"alg":"none"}`))+"."+strings.Split(token, ".")[1]+".", "unsigned")

	dex.Stop()
	dex.Start(time.Hour, "")
	rotated := dex.Token("trefoil")
	check(t, connection.UpdateSecret(rotated, "a new key"))
	d.refuses("", token, "signature")

	dex.Stop()
	dex.Start(time.Second, "")
	brief := dex.Token("trefoil")
	dex.Stop()
	d.says(d.whoAmI("Bearer "+brief), "503 "+`{"error":"unavailable","reason":"the OAuth 2 provider is unavailable`)
	check(t, d.declare(connection, "orders"))
	check(t, errorOf(d.logIn("", rotated)))
	check(t, errorOf(d.logIn("guest", "guest")))

	dex.Start(time.Nanosecond, "")
	d.refuses("", dex.Token("trefoil"), "expired")
}

func TestALargeTokenWithAKeyFromRabbitMQsConfiguration(t *testing.T) {
	t.Parallel()
	key := must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))(t)
	public := pem.EncodeToMemory(&pem.Block{Type: "PUBLIC KEY", Bytes: must(x509.MarshalPKIXPublicKey(key.Public()))(t)})
	d := openDoor(t, "--config", writeFile(t, `
		auth_backends.1 = rabbit_auth_backend_oauth2
		auth_backends.2 = internal
		auth_oauth2.issuer = urn:our-issuer
		auth_oauth2.resource_server_id = rabbitmq
		auth_oauth2.signing_keys.k1 = `+writeFile(t, "\ufeff"+strings.ReplaceAll(string(public), "\n", "\r\n"))+`
		auth_oauth2.scope_aliases.1.scope = rabbitmq.configure:%2F/shop.* rabbitmq.tag:management
		auth_oauth2.scope_aliases.1.alias = api://shop`))
	signer := must(jose.NewSigner(jose.SigningKey{Algorithm: jose.ES256, Key: jose.JSONWebKey{Key: key, KeyID: "k1"}}, nil))(t)
	token := must(jwt.Signed(signer).Claims(map[string]any{
		"iss": "urn:our-issuer", "aud": "rabbitmq", "client_id": "shop", "exp": time.Now().Add(time.Hour).Unix(), "scope": "api://shop", "pad": strings.Repeat("x", 15_000),
	}).Serialize())(t)
	connection := must(d.logIn("", token))(t)
	check(t, d.declare(connection, "shop.orders"))
	d.says(fmt.Sprint(d.declare(connection, "shopXorders")), "refused for user 'shop'")
	d.says(d.whoAmI("Bearer "+token), `"name":"shop"`)
}

const people = `
dn: dc=test
objectClass: domain

dn: uid=reader,dc=test
objectClass: account
objectClass: simpleSecurityObject
userPassword: readers-password

dn: uid=ann,dc=test
objectClass: account
objectClass: simpleSecurityObject
userPassword: anns-password

dn: uid=b(o)b*,dc=test
objectClass: account
objectClass: simpleSecurityObject
userPassword: bobs-password

dn: uid=guest,dc=test
objectClass: account
objectClass: simpleSecurityObject
userPassword: other-password

dn: cn=Ops,dc=test
objectClass: groupOfNames
member: uid=ann,dc=test
member: uid=guest,dc=test

dn: cn=apps,dc=test
objectClass: groupOfNames
member: uid=b(o)b*,dc=test
`

// startSlapd returns the addresses for StartTLS and for TLS. Like some directories, it takes an empty password for an anonymous bind.
func startSlapd(t *testing.T, ca *authority) (_ *testbed.Process, plain, secure string) {
	const slapd = "/usr/sbin/slapd"
	if _, err := os.Stat(slapd); err != nil {
		t.Skip("this test needs Debian's slapd")
	}
	ports, dir := must(testbed.ReservePorts())(t), t.TempDir()
	t.Cleanup(ports.Release)
	cert, key := ca.issue(t, "directory")
	config := filepath.Join(dir, "slapd.conf")
	check(t, os.WriteFile(config, fmt.Appendf(nil, `include /etc/ldap/schema/core.schema
include /etc/ldap/schema/cosine.schema
moduleload /usr/lib/ldap/back_mdb.so
allow bind_anon_dn
security tls=1
TLSCertificateFile %s
TLSCertificateKeyFile %s
database mdb
suffix dc=test
directory %s
access to attrs=userPassword by anonymous auth
access to * by dn.exact=uid=reader,dc=test read by anonymous auth
`, writeFile(t, cert), writeFile(t, key), dir), 0o600))
	if output, err := testbed.Output(exec.Command(slapd, "-T", "add", "-f", config, "-l", writeFile(t, people))); err != nil {
		t.Fatal(err, output)
	}
	plain, secure = fmt.Sprint("127.0.0.1:", ports.Base), fmt.Sprint("127.0.0.1:", ports.Base+1)
	server := must(testbed.Launch(exec.Command(slapd, "-d", "0", "-f", config, "-h", "ldap://"+plain+" ldaps://"+secure)))(t)
	t.Cleanup(server.Kill)
	check(t, testbed.AwaitListener(server, secure))
	return server, "ldap://" + plain, "ldaps://" + secure
}

func TestPasswordsAndGroupsOfSlapd(t *testing.T) {
	t.Parallel()
	ca := newAuthority(t)
	server, plain, secure := startSlapd(t, ca)
	flags := func(urls string, trusted *authority) []string {
		return []string{
			"--ldap-url", urls, "--ldap-ca", writeFile(t, trusted.pem), "--ldap-bind-dn", "uid=reader,dc=test", "--ldap-bind-password-file", writeFile(t, "readers-password\r\n"),
			"--ldap-user-base", "dc=test", "--ldap-group-base", "dc=test",
			"--ldap-group", "CN=ops, DC=test -> tag:administrator configure:*/*", "--ldap-group", "cn=apps,dc=test -> configure:%2F/{username}.*",
		}
	}
	d := openDoor(t, flags(secure, ca)...)
	ann := must(d.logIn("ann", "anns-password"))(t)
	d.says(d.whoAmI(basic("ann", "anns-password")), `200 {"name":"ann","tags":["administrator"],"is_internal_user":false}`)
	bob := must(d.logIn("b(o)b*", "bobs-password"))(t)
	check(t, d.declare(bob, "b(o)b*.jobs"))
	d.says(fmt.Sprint(d.declare(bob, "b(o)by.jobs")), "refused")
	d.says(d.whoAmI(basic("b(o)b*", "bobs-password")), "Not management user")

	d.refuses("ann", "", "wrong user name or password")
	d.refuses("ann", "not-anns-password", "wrong user name or password")
	d.refuses("guest", "other-password", "wrong user name or password")
	d.refuses("reader", "readers-password", "in no group")
	for _, name := range []string{"an*", "*", "ann)(uid=*", `\61nn`} {
		d.refuses(name, "anns-password", "has 0 entries")
	}

	// The first address has nothing behind it.
	unused := fmt.Sprint("ldaps://", d.node.Address(testbed.Metrics))
	check(t, errorOf(openDoor(t, flags(unused+","+plain, ca)...).logIn("ann", "anns-password")))
	openDoor(t, flags(plain+","+secure, newAuthority(t))...).refuses("ann", "anns-password", "certificate")

	server.Kill()
	d.says(d.whoAmI(basic("carl", "carls-password")), `503 {"error":"unavailable","reason":"the LDAP directory is unavailable`)
	check(t, d.declare(ann, "orders"))
	check(t, errorOf(d.logIn("guest", "guest")))
}

func TestTheProxyProtocolCountsOnlyFromListedAddresses(t *testing.T) {
	t.Parallel()
	d := openDoor(t, "--proxy-from", "127.0.0.2", "--definitions", writeFile(t, `{"users": [{"name": "app", "password": "secret"}], "permissions": [{"user": "app"}]}`))
	// The client's address is only claimed, never dialled.
	client := &net.TCPAddr{IP: net.IPv4(192, 0, 2, 7), Port: 4711}
	through := func(proxy string, version byte, login string) error {
		return errorOf(dial(t, "amqp://"+login+"@"+d.node.Address(testbed.AMQP), amqp.Config{Dial: func(network, address string) (net.Conn, error) {
			socket, err := (&net.Dialer{LocalAddr: &net.TCPAddr{IP: net.ParseIP(proxy)}}).Dial(network, address)
			if err != nil {
				t.Skip("this test needs a second loopback address:", err)
			}
			if version > 0 {
				_, err = proxyproto.HeaderProxyFromAddrs(version, client, socket.RemoteAddr()).WriteTo(socket)
			}
			return socket, err
		}}))
	}
	for version := range byte(2) {
		client.Port++
		check(t, through("127.0.0.2", version+1, "app:secret"))
		d.says(must(d.node.Ask("connections"))(t), client.String())
	}
	for what, err := range map[string]error{
		"guest, from afar":         through("127.0.0.2", 2, "guest:guest"),
		"a proxy without a header": through("127.0.0.2", 0, "app:secret"),
		"a header from a stranger": through("127.0.0.1", 1, "app:secret"),
	} {
		if err == nil {
			t.Errorf("%s got in", what)
		}
	}
	check(t, through("127.0.0.1", 0, "guest:guest"))
}
