package node

import "runtime/debug"

const module = "github.com/trefoil-mq/trefoil"

// Version is what the go command recorded for this module: a tag, or else the commit.
func Version() string {
	if info, ok := debug.ReadBuildInfo(); ok {
		for _, m := range append(info.Deps, &info.Main) {
			if m.Path == module && m.Version != "(devel)" && m.Version != "" {
				return m.Version
			}
		}
	}
	return "development"
}
