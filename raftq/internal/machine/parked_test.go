package machine

import (
	"fmt"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

// The player checks after each line that no message is lost count of.
func TestParkingIsTheSameWithAndWithoutRestores(t *testing.T) {
	rapid.Check(t, func(r *rapid.T) {
		pick := func(choices ...string) string { return rapid.SampledFrom(choices).Draw(r, "choice") }
		configure := func() string {
			return fmt.Sprint("configure +park delivery-limit=0 ", pick("", "max-length=2", "max-bytes=3"), " overflow=", pick(overflowNames...), " ", pick("", "+dead-letters", "+dead-letters ttl=5"))
		}
		lines, published := []string{"level 2", configure(), "consume alice prefetch=3"}, 1
		for range 60 {
			some := fmt.Sprint(" m", rapid.IntRange(max(published-6, 0), published).Draw(r, "message"))
			switch verb := pick("publish", "publish", "settle", "settle", "other", "configure"); verb {
			case "publish":
				published++
				lines = append(lines, fmt.Sprint("publish m", published, " ", pick("", "+transient", "+only-if-room", "size=2")))
			case "settle":
				lines = append(lines, pick("requeue", "requeue", "reject", "park", "park", "stall", "release", "ack", "take", "remove", "return-uncounted")+some)
			case "other":
				lines = append(lines, pick("wait 3", "browse", "counts", "purge", "cold-start", "restart", "get"))
			default:
				lines = append(lines, configure())
			}
		}
		script := "> " + strings.Join(lines, "\n> ") + "\n> browse\n> counts\n"
		if plain, restoring := play(t, script, false), play(t, script, true); plain != restoring {
			r.Fatalf("without restores:\n%s\nwith them:\n%s", plain, restoring)
		}
	})
}
