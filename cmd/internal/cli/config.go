package cli

import (
	"fmt"
	"slices"

	"github.com/alecthomas/kong"

	"github.com/trefoil-mq/trefoil/cmd/internal/rabbitconf"
)

// applyConfig gives the flags that the command line lacks their values from RabbitMQ's files. Those outrank
// the environment, in which an image may have opened a listener that the file closes.
func applyConfig(command *kong.Context, paths []string) (rabbitconf.Config, error) {
	config, err := rabbitconf.Read(paths...)
	if err != nil {
		return config, fmt.Errorf("--config: %w", err)
	}
	for _, flag := range command.Flags() {
		value, configured := config.Flags[flag.Name]
		if !configured || slices.ContainsFunc(command.Path, func(p *kong.Path) bool { return p.Flag == flag }) {
			continue
		}
		flag.Target.SetZero()
		if err := flag.Parse(kong.ScanFromTokens(kong.Token{Type: kong.FlagValueToken, Value: value.Text}), flag.Target); err != nil {
			return config, fmt.Errorf("--config: %s: %w", value.From, err)
		}
	}
	return config, nil
}
