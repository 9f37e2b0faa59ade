package cli

import (
	"fmt"
	"math"
	"strconv"
	"strings"

	"github.com/dustin/go-humanize"

	"github.com/trefoil-mq/trefoil/cluster/alarm"
)

// size is a number of bytes, written as 512, 64MiB or 2GB.
type size uint64

func (s *size) UnmarshalText(text []byte) error {
	typed := strings.TrimSpace(string(text))
	bytes, err := humanize.ParseBytes(typed)
	number, bare := strconv.ParseFloat(typed, 64)
	// The parser drops commas and parts of a byte: it would read 1,5GB as 15GB, and 1.5 as 1.
	if err != nil || bytes > math.MaxInt || strings.Contains(typed, ",") || bare == nil && number != float64(bytes) {
		return fmt.Errorf("%q is not a size: write it like 512KiB, 64MiB or 1.5GB", text)
	}
	*s = size(bytes)
	return nil
}

// maxShare is far above RabbitMQ's advice to keep twice the memory free on the disk.
const maxShare = 100

// limit is a size, or a share of the machine's memory, written as 0.4, 1.5 or 40%.
type limit alarm.Limit

func (l *limit) UnmarshalText(text []byte) error {
	typed, percent := strings.CutSuffix(strings.TrimSpace(string(text)), "%")
	share, err := strconv.ParseFloat(strings.TrimSpace(typed), 64)
	if percent {
		share /= 100
	}
	if err == nil && (percent || strings.Contains(typed, ".")) && share > 0 && share <= maxShare {
		*l = limit{Share: share}
		return nil
	}
	var bytes size
	if bytes.UnmarshalText(text) != nil {
		return fmt.Errorf("%q is not a size or a share of the memory: write it like 64MiB, 1.5GB, 0.4 or 40%%", text)
	}
	*l = limit{Bytes: uint64(bytes)}
	return nil
}
