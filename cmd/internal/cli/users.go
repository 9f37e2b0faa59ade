package cli

import (
	"context"
	"fmt"
	"net/http"
	"strings"
)

type userCommands struct {
	List     usersList     `cmd:"" default:"withargs" help:"List users."`
	Add      usersAdd      `cmd:"" help:"Add a user, who has no permissions yet."`
	Password usersPassword `cmd:"" help:"Change a user's password."`
	Rotate   usersRotate   `cmd:"" help:"Give a user a new password, and keep the old one valid meanwhile."`
	Rotation usersRotation `cmd:"" help:"List who still uses a user's old password."`
	Retire   usersRetire   `cmd:"" help:"End a user's old password."`
	Tags     usersTags     `cmd:"" help:"Replace a user's tags."`
	Delete   usersDelete   `cmd:"" help:"Delete a user and close their connections."`
}

func (userCommands) Help() string {
	return `A new password is asked for, or read from standard input. The tags are administrator, monitoring, policymaker, management and impersonator.

Examples:

	trefoil users add shop-app < password.txt
	trefoil users add ops --tags administrator
	trefoil users rotate shop-app < new-password.txt
	trefoil users tags ops monitoring policymaker
	trefoil users delete guest`
}

type usersList struct{ tabular }

func (c *usersList) Run(ctx context.Context) error {
	return c.show(ctx, apiPath("users"), []column{nameColumn, {"TAGS", "tags"}, {"OLD PASSWORD", "has_old_password"}})
}

type oneUser struct {
	Name string `arg:"" help:"Name of the user."`
	remote
}

func (u *oneUser) subject() string { return named("user", u.Name) }
func (u *oneUser) path() string    { return apiPath("users", u.Name) }

func (u *oneUser) fetch(ctx context.Context) (object, error) {
	body, err := u.call(ctx, http.MethodGet, u.path(), nil)
	if err != nil {
		return nil, about(u.subject(), err)
	}
	return decode[object](body)
}

type usersAdd struct {
	oneUser
	Tags       []string `placeholder:"TAG" help:"What the user may do over HTTP."`
	NoPassword bool     `help:"For a user who logs in with a certificate only."`
}

func (c *usersAdd) Run(ctx context.Context) error {
	if _, err := c.fetch(ctx); err == nil {
		return fmt.Errorf("%s exists: change it with `trefoil users password` or `trefoil users tags`", c.subject())
	} else if !isNotFound(err) {
		return err
	}
	user := object{"tags": strings.Join(c.Tags, ",")}
	if c.NoPassword {
		user["password_hash"] = ""
		return c.put(ctx, c.subject(), c.path(), user)
	}
	password, err := readPassword(ctx)
	if err != nil {
		return err
	}
	user["password"] = password
	return c.put(ctx, c.subject(), c.path(), user)
}

type usersPassword struct{ oneUser }

func (c *usersPassword) Run(ctx context.Context) error {
	user, err := c.fetch(ctx)
	if err != nil {
		return err
	}
	password, err := readPassword(ctx)
	if err != nil {
		return err
	}
	return c.put(ctx, c.subject(), c.path(), object{"password": password, "tags": user["tags"]})
}

type usersTags struct {
	oneUser
	Tags []string `arg:"" optional:"" help:"The new tags. None takes them all away."`
}

func (c *usersTags) Run(ctx context.Context) error {
	user, err := c.fetch(ctx)
	if err != nil {
		return err
	}
	return c.put(ctx, c.subject(), c.path(), object{
		"tags": strings.Join(c.Tags, ","), "password_hash": user["password_hash"], "hashing_algorithm": user["hashing_algorithm"],
	})
}

type usersDelete struct{ oneUser }

func (c *usersDelete) Run(ctx context.Context) error { return c.delete(ctx, c.subject(), c.path()) }
