package cli

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"unicode/utf8"

	"golang.org/x/term"

	"github.com/trefoil-mq/trefoil/broker"
)

// maxInputBytes bounds standard input: no node takes a larger message or request.
const maxInputBytes = broker.HighestMaxMessageSize

// readInput reads all of standard input, and tells a person that it does.
func readInput(ctx context.Context, what string) ([]byte, error) {
	if term.IsTerminal(int(os.Stdin.Fd())) {
		fmt.Fprintf(os.Stderr, "Type %s, then Ctrl-D:\n", what)
	}
	input, err := unlessInterrupted(ctx, func() ([]byte, error) { return io.ReadAll(io.LimitReader(os.Stdin, maxInputBytes+1)) })
	if len(input) > maxInputBytes {
		return nil, fmt.Errorf("standard input is longer than %d bytes", maxInputBytes)
	}
	return input, err
}

// readPassword asks a person twice without echo, or else takes the one line of standard input.
func readPassword(ctx context.Context) (string, error) {
	read := askPassword
	if !term.IsTerminal(int(os.Stdin.Fd())) {
		read = func(ctx context.Context) ([]byte, error) { return readInput(ctx, "the password") }
	}
	input, err := read(ctx)
	password := strings.TrimRight(strings.TrimPrefix(string(input), byteOrderMark), "\r\n")
	switch {
	case err != nil:
		return "", err
	case password == "" || strings.ContainsAny(password, "\r\n\x00") || !utf8.ValidString(password):
		return "", errors.New("the new password must be one line of UTF-8 text on standard input")
	}
	return password, nil
}

func askPassword(ctx context.Context) ([]byte, error) {
	var answers [2]string
	for i, prompt := range []string{"New password: ", "Again: "} {
		var err error
		if answers[i], err = askSecret(ctx, prompt); err != nil {
			return nil, err
		}
	}
	if answers[0] != answers[1] {
		return nil, errors.New("the two passwords differ")
	}
	return []byte(answers[0]), nil
}

var errNoTerminal = errors.New("there is no terminal to ask on")

// askSecret reads one line without echo.
func askSecret(ctx context.Context, prompt string) (string, error) {
	terminal := int(os.Stdin.Fd())
	state, err := term.GetState(terminal)
	if err != nil {
		return "", errNoTerminal
	}
	defer term.Restore(terminal, state) //nolint:errcheck // After an interrupt, echo is still off; nothing else can be done.
	fmt.Fprint(os.Stderr, prompt)
	answer, err := unlessInterrupted(ctx, func() ([]byte, error) { return term.ReadPassword(terminal) })
	fmt.Fprintln(os.Stderr)
	return string(answer), err
}

// confirm returns nil only if the next line of standard input says yes.
func confirm(ctx context.Context, question string) error {
	fmt.Fprint(os.Stderr, question+" [y/N] ")
	line, err := unlessInterrupted(ctx, func() ([]byte, error) { return bufio.NewReader(os.Stdin).ReadSlice('\n') })
	switch answer := strings.ToLower(strings.TrimSpace(string(line))); {
	case answer == "y" || answer == "yes":
		return nil
	case errors.Is(err, io.EOF):
		fmt.Fprintln(os.Stderr)
		return errors.New("nobody answered, so nothing was changed: add --yes")
	}
	return errors.New("nothing was changed")
}

// unlessInterrupted abandons a read that cannot be cancelled. The process is about to exit then.
func unlessInterrupted(ctx context.Context, read func() ([]byte, error)) ([]byte, error) {
	var input []byte
	done := make(chan error, 1)
	go func() {
		var err error
		input, err = read()
		done <- err
	}()
	select {
	case err := <-done:
		return input, err
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
}
