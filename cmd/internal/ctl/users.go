package ctl

import (
	"encoding/base64"
	"net/http"
	"strings"

	"github.com/trefoil-mq/trefoil/internal/topology"
)

func (r *run) listUsers() error {
	r.banner("Listing users ...")
	return r.show(table{shown: "user tags", special: map[string]column{"user": field("name")}}, nil, r.all("users"))
}

// password is an argument or, without one, a line of standard input.
func (r *run) password(at int) (string, error) {
	if at < len(r.args) {
		return r.args[at], nil
	}
	return r.Password(r.ctx)
}

func (r *run) addUser() error {
	r.banner(`Adding user "%s" ...`, r.args[0])
	if _, err := r.get("users", r.args[0]); err == nil {
		return fail(software, `User "%s" already exists`, r.args[0])
	} else if statusOf(err) != http.StatusNotFound {
		return err
	}
	password, err := r.password(1)
	if err != nil {
		return err
	}
	user := object{"tags": "", "password": password}
	if r.PreHashedPassword {
		user = object{"tags": "", "password_hash": password}
	}
	if err = r.put(user, "users", r.args[0]); err == nil {
		r.banner("Done. The user has no permissions yet: see set_permissions.")
	}
	return r.succeed(err)
}

func (r *run) deleteUser() error {
	r.banner(`Deleting user "%s" ...`, r.args[0])
	return r.succeed(orMissing(r.delete("users", r.args[0]), nil))
}

func (r *run) changePassword() error {
	r.banner(`Changing password for user "%s" ...`, r.args[0])
	password, err := r.password(1)
	if err != nil {
		return err
	}
	return r.setPassword(password)
}

func (r *run) clearPassword() error {
	r.banner(`Clearing password for user "%s" ...`, r.args[0])
	return r.setPassword("")
}

func (r *run) setPassword(password string) error {
	user, err := r.user(r.args[0])
	if err != nil {
		return err
	}
	return r.succeed(r.put(object{"tags": user["tags"], "password": password}, "users", r.args[0]))
}

func (r *run) setUserTags() error {
	r.banner(`Setting tags for user "%s" to [%s] ...`, r.args[0], strings.Join(r.args[1:], ", "))
	user, err := r.user(r.args[0])
	if err != nil {
		return err
	}
	return r.succeed(r.put(object{
		"tags": strings.Join(r.args[1:], ","), "password_hash": user["password_hash"], "hashing_algorithm": user["hashing_algorithm"],
	}, "users", r.args[0]))
}

func (r *run) authenticateUser() error {
	r.banner(`Authenticating user "%s" ...`, r.args[0])
	password, err := r.password(1)
	if err != nil {
		return err
	}
	// A user who may not use the API is told so only if the password is right.
	switch err = r.CallAs(r.ctx, r.args[0], password, r.Path("whoami")); {
	case statusOf(err) != http.StatusUnauthorized:
	case reasonOf(err) == "Not management user":
		err = nil
	default:
		err = fail(badData, `Failed to authenticate user "%s": invalid credentials`, r.args[0])
	}
	return r.succeed(err, "Success")
}

func (r *run) hashPassword() error {
	password, err := r.password(0)
	r.banner("Will hash password")
	return r.succeed(err, base64.StdEncoding.EncodeToString(topology.HashPassword(password).Hash))
}

func (r *run) ofVHost(names ...string) func() ([]object, error) {
	return func() ([]object, error) {
		objects, err := r.list(names...)
		return objects, orMissing(err, noVHost(r.Vhost))
	}
}

func (r *run) ofUser(collection string) func() ([]object, error) {
	return func() ([]object, error) {
		objects, err := r.list("users", r.args[0], collection)
		return objects, orMissing(err, fail(unavailable, `User "%s" does not exist`, r.args[0]))
	}
}

func (r *run) listPermissions() error {
	r.banner(`Listing permissions for vhost "%s" ...`, r.Vhost)
	return r.show(table{shown: "user configure write read"}, nil, r.ofVHost("vhosts", r.Vhost, "permissions"))
}

func (r *run) listUserPermissions() error {
	r.banner(`Listing permissions for user "%s" ...`, r.args[0])
	return r.show(table{shown: "vhost configure write read"}, nil, r.ofUser("permissions"))
}

func (r *run) listTopicPermissions() error {
	r.banner(`Listing topic permissions for vhost "%s" ...`, r.Vhost)
	return r.show(table{shown: "user exchange write read"}, nil, r.ofVHost("vhosts", r.Vhost, "topic-permissions"))
}

func (r *run) listUserTopicPermissions() error {
	r.banner(`Listing topic permissions for user "%s" ...`, r.args[0])
	return r.show(table{shown: "vhost exchange write read", headless: true}, nil, r.ofUser("topic-permissions"))
}

// onRights changes a user's rights in the vhost, once both are known to exist.
func (r *run) onRights(change func() error) error {
	if _, err := r.user(r.args[0]); err != nil {
		return err
	}
	if _, err := r.list("vhosts", r.Vhost, "permissions"); err != nil {
		return orMissing(err, fail(unavailable, "Virtual host %s does not exist", r.Vhost))
	}
	return r.succeed(orMissing(change(), nil))
}

func (r *run) permit(vhost string) error {
	return r.put(object{"configure": r.args[1], "write": r.args[2], "read": r.args[3]}, "permissions", vhost, r.args[0])
}

func (r *run) setPermissions() error {
	r.banner(`Setting permissions for user "%s" in vhost "%s" ...`, r.args[0], r.Vhost)
	return r.onRights(func() error { return r.permit(r.Vhost) })
}

func (r *run) setPermissionsGlobally() error {
	r.banner(`Setting permissions for user "%s" in all virtual hosts ...`, r.args[0])
	if _, err := r.user(r.args[0]); err != nil {
		return err
	}
	vhosts, err := r.list("vhosts")
	for i := 0; err == nil && i < len(vhosts); i++ {
		err = r.permit(vhosts[i].text("name"))
	}
	return r.succeed(err)
}

func (r *run) clearPermissions() error {
	r.banner(`Clearing permissions for user "%s" in vhost "%s" ...`, r.args[0], r.Vhost)
	return r.onRights(func() error { return r.delete("permissions", r.Vhost, r.args[0]) })
}

func (r *run) setTopicPermissions() error {
	r.banner(`Setting topic permissions on "%s" for user "%s" in vhost "%s" ...`, r.args[1], r.args[0], r.Vhost)
	return r.onRights(func() error {
		return r.put(object{"exchange": r.args[1], "write": r.args[2], "read": r.args[3]}, "topic-permissions", r.Vhost, r.args[0])
	})
}

func (r *run) clearTopicPermissions() error {
	if len(r.args) > 1 {
		r.banner(`Clearing topic permissions on "%s" for user "%s" in vhost "%s" ...`, r.args[1], r.args[0], r.Vhost)
	} else {
		r.banner(`Clearing topic permissions for user "%s" in vhost "%s" ...`, r.args[0], r.Vhost)
	}
	return r.onRights(func() error { return r.delete(append([]string{"topic-permissions", r.Vhost}, r.args...)...) })
}
