package cli

import (
	"context"
	"fmt"
	"net/http"
	"os"
)

// standardStream in place of a file's name means standard input or output.
const standardStream = "-"

type definitionCommands struct {
	Export definitionsExport `cmd:"" help:"Write users, vhosts, permissions, policies, queues, exchanges and bindings as JSON."`
	Import definitionsImport `cmd:"" set:"timeout=10m" help:"Add the definitions in a file. Nothing is deleted, and a file with a mistake changes nothing."`
}

func (definitionCommands) Help() string {
	return `Examples:

	trefoil definitions export backup.json
	trefoil definitions export --node old-rabbit:15672 | trefoil definitions import -`
}

type definitionScope struct {
	Vhost string `placeholder:"NAME" help:"Only this virtual host."`
	remote
}

func (s *definitionScope) path() string {
	if s.Vhost == "" {
		return apiPath("definitions")
	}
	return apiPath("definitions", s.Vhost)
}

type definitionsExport struct {
	File string `arg:"" default:"-" help:"File to write (standard output)."`
	definitionScope
}

func (c *definitionsExport) Run(ctx context.Context) error {
	body, err := c.call(ctx, http.MethodGet, c.path(), nil)
	if err != nil {
		return err
	}
	if c.File == standardStream {
		return printJSON(body)
	}
	text, err := indentJSON(body)
	if err != nil {
		return err
	}
	return conclude("Wrote", named("file", c.File), os.WriteFile(c.File, text, 0o600)) // It holds password hashes.
}

type definitionsImport struct {
	File string `arg:"" help:"File to read, or - for standard input."`
	definitionScope
}

func (c *definitionsImport) Run(ctx context.Context) error {
	document, err := c.read(ctx)
	if err != nil {
		return err
	}
	answer, err := c.call(ctx, http.MethodPost, c.path()+"?report=true", document)
	if err != nil {
		return about(named("file", c.File), err)
	}
	outcome, err := decode[struct {
		Changed     int
		Unsupported []string
	}](answer)
	if err != nil {
		return err
	}
	for _, entry := range outcome.Unsupported {
		fmt.Println("Left out:", printable(entry))
	}
	_, err = fmt.Printf("Imported the definitions. Changes: %d.\n", outcome.Changed)
	return err
}

func (c *definitionsImport) read(ctx context.Context) ([]byte, error) {
	if c.File == standardStream {
		return readInput(ctx, "the definitions")
	}
	return os.ReadFile(c.File)
}
