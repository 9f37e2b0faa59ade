package cli

import (
	"cmp"
	"errors"
	"strings"

	"github.com/trefoil-mq/trefoil/broker/auth/directory"
	"github.com/trefoil-mq/trefoil/broker/auth/oauth"
	"github.com/trefoil-mq/trefoil/node"
)

// loginOptions are serve's flags for company logins.
type loginOptions struct {
	OAuth oauthOptions `embed:"" prefix:"oauth-" envprefix:"TREFOIL_OAUTH_" group:"OAuth 2"`
	LDAP  ldapOptions  `embed:"" prefix:"ldap-" envprefix:"TREFOIL_LDAP_" group:"LDAP"`

	ProxyFrom []string `group:"Addresses" env:"TREFOIL_PROXY_FROM" placeholder:"CIDR" help:"Load balancers that must begin each AMQP connection with the PROXY protocol."`
	ProxyHTTP bool     `group:"Addresses" env:"TREFOIL_PROXY_HTTP" help:"They do so for the management API too."`
}

type oauthOptions struct {
	Issuer           string   `env:"ISSUER" placeholder:"URL" help:"Accept the tokens of this provider, as passwords and as bearers."`
	Audience         string   `env:"AUDIENCE" placeholder:"NAME" help:"What their aud must hold. RabbitMQ calls it resource_server_id."`
	KeysURL          string   `env:"KEYS_URL" placeholder:"URL" help:"The key set, in place of the one that the issuer names."`
	Key              []string `env:"KEY" placeholder:"KID=FILE" help:"A PEM public key or certificate, in place of any key set."`
	CA               string   `env:"CA" placeholder:"FILE" help:"PEM authorities to trust for the provider, in place of the system's."`
	Algorithms       []string `env:"ALGORITHMS" placeholder:"NAME" help:"Allow only these signatures, such as RS256."`
	ScopePrefix      *string  `env:"SCOPE_PREFIX" placeholder:"TEXT" help:"Only scopes that begin so count (the audience and a dot)."`
	ScopeClaims      []string `env:"SCOPE_CLAIMS" placeholder:"PATH" help:"Further claims with scopes or roles, such as groups or realm_access.roles."`
	NameClaims       []string `env:"NAME_CLAIMS" placeholder:"NAME" help:"Claims that name the user, ahead of sub and client_id."`
	Role             []string `env:"ROLE" sep:";" placeholder:"'NAME -> SCOPES'" help:"Scopes for whoever has a role or group."`
	ClientID         string   `env:"CLIENT_ID" placeholder:"NAME" help:"Offer single sign-on in the console, as this client of the provider."`
	ClientSecretFile string   `env:"CLIENT_SECRET_FILE" placeholder:"FILE" help:"File with that client's secret, if it has one."`
	ConsoleScopes    []string `env:"CONSOLE_SCOPES" default:"openid,profile" placeholder:"SCOPE" help:"What the console asks the provider for (${default})."`
}

type ldapOptions struct {
	URL              []string `env:"URL" placeholder:"URL" help:"Check other users' passwords here: ldaps://HOST, or ldap://HOST for StartTLS. Several are tried in order."`
	CA               string   `env:"CA" placeholder:"FILE" help:"PEM authorities to trust for the directory, in place of the system's."`
	BindDN           string   `env:"BIND_DN" placeholder:"DN" help:"Who searches for users and groups. Without it the searches are anonymous."`
	BindPasswordFile string   `env:"BIND_PASSWORD_FILE" placeholder:"FILE" help:"File with that entry's password."`
	UserBase         string   `env:"USER_BASE" placeholder:"DN" help:"Where the users are."`
	UserFilter       string   `env:"USER_FILTER" default:"(uid={username})" placeholder:"FILTER" help:"Finds one of them: ${default}."`
	GroupBase        string   `env:"GROUP_BASE" placeholder:"DN" help:"Where the groups are. Without it, a user's memberOf lists them."`
	GroupFilter      string   `env:"GROUP_FILTER" default:"(member={user_dn})" placeholder:"FILTER" help:"Finds a user's groups there: ${default}."`
	Group            []string `env:"GROUP" sep:";" placeholder:"'DN -> SCOPES'" help:"Tags and rights for the members of a group."`
}

// applyLogins takes the client's secret that a configuration file gave, if any.
func (o *loginOptions) applyLogins(config *node.Config, clientSecret string) error {
	if config.Proxies = (node.Proxies{From: o.ProxyFrom, HTTP: o.ProxyHTTP}); o.ProxyHTTP && o.ProxyFrom == nil {
		return errors.New("--proxy-http needs --proxy-from")
	}
	return cmp.Or(o.OAuth.apply(config, clientSecret), o.LDAP.apply(config))
}

// listed takes "a, b" and "a b" for two items too.
func listed(items []string) []string { return strings.Fields(strings.Join(items, " ")) }

func (o *oauthOptions) apply(config *node.Config, secret string) (err error) {
	if o.Issuer+o.Audience+o.KeysURL+o.ClientID == "" && len(o.Key)+len(o.Role) == 0 {
		return nil
	}
	if o.ClientSecretFile != "" {
		if secret, err = readPasswordFile("--oauth-client-secret-file", o.ClientSecretFile); err != nil {
			return err
		}
	}
	config.OAuth, err = oauth.New(oauth.Config{
		Issuer: strings.TrimSpace(o.Issuer), Audience: strings.TrimSpace(o.Audience), KeysURL: o.KeysURL, KeyFiles: o.Key, CA: o.CA, Algorithms: listed(o.Algorithms),
		ScopePrefix: o.ScopePrefix, ScopeClaims: listed(o.ScopeClaims), NameClaims: listed(o.NameClaims), Roles: o.Role,
		ClientID: o.ClientID, ClientSecret: secret, ConsoleScopes: listed(o.ConsoleScopes),
	})
	return err
}

func (o *ldapOptions) apply(config *node.Config) (err error) {
	if o.BindDN+o.UserBase == "" && len(o.URL)+len(o.Group) == 0 {
		return nil
	}
	var password string
	if o.BindPasswordFile != "" {
		if password, err = readPasswordFile("--ldap-bind-password-file", o.BindPasswordFile); err != nil {
			return err
		}
	}
	config.Directory, err = directory.New(directory.Config{
		URLs: listed(o.URL), CA: o.CA, BindDN: o.BindDN, BindPassword: password, UserBase: o.UserBase, UserFilter: o.UserFilter,
		GroupBase: o.GroupBase, GroupFilter: o.GroupFilter, Groups: o.Group,
	})
	return err
}
