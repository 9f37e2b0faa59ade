package placement

import (
	"cmp"
	"slices"
)

// group is the members that hold one queue, or the catalog. It is spread well when no exchange of one of
// them for another would even out its zones. Then no zone holds a majority, if that can be avoided.
type group []*Member

// beside counts the others of the group that are in a member's zone. One without a zone is alone.
func (g group) beside(member *Member) (count int) {
	for _, other := range g {
		if other != member && other != nil && member.Zone != "" && other.Zone == member.Zone {
			count++
		}
	}
	return count
}

func (g group) without(member *Member) group {
	return slices.DeleteFunc(slices.Clone(g), func(m *Member) bool { return m == member })
}

// gain is positive if a newcomer in the place of a member would even out the zones, and negative if it would crowd them.
func (g group) gain(member, newcomer *Member) int {
	return g.beside(member) - g.without(member).beside(newcomer)
}

// spare returns the best of the other members that could join the group now, or nil.
func (g group) spare(members []*Member) (best *Member) {
	for _, m := range members {
		if m.canHold() && !slices.Contains(g, m) && (best == nil || cmp.Or(g.beside(m)-g.beside(best), m.Replicas-best.Replicas) < 0) {
			best = m
		}
	}
	return best
}

// surplus returns the member that the group can best do without: the last of several that are alike.
func (g group) surplus() *Member {
	backward := slices.Clone(g)
	slices.Reverse(backward)
	return slices.MaxFunc(backward, func(a, b *Member) int {
		return cmp.Or(prefer(a.Up, b.Up), prefer(!a.Leaving, !b.Leaving), g.beside(a)-g.beside(b))
	})
}

// NextVoter returns the best member to add to these voters, or nil.
func NextVoter(members, voters []*Member) *Member { return group(voters).spare(members) }

// SurplusVoter returns the voter that the others can best do without.
func SurplusVoter(voters []*Member) *Member { return group(voters).surplus() }

// Spreads reports whether these voters, which all run, would be spread better with a newcomer in the place of one.
func Spreads(voters []*Member, newcomer *Member) bool {
	g := group(voters)
	return !slices.ContainsFunc(g, func(m *Member) bool { return !m.canHold() }) && g.gain(g.surplus(), newcomer) > 0
}
