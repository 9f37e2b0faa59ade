package logging

import (
	"context"
	"log/slog"
	"sync"

	"github.com/trefoil-mq/trefoil/internal/ids"
)

// Names knows what nodes are called. The zero value is ready, and it is safe for concurrent use.
type Names struct{ byID sync.Map }

// Learn records a node's name.
func (n *Names) Learn(node ids.Node, name string) { n.byID.Store(node, name) }

// Logger returns a logger that shows each ids.Node among a line's values by its name, if that is known.
func (n *Names) Logger(inner *slog.Logger) *slog.Logger { return slog.New(naming{inner.Handler(), n}) }

type naming struct {
	slog.Handler
	names *Names
}

func (h naming) Handle(ctx context.Context, record slog.Record) error {
	named := slog.NewRecord(record.Time, record.Level, record.Message, record.PC)
	for attr := range record.Attrs {
		if node, ok := attr.Value.Any().(ids.Node); ok {
			if name, known := h.names.byID.Load(node); known {
				attr.Value = slog.AnyValue(name)
			}
		}
		named.AddAttrs(attr)
	}
	return h.Handler.Handle(ctx, named)
}

func (h naming) WithAttrs(attrs []slog.Attr) slog.Handler {
	return naming{h.Handler.WithAttrs(attrs), h.names}
}

func (h naming) WithGroup(name string) slog.Handler {
	return naming{h.Handler.WithGroup(name), h.names}
}
