package cli

import (
	"fmt"
	"os"
	"strings"

	"github.com/trefoil-mq/trefoil/broker/definitions"
	"github.com/trefoil-mq/trefoil/internal/certs"
	"github.com/trefoil-mq/trefoil/node"
)

// defaultPassVariable has no flag, for the same reason as the cluster secret.
const defaultPassVariable = "TREFOIL_DEFAULT_PASS"

// securityOptions are serve's flags for TLS, the first administrator and the definitions at start.
type securityOptions struct {
	AMQPS                string `group:"TLS" name:"amqps" env:"TREFOIL_AMQPS" placeholder:"ADDR" help:"Also accept AMQP over TLS here, such as :5671."`
	HTTPS                string `group:"TLS" name:"https" env:"TREFOIL_HTTPS" placeholder:"ADDR" help:"Also serve the management API over TLS here, such as :15671."`
	TLSCert              string `group:"TLS" env:"TREFOIL_TLS_CERT" placeholder:"FILE" help:"PEM certificate and chain. A renewed one is picked up without a restart."`
	TLSKey               string `group:"TLS" env:"TREFOIL_TLS_KEY" placeholder:"FILE" help:"PEM key of the certificate."`
	TLSClientCA          string `group:"TLS" env:"TREFOIL_TLS_CLIENT_CA" placeholder:"FILE" help:"PEM authorities that clients' certificates must come from."`
	TLSRequireClientCert bool   `group:"TLS" env:"TREFOIL_TLS_REQUIRE_CLIENT_CERT" help:"Refuse a client without a certificate."`
	TLSLoginFrom         string `group:"TLS" env:"TREFOIL_TLS_LOGIN_FROM" placeholder:"PART" help:"Allow EXTERNAL login as the user in a certificate's common_name, distinguished_name or subject_alternative_name."`

	DefaultUser string `group:"Provisioning" env:"TREFOIL_DEFAULT_USER" placeholder:"NAME" help:"First administrator, in place of guest. Its password is TREFOIL_DEFAULT_PASS."`
	Definitions string `group:"Provisioning" env:"TREFOIL_DEFINITIONS" placeholder:"PATH" help:"Import this file, or the .json files of this folder, at each start, before reporting ready."`
}

func (o securityOptions) apply(config *node.Config) error {
	password := strings.TrimRight(os.Getenv(defaultPassVariable), "\r\n") // Files of variables leave line ends behind.
	if (o.DefaultUser == "") != (password == "") {
		return fmt.Errorf("the first administrator needs both TREFOIL_DEFAULT_USER and %s: set both or neither", defaultPassVariable)
	}
	config.Provisions = node.Provisions{FirstUser: strings.TrimSpace(o.DefaultUser), FirstPassword: password}
	if o.Definitions != "" {
		var err error
		if config.Provisions.Definitions, err = definitions.ReadFiles(o.Definitions); err != nil {
			return fmt.Errorf("--definitions: %w", err)
		}
	}
	config.TLS = node.TLS{
		AMQP: o.AMQPS, HTTP: o.HTTPS, LoginFrom: o.TLSLoginFrom,
		Files: certs.Files{Cert: o.TLSCert, Key: o.TLSKey, ClientCA: o.TLSClientCA, RequireClientCert: o.TLSRequireClientCert},
	}
	return nil
}
