package cluster

import (
	"context"
	"fmt"
	"strings"

	"github.com/trefoil-mq/trefoil/internal/errs"
	"github.com/trefoil-mq/trefoil/internal/format"
	"github.com/trefoil-mq/trefoil/internal/pb/clusterpb"
	"github.com/trefoil-mq/trefoil/internal/wake"
)

// maxReleaseBytes fits a Go pseudo-version, and keeps a node's description within memberlist's 512 bytes.
const maxReleaseBytes = 48

// Release is what a process says of its release. It is zero for a node that has not been heard of.
type Release struct {
	// Name is empty for the first release, which does not give one.
	Name string
	// Highest is the last format level that it reads.
	Highest format.Level
	// HoldsFormat is its --hold-format.
	HoldsFormat bool
}

func releaseOf(meta *clusterpb.NodeMeta) Release {
	if meta == nil {
		return Release{}
	}
	return Release{Name: meta.Release, Highest: format.Of(meta.HighestFormat), HoldsFormat: meta.HoldsFormat}
}

// foundingLevel is the level at which these nodes begin a cluster.
func foundingLevel(founders []*clusterpb.NodeMeta) format.Level {
	level := format.Highest
	for _, founder := range founders {
		if founder.HoldsFormat {
			return format.First
		}
		level = min(level, format.Of(founder.HighestFormat))
	}
	return level
}

// RequireFormat returns nil if the cluster has reached a level. Otherwise it returns an *errs.Error which
// says that the feature needs it, and which nodes are in the way. It waits for a lease before it refuses,
// since a table without one may be old.
func (c *Cluster) RequireFormat(ctx context.Context, needed format.Level, feature string) error {
	if needed <= c.config.Table.Format() {
		return nil
	}
	if err := c.AwaitLease(ctx); err != nil || needed <= c.config.Table.Format() {
		return err
	}
	return c.refuseFormat(needed, feature)
}

func (c *Cluster) refuseFormat(needed format.Level, feature string) error {
	status := c.Status()
	return errs.New(errs.Invalid, "%s needs format level %d, but the cluster is at level %d: %s",
		feature, needed, status.Format, status.StepsToFormat(needed))
}

// StepsToFormat says what an operator must do for the cluster to rise to a level.
func (s Status) StepsToFormat(level format.Level) string {
	var outdated, holding, down []string
	for _, member := range s.Members {
		name := "'" + member.Name + "'"
		switch release := member.Release; {
		case release.Highest != 0 && release.Highest < level:
			outdated = append(outdated, name)
		case release.HoldsFormat:
			holding = append(holding, name)
		case !member.Live:
			down = append(down, name)
		}
	}
	var steps []string
	add := func(step string, names []string) {
		if len(names) > 0 {
			steps = append(steps, fmt.Sprintf(step, strings.Join(names, ", ")))
		}
	}
	add("upgrade %s", outdated)
	add("restart %s without --hold-format", holding)
	add("start or remove %s", down)
	if steps == nil {
		return "every node is ready, so it rises in a few seconds"
	}
	return strings.Join(steps, "; ")
}

// recordFormat keeps the identity at the cluster's level, so that an earlier release refuses the directory
// at once. Until then the catalog's log stops it, so on a full disk this can wait.
func (c *Cluster) recordFormat(ctx context.Context) {
	for format.Of(c.dir.Identity().Format) < format.Highest {
		advanced := c.feed.Advanced()
		if level := c.config.Table.Format(); level <= format.Of(c.dir.Identity().Format) {
			wake.On(ctx, advanced)
		} else if err := c.dir.Update(func(identity *clusterpb.Identity) { identity.Format = uint32(level) }); err != nil {
			wake.Sleep(ctx, patience, nil)
		} else {
			c.config.Logger.Info("the cluster is at a new format level: earlier releases can no longer use this data directory", "level", level)
		}
		if ctx.Err() != nil {
			return
		}
	}
}
