package routing

import (
	"cmp"
	"slices"

	"github.com/trefoil-mq/trefoil/internal/ids"
	"github.com/trefoil-mq/trefoil/internal/topology"
)

// Holder returns the incarnation that runs a link, or zero.
func (t *Table) Holder(link ids.Link) ids.Sender { return t.state.Load().claims.get(link).Holder }

// Claims returns who runs which link, by link.
func (t *Table) Claims() []topology.Claim { return t.state.Load().sortedClaims() }

func (s *state) sortedClaims() []topology.Claim {
	return slices.SortedFunc(s.claims.values(), func(a, b topology.Claim) int { return cmp.Compare(a.Link, b.Link) })
}

// claimLinks skips what is another's, so the claimant learns the outcome from the table.
func (s *state) claimLinks(c topology.ClaimLinks) plan {
	heldBy := func(links []ids.Link, holder ids.Sender) []ids.Link {
		return slices.DeleteFunc(slices.Clone(links), func(link ids.Link) bool { return s.claims.get(link).Holder != holder })
	}
	claimed, released := heldBy(c.Claim, ids.Sender{}), heldBy(c.Release, c.Holder)
	if !s.live(c.Holder) || len(claimed)+len(released) == 0 {
		return plan{}
	}
	return plan{do: func(*topology.Notice) {
		for _, link := range claimed {
			s.claims.set(link, topology.Claim{Link: link, Holder: c.Holder})
		}
		for _, link := range released {
			s.claims.delete(link)
		}
	}}
}

func (s *state) dropClaims(node ids.Node) {
	for claim := range s.claims.values() {
		if claim.Holder.Node == node {
			s.claims.delete(claim.Link)
		}
	}
}
