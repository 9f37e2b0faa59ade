package node

import (
	"context"
	"fmt"
	"strings"

	"github.com/trefoil-mq/trefoil/broker/definitions"
	"github.com/trefoil-mq/trefoil/broker/event"
	"github.com/trefoil-mq/trefoil/internal/amqp"
	"github.com/trefoil-mq/trefoil/internal/format"
	"github.com/trefoil-mq/trefoil/internal/topology"
)

// Provisions are what a node puts into its cluster at each start, before it reports ready.
type Provisions struct {
	// FirstUser takes the place of guest, once in the cluster's life. It may be empty.
	FirstUser, FirstPassword string
	// FirstVHost is created with that user. It may be empty.
	FirstVHost  string
	Definitions []definitions.File
}

// provision works in the background, because it has to wait for the cluster.
func (n *Node) provision() error {
	n.provisioned = make(chan struct{})
	files := n.config.Provisions.Definitions
	if n.config.Provisions.FirstUser == "" && len(files) == 0 {
		close(n.provisioned)
		return nil
	}
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan struct{})
	go func() {
		defer close(done)
		err := n.createFirstUser(ctx)
		for i := 0; i < len(files) && err == nil; i++ {
			err = n.importDefinitions(ctx, files[i].Path, files[i].Data)
		}
		if err == nil {
			close(n.provisioned)
		} else if ctx.Err() == nil {
			n.fail(err)
		}
	}()
	n.atClose(func() error { cancel(); <-done; return nil })
	return nil
}

func (n *Node) isProvisioned() bool {
	select {
	case <-n.provisioned:
		return true
	default:
		return false
	}
}

func (n *Node) createFirstUser(ctx context.Context) error {
	p := n.config.Provisions
	if p.FirstUser == "" {
		return nil
	}
	change := topology.CreateFirstAdministrator{Name: p.FirstUser, Password: topology.HashPassword(p.FirstPassword), VHost: p.FirstVHost}
	if change.VHost != "" {
		if err := n.cluster.RequireFormat(ctx, format.Second, "--default-vhost"); err != nil && ctx.Err() == nil {
			n.logger.Warn(err.Error())
			change.VHost = ""
		}
	}
	result, err := n.cluster.Submit(ctx, change)
	switch user := n.table.User(p.FirstUser); {
	case err != nil:
		return fmt.Errorf("--default-user: %w", err)
	case user == nil || !user.Password.Matches(p.FirstPassword):
		n.logger.Warn("--default-user and its password are not applied: the cluster has its own users by now", "user", p.FirstUser)
	case result.Changed:
		n.logger.Info("created the first administrator", "user", p.FirstUser)
	}
	return nil
}

func (n *Node) importDefinitions(ctx context.Context, path string, document []byte) error {
	submit := func(ctx context.Context, change topology.Change) (topology.Result, error) {
		return n.broker.Import(ctx, event.Actor{}, change)
	}
	report, err := definitions.Import(ctx, definitions.Target{Table: n.table, Submit: submit}, document, "")
	if err != nil {
		return fmt.Errorf("%s: %w", strings.TrimSuffix(fmt.Sprintf("--definitions %q", path), ` ""`), err)
	}
	for _, sentence := range report.Unsupported {
		n.logger.Warn("a definition was not imported", "file", path, "reason", sentence)
	}
	for _, warning := range report.Warnings {
		n.logger.Warn("a definition will not work as asked", "file", path, "warning", warning)
	}
	if report.Changed > 0 {
		n.emit(event.DefinitionsImported, path, amqp.Table{"changed": int64(report.Changed)})
	}
	n.logger.Info("imported definitions", "file", path, "changed", report.Changed)
	return nil
}
