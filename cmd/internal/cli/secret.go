package cli

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// byteOrderMark is what some editors put at the start of a text file.
const byteOrderMark = "\uFEFF"

type secretCommand struct {
	File string `arg:"" help:"Where to write it. A secret that is already there is kept."`
}

func (secretCommand) Help() string {
	return "Copy the file to every node, and name it with --secret-file.\n\nExample:\n\n\ttrefoil secret /etc/trefoil/secret"
}

func (c *secretCommand) Run() error {
	switch existing, err := os.ReadFile(c.File); {
	case len(existing) > 0:
		_, err := fmt.Printf("Kept the secret in %q.\n", c.File)
		return err
	case err != nil && !errors.Is(err, fs.ErrNotExist):
		return err
	}
	if err := os.WriteFile(c.File, []byte(rand.Text()+"\n"), 0o600); err != nil {
		return err
	}
	_, err := fmt.Printf("Wrote a new secret to %q.\n", c.File)
	return err
}

// readSecret gives a cluster secret, which is the same from a file as from the environment.
func readSecret(variable, flag, file string) (string, error) {
	secret := strings.TrimSpace(os.Getenv(variable))
	if file == "" {
		return secret, nil
	}
	if secret != "" {
		return "", fmt.Errorf("both %s and %s are set: use one", variable, flag)
	}
	text, err := readText(file)
	if err != nil {
		return "", fmt.Errorf("%s: %w: make one with `trefoil secret`, readable by this user", flag, err)
	}
	if secret = strings.TrimSpace(text); secret == "" {
		return "", fmt.Errorf("%s %q is empty: fill it with `trefoil secret`", flag, file)
	}
	return secret, nil
}

func readPasswordFile(flag, file string) (string, error) {
	text, err := readText(file)
	if err != nil {
		return "", fmt.Errorf("%s: %w", flag, err)
	}
	password := strings.TrimRight(text, "\r\n")
	if password == "" || strings.ContainsAny(password, "\r\n\x00") {
		return "", fmt.Errorf("%s %q must hold one line of UTF-8 text", flag, file)
	}
	return password, nil
}

func readText(file string) (string, error) {
	data, err := os.ReadFile(file)
	if err == nil {
		data, _, err = transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	}
	return string(data), err
}
