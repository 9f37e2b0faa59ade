package cli

import (
	"errors"
	"fmt"
	"time"
)

// deliveryOptions is the flags of publish that become headers.
type deliveryOptions struct {
	Delay    time.Duration `xor:"due" placeholder:"TIME" help:"Keep it from consumers for this long, such as 90s or 2h."`
	At       time.Time     `xor:"due" placeholder:"TIMESTAMP" help:"Keep it from consumers until then, such as 2030-01-31T09:00:00+02:00."`
	DedupKey *string       `placeholder:"TEXT" help:"A queue with deduplication drops the message if it has lately accepted this key."`
}

// addTo puts the options among the headers that the properties already have.
func (o *deliveryOptions) addTo(properties object) error {
	headers := object{}
	switch given := properties["headers"].(type) {
	case nil:
	case map[string]any:
		headers = given
	case map[string]string:
		for name, value := range given {
			headers[name] = value
		}
	default:
		return errors.New("headers in --properties must be a JSON object")
	}
	// Both times are rounded up, since a message is never early.
	const roundUp = time.Millisecond - 1
	switch {
	case o.Delay < 0:
		return fmt.Errorf("--delay is %s: it cannot be negative", o.Delay)
	case o.Delay > 0:
		headers["x-opt-delivery-delay"] = (o.Delay - 1).Milliseconds() + 1
	case !o.At.IsZero():
		headers["x-opt-delivery-time"] = o.At.Add(roundUp).UnixMilli()
	}
	if o.DedupKey != nil {
		if *o.DedupKey == "" {
			return errors.New("--dedup-key is empty")
		}
		headers["x-deduplication-header"] = *o.DedupKey
	}
	if len(headers) > 0 {
		properties["headers"] = headers
	}
	return nil
}
