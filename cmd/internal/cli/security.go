package cli

import (
	"cmp"
	"fmt"
	"os"
	"strings"

	"github.com/trefoil-mq/trefoil/broker/definitions"
	"github.com/trefoil-mq/trefoil/internal/certs"
	"github.com/trefoil-mq/trefoil/internal/topology"
	"github.com/trefoil-mq/trefoil/node"
)

const (
	defaultUserVariable = "TREFOIL_DEFAULT_USER"
	// defaultPassVariable has no flag, for the same reason as the cluster secret.
	defaultPassVariable = "TREFOIL_DEFAULT_PASS"
)

// securityOptions are serve's flags for TLS, the first administrator and the definitions at start.
type securityOptions struct {
	AMQPS                string `group:"TLS" name:"amqps" env:"TREFOIL_AMQPS" placeholder:"ADDR" help:"Also accept AMQP over TLS here, such as :5671."`
	HTTPS                string `group:"TLS" name:"https" env:"TREFOIL_HTTPS" placeholder:"ADDR" help:"Also serve the management API over TLS here, such as :15671."`
	TLSCert              string `group:"TLS" env:"TREFOIL_TLS_CERT" placeholder:"FILE" help:"PEM certificate and chain. A renewed one is picked up without a restart."`
	TLSKey               string `group:"TLS" env:"TREFOIL_TLS_KEY" placeholder:"FILE" help:"PEM key of the certificate."`
	TLSClientCA          string `group:"TLS" env:"TREFOIL_TLS_CLIENT_CA" placeholder:"FILE" help:"PEM authorities that clients' certificates must come from."`
	TLSRequireClientCert bool   `group:"TLS" env:"TREFOIL_TLS_REQUIRE_CLIENT_CERT" help:"Refuse a client without a certificate."`
	TLSLoginFrom         string `group:"TLS" env:"TREFOIL_TLS_LOGIN_FROM" placeholder:"PART" help:"Allow EXTERNAL login as the user in a certificate's common_name, distinguished_name or subject_alternative_name."`

	DefaultUser     string `group:"Provisioning" env:"TREFOIL_DEFAULT_USER" placeholder:"NAME" help:"First administrator, in place of guest. Its password is TREFOIL_DEFAULT_PASS."`
	DefaultPassFile string `group:"Provisioning" env:"TREFOIL_DEFAULT_PASS_FILE" placeholder:"FILE" help:"File that holds that password."`
	DefaultVhost    string `group:"Provisioning" env:"TREFOIL_DEFAULT_VHOST" placeholder:"NAME" help:"A virtual host to create with that user, beside /."`
	Definitions     string `group:"Provisioning" env:"TREFOIL_DEFINITIONS" placeholder:"PATH" help:"Import this file, or the .json files of this folder, at each start, before reporting ready."`
}

// firstLogin completes the first administrator's login from the environment, where RabbitMQ's variables stand in for ours.
func firstLogin(user, password, passwordFile string) (_, _ string, err error) {
	if password = cmp.Or(password, variable(defaultPassVariable)); password == "" && passwordFile != "" {
		if password, err = readPasswordFile("--default-pass-file", passwordFile); err != nil {
			return "", "", err
		}
	}
	if user == "" && password == "" {
		if user, password = variable("RABBITMQ_DEFAULT_USER"), variable("RABBITMQ_DEFAULT_PASS"); password != "" {
			user = cmp.Or(user, topology.GuestName)
		}
	}
	if user = strings.TrimSpace(user); user == topology.GuestName {
		password = cmp.Or(password, topology.GuestName)
	}
	if (user == "") != (password == "") {
		return "", "", fmt.Errorf("the first administrator needs both %s and %s: set both or neither", defaultUserVariable, defaultPassVariable)
	}
	return user, password, nil
}

// variable drops the line ends that files of variables leave behind.
func variable(name string) string { return strings.TrimRight(os.Getenv(name), "\r\n") }

// apply takes the password that a configuration file gave, if any.
func (o securityOptions) apply(config *node.Config, configured string) (err error) {
	p := &config.Provisions
	if configured != "" {
		o.DefaultUser = cmp.Or(o.DefaultUser, variable("RABBITMQ_DEFAULT_USER"), topology.GuestName)
	}
	if p.FirstUser, p.FirstPassword, err = firstLogin(o.DefaultUser, configured, o.DefaultPassFile); err != nil {
		return err
	}
	if vhost := cmp.Or(o.DefaultVhost, variable("RABBITMQ_DEFAULT_VHOST")); vhost != "" && vhost != topology.DefaultVHost {
		p.FirstVHost, p.FirstUser, p.FirstPassword = vhost, cmp.Or(p.FirstUser, topology.GuestName), cmp.Or(p.FirstPassword, topology.GuestName)
	} else if p.FirstUser == topology.GuestName && p.FirstPassword == topology.GuestName {
		p.FirstUser, p.FirstPassword = "", "" // A new cluster has that login, and can still be given a first administrator later.
	}
	if o.Definitions != "" {
		if config.Provisions.Definitions, err = definitions.ReadFiles(o.Definitions); err != nil {
			return fmt.Errorf("--definitions: %w", err)
		}
	}
	config.TLS = node.TLS{
		AMQP: unlessOff(o.AMQPS), HTTP: unlessOff(o.HTTPS), LoginFrom: o.TLSLoginFrom,
		Files: certs.Files{Cert: o.TLSCert, Key: o.TLSKey, ClientCA: o.TLSClientCA, RequireClientCert: o.TLSRequireClientCert},
	}
	return nil
}
