package cli

import (
	"fmt"
	"math"
	"strings"

	"github.com/dustin/go-humanize"
)

// size is a number of bytes, written as 512, 64MiB or 2GB.
type size uint64

func (s *size) UnmarshalText(text []byte) error {
	bytes, err := humanize.ParseBytes(strings.TrimSpace(string(text)))
	// The parser drops commas, and would read 1,5GB as 15GB.
	if err != nil || bytes > math.MaxInt || strings.Contains(string(text), ",") {
		return fmt.Errorf("%q is not a size: write it like 512KiB, 64MiB or 1.5GB", text)
	}
	*s = size(bytes)
	return nil
}
