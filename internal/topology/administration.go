package topology

// The changes that an operator makes. Deleting or clearing what is absent changes nothing, and is no error.

// PutVHost creates a vhost or replaces its description, tags, default queue type and protection.
type PutVHost struct{ VHost VHost }

// DeleteVHost removes a vhost with all that is in it.
type DeleteVHost struct{ Name string }

// SetVHostLimit sets one limit of a vhost. A negative value removes it.
type SetVHostLimit struct {
	VHost, Name string
	Value       int64
}

// PutUser creates a user or replaces its tags and, unless KeepPassword is set, its password.
type PutUser struct {
	User         User
	KeepPassword bool
	// Rotate keeps the password that is replaced as the old one. Any other new password ends the old one.
	Rotate bool
}

// RetirePassword ends a user's old password.
type RetirePassword struct{ User string }

// PauseQueue stops a queue's deliveries, or resumes them.
type PauseQueue struct {
	VHost, Name string
	Paused      bool
}

// ProtectQueue keeps a queue from being deleted or purged, or lifts that.
type ProtectQueue struct {
	VHost, Name string
	Protected   bool
}

// DeleteUser removes a user and its permissions.
type DeleteUser struct{ Name string }

// SetUserLimit sets one limit of a user. A negative value removes it.
type SetUserLimit struct {
	User, Name string
	Value      int64
}

// CreateFirstAdministrator puts an administrator with every right in the default vhost in the place
// of guest. It takes effect once in a cluster's life, so that every node can submit it at each start.
type CreateFirstAdministrator struct {
	Name     string
	Password Password
	// VHost is a further one to create, in which it has every right too. It may be empty.
	VHost string
}

// SetPermission adds or replaces a user's permission in a vhost.
type SetPermission struct{ Permission Permission }

// ClearPermission closes a vhost to a user.
type ClearPermission struct{ User, VHost string }

// SetTopicPermission adds or replaces a user's topic permission for an exchange.
type SetTopicPermission struct{ Permission TopicPermission }

// ClearTopicPermissions removes a user's topic permission for one exchange, or for all in the vhost.
type ClearTopicPermissions struct {
	User, VHost, Exchange string
	All                   bool
}

// PutPolicy adds or replaces a policy, and applies the vhost's policies anew.
type PutPolicy struct{ Policy Policy }

// DeletePolicy removes a policy, and applies the vhost's policies anew.
type DeletePolicy struct {
	VHost, Name string
	Operator    bool
}

// SetGlobalParameter adds or replaces a global parameter.
type SetGlobalParameter struct{ Parameter GlobalParameter }

// ClearGlobalParameter removes a global parameter.
type ClearGlobalParameter struct{ Name string }

// ChangeSet makes several changes in order and in one version, or none of them. It holds the changes of
// this file and those to exchanges and bindings. It cannot declare a queue, whose id is a version of
// its own. Checking it costs a copy of the table.
type ChangeSet struct{ Changes []Change }

// MaxBatchBytes bounds an encoded batch, which travels between nodes in one piece. More is refused with 406.
const MaxBatchBytes = 4 << 20

func (PutVHost) isChange()                 {}
func (DeleteVHost) isChange()              {}
func (SetVHostLimit) isChange()            {}
func (PutUser) isChange()                  {}
func (RetirePassword) isChange()           {}
func (ProtectQueue) isChange()             {}
func (PauseQueue) isChange()               {}
func (DeleteUser) isChange()               {}
func (SetUserLimit) isChange()             {}
func (CreateFirstAdministrator) isChange() {}
func (SetPermission) isChange()            {}
func (ClearPermission) isChange()          {}
func (SetTopicPermission) isChange()       {}
func (ClearTopicPermissions) isChange()    {}
func (PutPolicy) isChange()                {}
func (DeletePolicy) isChange()             {}
func (SetGlobalParameter) isChange()       {}
func (ClearGlobalParameter) isChange()     {}
func (ChangeSet) isChange()                {}
