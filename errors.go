package trefoil

import "regexp"

// fields gives the field of Config for each setting that the node's errors name by its flag.
var fields = map[string]string{
	"--amqp": "AMQP", "--http": "HTTP", "--metrics": "Metrics", "--rpc": "RPC", "--gossip": "Gossip",
	"--data": "DataDir", "--name": "Name", "--advertise": "Advertise", "--join": "Join", "--expect": "Expect",
	"--default-user": "User", "--definitions": "Definitions", "TREFOIL_SECRET": "Secret",
}

var setting = regexp.MustCompile(`\B--[a-z-]+|\bTREFOIL_SECRET\b`)

type configError struct{ cause error }

func inConfigTerms(err error) error {
	if err == nil {
		return nil
	}
	return configError{err}
}

func (e configError) Unwrap() error { return e.cause }

func (e configError) Error() string {
	return "trefoil: " + setting.ReplaceAllStringFunc(e.cause.Error(), func(flag string) string {
		if field, known := fields[flag]; known {
			return "Config." + field
		}
		return flag
	})
}
