package cli

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/trefoil-mq/trefoil/tests/internal/testbed"
)

// atTerminal runs a command for a person who has typed an answer, and returns what it asked.
func (o operator) atTerminal(answer string, args ...string) (asked string, err error) {
	o.Helper()
	keyboard, err := os.OpenFile("/dev/ptmx", os.O_RDWR|unix.O_NOCTTY, 0)
	if err != nil {
		o.Skip("there are no terminals:", err)
	}
	defer keyboard.Close()
	must(o.T, unix.IoctlSetPointerInt(int(keyboard.Fd()), unix.TIOCSPTLCK, 0))
	number, err := unix.IoctlGetInt(int(keyboard.Fd()), unix.TIOCGPTN)
	must(o.T, err)
	terminal, err := os.OpenFile(fmt.Sprint("/dev/pts/", number), os.O_RDWR|unix.O_NOCTTY, 0)
	must(o.T, err)
	defer terminal.Close()
	_, err = fmt.Fprintln(keyboard, answer)
	must(o.T, err)
	var questions strings.Builder
	cmd := o.command(args...)
	cmd.Stdin, cmd.Stderr = terminal, &questions
	process, err := testbed.Launch(cmd)
	must(o.T, err)
	err = process.Wait(patience)
	return questions.String(), err
}

func TestAPersonIsAskedBeforeMessagesAreDestroyed(t *testing.T) {
	o := start(t, 1)
	o.run("queues", "declare", "q")
	for _, body := range []string{"a", "b", "ab"} {
		o.run("publish", "q", body)
	}
	o.shows("/|q|classic|3", "queues")
	for command, count := range map[string]string{
		"purge q": "3", "queues delete q": "3", "vhosts delete /": "3", "remove-messages q --all": "3", "remove-messages q --contains b": "2",
	} {
		if asked, err := o.atTerminal("n", strings.Fields(command)...); err == nil || !strings.Contains(asked, "destroys "+count+" messages") {
			t.Errorf("%s asked %q and ended with %v", command, asked, err)
		}
	}
	o.holds("q", "a:ready b:ready ab:ready")
	if _, err := o.atTerminal("yes", "remove-messages", "q", "--contains", "b"); err != nil {
		t.Error(err)
	}
	o.holds("q", "a:ready")
	if asked, err := o.atTerminal("n", "purge", "q", "--yes"); err != nil || asked != "" {
		t.Errorf("with --yes it asked %q and ended with %v", asked, err)
	}
	o.holds("q", "")
}
