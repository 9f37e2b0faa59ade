package cli

import (
	"context"
	"fmt"
	"net/http"
	"time"
)

type usersRotate struct{ oneUser }

func (c *usersRotate) Run(ctx context.Context) error {
	password, err := readPassword(ctx)
	if err != nil {
		return err
	}
	_, err = c.callWith(ctx, http.MethodPost, c.path()+"/rotation", object{"password": password})
	return conclude("Until `trefoil users retire`, both passwords are valid for", c.subject(), err)
}

type oldPasswordUse struct {
	Host             string `json:"peer_host"`
	Node, Connection string
	At               int64  `json:"logged_in_at"`
	Client           string `json:"user_provided_name"`
}

func (u *oneUser) oldPasswordUses(ctx context.Context) ([]oldPasswordUse, error) {
	body, err := u.call(ctx, http.MethodGet, u.path()+"/rotation", nil)
	if err != nil {
		return nil, about(u.subject(), err)
	}
	return decode[[]oldPasswordUse](body)
}

type usersRotation struct{ oneUser }

func (c *usersRotation) Run(ctx context.Context) error {
	uses, err := c.oldPasswordUses(ctx)
	if err != nil {
		return err
	}
	orNone := func(s string) string { return map[bool]string{true: "-", false: cell(s)}[s == ""] }
	var rows [][]string
	for _, use := range uses {
		rows = append(rows, []string{cell(use.Host), cell(use.Node), time.UnixMilli(use.At).Format(time.DateTime), orNone(use.Connection), orNone(use.Client)})
	}
	return printTable([]string{"FROM", "NODE", "LOGGED IN", "OPEN CONNECTION", "CLIENT"}, rows)
}

type usersRetire struct {
	oneUser
	guard
}

func (c *usersRetire) Run(ctx context.Context) error {
	if c.asks() {
		uses, err := c.oldPasswordUses(ctx)
		if err == nil && len(uses) > 0 {
			err = confirm(ctx, fmt.Sprintf("The old password has open connections or earlier logins: %d, the latest from %s at %s. End it?",
				len(uses), cell(uses[0].Host), time.UnixMilli(uses[0].At).Format(time.DateTime)))
		}
		if err != nil {
			return err
		}
	}
	_, err := c.call(ctx, http.MethodDelete, c.path()+"/rotation", nil)
	return conclude("Ended the old password of", c.subject(), err)
}
