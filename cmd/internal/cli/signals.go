package cli

import (
	"context"
	"os"
	"os/signal"
	"syscall"

	"github.com/trefoil-mq/trefoil/node"
)

// hangUps receives SIGHUP once outliveTerminal has been called.
var hangUps = make(chan os.Signal, 1)

// outliveTerminal keeps a node running when its standard error is closed or its terminal hangs up.
func outliveTerminal() {
	signal.Ignore(syscall.SIGPIPE)
	signal.Notify(hangUps, syscall.SIGHUP)
}

func rereadOnHangUp(ctx context.Context, nodes []*node.Node) {
	for {
		select {
		case <-hangUps:
			for _, n := range nodes {
				n.RereadCertificates()
			}
		case <-ctx.Done():
			return
		}
	}
}
