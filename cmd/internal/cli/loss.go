package cli

import (
	"context"
	"fmt"
	"net/http"
)

type acceptLossCommand struct {
	Queue string `arg:"" optional:"" help:"Name of the queue. Without it, every queue that waits, in any vhost."`
	inVhost
}

func (acceptLossCommand) Help() string {
	return `A queue that has lost most of its copies waits, and nacks publishes, because the copies that are left may lack confirmed messages. If you can bring a lost copy back, do that instead. This command lets the queue go on from the best copy that is left, and records who decided so. ` + "`trefoil status`" + ` names the queues that wait.

Examples:

	trefoil accept-loss orders --vhost shop
	trefoil accept-loss`
}

func (c *acceptLossCommand) Run(ctx context.Context) error {
	path, subject := apiPath("accept-loss"), "the queues that wait"
	if c.Queue != "" {
		path, subject = apiPath("queues", c.Vhost, c.Queue, "accept-loss"), c.named("queue", c.Queue)
	}
	for total := 0; ; {
		body, err := c.call(ctx, http.MethodPut, path, nil)
		if err != nil {
			return about(subject, err)
		}
		answer, err := decode[struct {
			Accepted []struct{ Vhost, Name string }
			More     bool
		}](body)
		if err != nil {
			return err
		}
		for _, q := range answer.Accepted {
			fmt.Printf("Queue %q in vhost %q goes on from what is left.\n", q.Name, q.Vhost)
		}
		if total += len(answer.Accepted); total == 0 {
			fmt.Println("No decision was awaited, so nothing was changed.")
		}
		if !answer.More || len(answer.Accepted) == 0 {
			return nil
		}
	}
}
