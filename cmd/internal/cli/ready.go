package cli

import (
	"context"
	"fmt"
	"net/http"
	"os"
	"time"
)

type readyCommand struct {
	Replicas bool          `help:"Also require that each of the node's replicas is a full, voting copy."`
	Wait     time.Duration `placeholder:"TIME" help:"Keep asking for this long."`
	endpoint
}

func (readyCommand) Help() string {
	return `It needs no login, so it suits health checks.

Examples:

	trefoil ready
	trefoil ready --node node2:15672 --replicas --wait 10m`
}

func (c *readyCommand) Run(ctx context.Context) error {
	path := "/ready"
	if c.Replicas {
		path += "?replicas=1"
	}
	for deadline, shown := time.Now().Add(c.Wait), ""; ; time.Sleep(progressInterval) {
		_, err := c.send(ctx, http.MethodGet, path, nil, nil)
		if err == nil {
			_, err = fmt.Println("ready")
			return err
		}
		if time.Now().After(deadline) || ctx.Err() != nil {
			return err
		}
		if err.Error() != shown {
			shown = err.Error()
			fmt.Fprintln(os.Stderr, shown)
		}
	}
}
