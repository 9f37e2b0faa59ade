//go:build !linux

package netlab

import (
	"errors"
	"os"
)

func newNamespace() (*os.File, error) { return nil, errors.ErrUnsupported }

func inside(*os.File, func() error) error { return errors.ErrUnsupported }
