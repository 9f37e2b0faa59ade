package testbed

import (
	"fmt"
	"io"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"
)

// A Process is a child that cannot outlive the test process.
type Process struct {
	cmd    *exec.Cmd
	exited chan struct{}
	err    error // Set before exited is closed.
}

// Launch starts cmd and watches it.
func Launch(cmd *exec.Cmd) (*Process, error) {
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	cancel, err := afterExit(`kill -9 "$1"`, strconv.Itoa(cmd.Process.Pid))
	if err != nil {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
		return nil, err
	}
	p := &Process{cmd: cmd, exited: make(chan struct{})}
	go func() {
		p.err = cmd.Wait()
		cancel()
		close(p.exited)
	}()
	return p, nil
}

// Output runs cmd to its end and returns all that it printed, with the error of Wait.
func Output(cmd *exec.Cmd) (string, error) {
	var output strings.Builder
	cmd.Stdout, cmd.Stderr = &output, &output
	p, err := Launch(cmd)
	if err != nil {
		return "", err
	}
	err = p.Wait(patience)
	return output.String(), err
}

// Running reports whether the process has yet to exit.
func (p *Process) Running() bool {
	select {
	case <-p.exited:
		return false
	default:
		return true
	}
}

// Signal sends a signal, unless the process has exited.
func (p *Process) Signal(signal syscall.Signal) { _ = p.cmd.Process.Signal(signal) }

// Kill sends SIGKILL and waits for the exit.
func (p *Process) Kill() {
	p.Signal(syscall.SIGKILL)
	<-p.exited
}

// Wait returns nil for exit status 0 and an *exec.ExitError for another. After the timeout it
// kills the process and returns os.ErrDeadlineExceeded.
func (p *Process) Wait(timeout time.Duration) error {
	select {
	case <-p.exited:
		return p.err
	case <-time.After(timeout):
		p.Signal(syscall.SIGQUIT) // Go prints its goroutines, which show what the process waits for.
		select {
		case <-p.exited:
		case <-time.After(time.Second):
			p.Kill()
		}
		return fmt.Errorf("still running after %s: %w", timeout, os.ErrDeadlineExceeded)
	}
}

// lifelines keeps the watchers' pipes from the garbage collector, which would close them.
var lifelines sync.Map

// afterExit has a shell run script, with argument as $1, when this process ends in any way, a
// panic or SIGKILL included. The shell waits for the end of a pipe that only we hold open.
func afterExit(script, argument string) (cancel func(), err error) {
	cmd := exec.Command("sh", "-c", "read -r _; "+script, "sh", argument)
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true} // Out of the reach of Ctrl-C.
	var lifeline io.WriteCloser
	if lifeline, err = cmd.StdinPipe(); err != nil {
		return nil, err
	}
	if err := cmd.Start(); err != nil {
		return nil, fmt.Errorf("start a watcher: %w", err)
	}
	lifelines.Store(cmd, lifeline)
	return func() {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
		lifelines.Delete(cmd)
	}, nil
}
