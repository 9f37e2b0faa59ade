package cli

import (
	"fmt"
	"maps"
	"os"
	"regexp"
	"slices"
	"strings"

	"github.com/alecthomas/kong"
)

const (
	variablePrefix = "TREFOIL_"
	// secretVariable has no flag, since a command line is visible to every user of the machine.
	secretVariable      = "TREFOIL_SECRET"
	otherSecretVariable = "TREFOIL_OTHER_SECRET"
)

// flaglessVariables are the settings that only the environment can give.
var flaglessVariables = []string{secretVariable, otherSecretVariable, defaultPassVariable, otherPassVariable}

// foreignVariable matches NAME=VALUE pairs that have our prefix and are not settings: those of the
// tests, the version that install scripts and images pin, and those that Kubernetes makes for a Service whose name begins with "trefoil".
var foreignVariable = regexp.MustCompile(`^TREFOIL_(TEST_|VERSION=|(\w+_)?(SERVICE_(HOST|PORT)|PORT_\d+_(TCP|UDP)|PORT=(tcp|udp)://))`)

// checkEnvironment refuses a misspelt variable, which would otherwise leave its default in force.
// It unsets empty ones, which is how Compose and systemd files say "not given".
func checkEnvironment(app *kong.Application) error {
	known := knownVariables(app)
	var unknown []string
	for _, pair := range os.Environ() {
		name, value, _ := strings.Cut(pair, "=")
		switch {
		case !strings.HasPrefix(strings.ToUpper(name), variablePrefix) || foreignVariable.MatchString(pair):
		case !slices.Contains(known, name):
			unknown = append(unknown, fmt.Sprintf("%q", name))
		case value == "":
			_ = os.Unsetenv(name) // It fails only for a name that cannot exist.
		}
	}
	if len(unknown) > 0 {
		return fmt.Errorf("unknown environment variable %s: unset it or use one of %s", strings.Join(unknown, ", "), strings.Join(known, ", "))
	}
	return nil
}

func knownVariables(app *kong.Application) []string {
	names := map[string]bool{}
	for _, name := range flaglessVariables {
		names[name] = true
	}
	_ = kong.Visit(app, func(node kong.Visitable, next kong.Next) error {
		if flag, ok := node.(*kong.Flag); ok {
			for _, name := range flag.Envs {
				names[name] = true
			}
		}
		return next(nil)
	})
	return slices.Sorted(maps.Keys(names))
}
