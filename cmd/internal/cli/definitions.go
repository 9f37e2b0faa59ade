package cli

import (
	"context"
	"fmt"
	"net/http"
	"os"

	"github.com/trefoil-mq/trefoil/broker/definitions"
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
	trefoil definitions import --dry-run backup.json
	trefoil definitions export --node old-rabbit:15672 | trefoil definitions import -`
}

type definitionScope struct {
	Vhost string `placeholder:"NAME" help:"Only this virtual host."`
	remote
}

func (s *definitionScope) path(route string) string {
	if s.Vhost == "" {
		return apiPath(route)
	}
	return apiPath(route, s.Vhost)
}

type definitionsExport struct {
	File string `arg:"" default:"-" help:"File to write (standard output)."`
	For  string `enum:"trefoil,rabbitmq" default:"trefoil" placeholder:"BROKER" help:"With rabbitmq, what only Trefoil knows is left out and listed."`
	definitionScope
}

func (c *definitionsExport) Run(ctx context.Context) error {
	body, err := c.call(ctx, http.MethodGet, c.path("definitions"), nil)
	if err != nil {
		return err
	}
	if c.For == "rabbitmq" {
		var leftOut []string
		if body, leftOut, err = definitions.ForRabbitMQ(body); err != nil {
			return err
		}
		for _, sentence := range leftOut {
			fmt.Fprintln(os.Stderr, "Left out:", printable(sentence))
		}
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
	File   string `arg:"" help:"File to read, a folder of .json files, or - for standard input."`
	DryRun bool   `help:"Show what would change, and change nothing. Each file of a folder is tried against the cluster as it is."`
	definitionScope
}

func (c *definitionsImport) Run(ctx context.Context) error {
	files, err := c.read(ctx)
	act := c.importFile
	if c.DryRun {
		act = c.previewFile
	}
	for i := 0; i < len(files) && err == nil; i++ {
		err = act(ctx, files[i])
	}
	return err
}

func (c *definitionsImport) importFile(ctx context.Context, file definitions.File) error {
	answer, err := c.call(ctx, http.MethodPost, c.path("definitions")+"?report=true", file.Data)
	if err != nil {
		return about(named("file", file.Path), err)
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

func (c *definitionsImport) previewFile(ctx context.Context, file definitions.File) error {
	answer, err := c.call(ctx, http.MethodPost, c.path("definitions-preview"), file.Data)
	if err != nil {
		return about(named("file", file.Path), err)
	}
	preview, err := decode[definitions.Report](answer)
	if err != nil {
		return err
	}
	for _, change := range preview.Changes {
		fmt.Println("Would", printable(change.String()))
	}
	for _, entry := range preview.Unsupported {
		fmt.Println("Left out:", printable(entry))
	}
	for _, warning := range preview.Warnings {
		fmt.Println("Warning:", printable(warning))
	}
	_, err = fmt.Printf("Nothing was changed. An import would make changes: %d.\n", preview.Changed)
	return err
}

func (c *definitionsImport) read(ctx context.Context) ([]definitions.File, error) {
	if c.File != standardStream {
		return definitions.ReadFiles(c.File)
	}
	data, err := readInput(ctx, "the definitions")
	return []definitions.File{{Path: c.File, Data: data}}, err
}
