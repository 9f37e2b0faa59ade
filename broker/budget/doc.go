// Package budget bounds the memory that publishes in flight take on one node.
//
// Each client has an Account with two figures. Arriving bytes wait for the client: a body that is
// still being read, or an open transaction. They are reserved whole before they are read, first
// come first served, so no two bodies can wait for each other's room. Accepted bytes wait for the
// node, and are only recorded: their owner slows down while the budget is Short.
//
// Nobody can keep the others waiting alone. Less than a Unit is never counted and never waits, one
// account counts for half the budget at most, and an account that stands still is moved to a reserve.
//
// A Budget owns the figures of its accounts. Read budget.go first.
package budget
