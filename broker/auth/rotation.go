package auth

import (
	"net/netip"
	"time"

	"github.com/trefoil-mq/trefoil/broker/activity"
)

// maxOldLogins bounds the pairs of user and address that are remembered. The one seen longest ago is forgotten first.
const maxOldLogins = 4096

type oldLogin struct {
	principal *Principal
	at        time.Time
}

// HasOldPassword reports whether a login was made with what is now its user's old password.
func (g *Gate) HasOldPassword(p *Principal) bool {
	user := g.table.User(p.Name)
	return user != nil && p.password.IsSet() && user.OldPassword.Equal(p.password)
}

func (g *Gate) noteOldLogin(p *Principal, from netip.Addr) {
	who := caller{from, p.Name}
	if !g.oldLogins.Contains(who) {
		g.logger.Info("a client has logged in with its user's old password", "user", p.Name, "client", from)
	}
	g.oldLogins.Add(who, oldLogin{p, time.Now()})
}

// OldLogins lists the latest login from each address with an old password that is still valid.
func (g *Gate) OldLogins() (logins []activity.Login) {
	for _, who := range g.oldLogins.Keys() {
		if login, ok := g.oldLogins.Peek(who); ok && g.HasOldPassword(login.principal) {
			logins = append(logins, activity.Login{User: who.name, From: who.address, At: login.at})
		}
	}
	return logins
}
