package cli

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"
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

// readSecret gives the cluster secret, which is the same from a file as from the environment.
func readSecret(file string) (string, error) {
	secret := strings.TrimSpace(os.Getenv(secretVariable))
	if file == "" {
		return secret, nil
	}
	if secret != "" {
		return "", fmt.Errorf("both %s and --secret-file are set: use one", secretVariable)
	}
	text, err := os.ReadFile(file)
	if err != nil {
		return "", fmt.Errorf("--secret-file: %w: make one with `trefoil secret`, readable by this user", err)
	}
	if secret = strings.TrimSpace(strings.TrimPrefix(string(text), byteOrderMark)); secret == "" {
		return "", fmt.Errorf("--secret-file %q is empty: fill it with `trefoil secret`", file)
	}
	return secret, nil
}
