package cli

import "fmt"

type completionCommand struct {
	Shell string `arg:"" enum:"bash,zsh,fish" help:"One of bash, zsh and fish."`
}

func (completionCommand) Help() string {
	return "Add one line to the shell's start-up file:\n\n\tsource <(trefoil completion bash)\n\tsource <(trefoil completion zsh)\n\ttrefoil completion fish | source"
}

// completions have the shell ask the binary, which answers when it finds COMP_LINE.
var completions = map[string]string{
	"bash": "complete -o default -C trefoil trefoil",
	"zsh":  "autoload -U +X compinit bashcompinit\n(( $+functions[compdef] )) || compinit\nbashcompinit\ncomplete -o default -C trefoil trefoil",
	"fish": "complete -c trefoil -f -a '(env COMP_LINE=(commandline -cp) trefoil)'",
}

func (c *completionCommand) Run() error {
	_, err := fmt.Println(completions[c.Shell])
	return err
}
