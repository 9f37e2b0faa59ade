package cli

import (
	"context"
	"fmt"
	"os"
	"time"

	"golang.org/x/term"

	"github.com/trefoil-mq/trefoil/internal/wake"
)

// watchInterval is the pause between two looks.
const watchInterval = 2 * time.Second

// watch is the flag of a command that can show its answer again and again.
type watch struct {
	Watch bool `short:"w" help:"Show it anew every two seconds, until Ctrl-C."`
}

// repeat fails only at its first look, since a node may be back by the next.
// A look asks the node, and returns how to print the answer, so the screen is not blank meanwhile.
func (w watch) repeat(ctx context.Context, look func() (show func() error, err error)) error {
	for first := true; ; first = false {
		show, err := look()
		switch {
		case !w.Watch && err == nil:
			return show()
		case w.Watch && ctx.Err() != nil:
			return nil
		case first && err != nil:
			return err
		case term.IsTerminal(int(os.Stdout.Fd())):
			const clearScreen = "\x1b[H\x1b[2J"
			fmt.Printf("%s%s\n\n", clearScreen, time.Now().Format(time.DateTime))
		case !first:
			fmt.Println()
		}
		if err == nil {
			err = show()
		}
		if err != nil {
			fmt.Fprintln(os.Stderr, "trefoil:", err)
		}
		if !wake.Sleep(ctx, watchInterval, nil) {
			return nil
		}
	}
}
