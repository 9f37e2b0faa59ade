package cli

import (
	"fmt"
	"os"

	"github.com/trefoil-mq/trefoil/cluster"
)

type recoverCommand struct {
	Data string `required:"" placeholder:"DIR" help:"Data directory of the survivor, which must be stopped."`
}

func (recoverCommand) Help() string {
	return `The survivor becomes the only voter, and the other voters can never rejoin with their data. Members without a vote keep theirs. Whatever had not reached a survivor is lost, so use this only when the other voters cannot be started again. Copy the directory first.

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
	recovery, err := cluster.Recover(directory)
	if err != nil {
		return err
	}
	_, err = fmt.Println(recovery)
	return err
}
