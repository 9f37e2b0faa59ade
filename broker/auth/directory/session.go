package directory

import (
	"cmp"
	"context"
	"crypto/tls"
	"fmt"
	"net"
	"net/url"

	"github.com/go-ldap/ldap/v3"

	"github.com/trefoil-mq/trefoil/broker/auth"
)

// askServer reads the groups before it binds as the user, who may not be allowed to.
func (d *Directory) askServer(ctx context.Context, server *url.URL, name, password string) ([]string, error) {
	ctx, cancel := context.WithTimeout(ctx, serverTimeout)
	defer cancel()
	conn, err := d.connect(ctx, server)
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	if d.config.BindDN != "" {
		if err := conn.Bind(d.config.BindDN, d.config.BindPassword); err != nil {
			return nil, fmt.Errorf("binding as --ldap-bind-dn: %w", err)
		}
	}
	users, err := search(conn, d.config.UserBase, fill(d.config.UserFilter, name, ""), "memberOf")
	switch {
	case err != nil:
		return nil, fmt.Errorf("searching --ldap-user-base: %w", err)
	case len(users) != 1:
		return nil, fmt.Errorf("%w: the directory has %d entries of that name", auth.ErrCredentials, len(users))
	}
	groups, err := d.groupsOf(conn, name, users[0])
	if err != nil {
		return nil, fmt.Errorf("searching --ldap-group-base: %w", err)
	}
	err = conn.Bind(users[0].DN, password)
	if ldap.IsErrorAnyOf(err, ldap.LDAPResultInvalidCredentials, ldap.LDAPResultConstraintViolation, ldap.LDAPResultUnwillingToPerform) {
		return nil, auth.ErrCredentials
	}
	return groups, err
}

// connect returns a connection whose socket closes when ctx ends.
func (d *Directory) connect(ctx context.Context, server *url.URL) (*ldap.Conn, error) {
	trust, secure, port := d.trust.Clone(), server.Scheme == "ldaps", ldap.DefaultLdapPort
	if trust.ServerName = server.Hostname(); secure {
		port = ldap.DefaultLdapsPort
	}
	plain, err := new(net.Dialer).DialContext(ctx, "tcp", net.JoinHostPort(server.Hostname(), cmp.Or(server.Port(), port)))
	if err != nil {
		return nil, err
	}
	context.AfterFunc(ctx, func() { plain.Close() })
	socket := plain
	if secure {
		encrypted := tls.Client(plain, trust)
		if err := encrypted.HandshakeContext(ctx); err != nil {
			return nil, err
		}
		socket = encrypted
	}
	conn := ldap.NewConn(socket, secure)
	conn.SetTimeout(serverTimeout)
	if conn.Start(); !secure {
		if err := conn.StartTLS(trust); err != nil {
			conn.Close()
			return nil, fmt.Errorf("StartTLS: %w", err)
		}
	}
	return conn, nil
}

func (d *Directory) groupsOf(conn *ldap.Conn, name string, user *ldap.Entry) (groups []string, err error) {
	if d.config.GroupBase == "" {
		return user.GetEqualFoldAttributeValues("memberOf"), nil
	}
	const noAttributes = "1.1"
	entries, err := search(conn, d.config.GroupBase, fill(d.config.GroupFilter, name, user.DN), noAttributes)
	for _, entry := range entries {
		groups = append(groups, entry.DN)
	}
	return groups, err
}

func search(conn *ldap.Conn, base, filter, attribute string) ([]*ldap.Entry, error) {
	result, err := conn.Search(&ldap.SearchRequest{BaseDN: base, Scope: ldap.ScopeWholeSubtree, Filter: filter, Attributes: []string{attribute}})
	if err != nil {
		return nil, err
	}
	return result.Entries, nil
}
