package cli

import (
	"fmt"
	"os"

	"github.com/trefoil-mq/trefoil/cluster"
)

type recoverCommand struct {
	Data   string `required:"" placeholder:"DIR" help:"Data directory of the survivor, which must be stopped."`
	Follow bool   `help:"For a second surviving voter of five: join the cluster that is recovered on the first."`
}

func (recoverCommand) Help() string {
	return `The survivor becomes the only voter. Of three voters, the other two can never rejoin with their data. All other members keep theirs. Whatever had not reached a survivor is lost, so use this only when a majority of the voters cannot be started again. Copy the directory first.

Example:

	trefoil recover --data /var/lib/trefoil`
}

func (c *recoverCommand) Run() error {
	// Opening would make a new node's directory of a mistyped path.
	if entries, _ := os.ReadDir(c.Data); len(entries) == 0 {
		return fmt.Errorf("%q is missing, empty or unreadable: give --data the survivor's data directory", c.Data)
	}
	directory, err := cluster.OpenDirectory(c.Data, "")
	if err != nil {
		return err
	}
	defer directory.Close()
	if c.Follow {
		if err = cluster.Follow(directory); err == nil {
			_, err = fmt.Println("Start this node. It joins the recovered cluster with its queues when it meets that.")
		}
		return err
	}
	recovery, err := cluster.Recover(directory)
	if err != nil {
		return err
	}
	_, err = fmt.Println(recovery)
	return err
}

type resetCommand struct {
	Data string `required:"" env:"TREFOIL_DATA" placeholder:"DIR" help:"Data directory of the node, which must be stopped."`
}

func (resetCommand) Help() string {
	return `It acts only if the node had handed over all its replicas. Any other directory stays as it is, so this is safe before every start.

Example:

	trefoil reset --data /var/lib/trefoil`
}

func (c *resetCommand) Run() error {
	emptied, err := cluster.EmptyIfVacated(c.Data)
	if err == nil && emptied {
		_, err = fmt.Printf("Emptied %q, whose node had been removed. It can join as a new one.\n", c.Data)
	} else if err == nil {
		_, err = fmt.Printf("Left %q as it is.\n", c.Data)
	}
	return err
}
