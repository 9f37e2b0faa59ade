// Package transfer moves messages from a source to a destination, for shovels, federation and migrate.
//
// A message is acknowledged at its source only once the destination has confirmed it. A destination
// that fails or refuses is given the same messages again while the source stays open: returning them
// would count against a delivery limit there, which in the end drops them.
//
// One goroutine runs a transfer and calls both its ends. Read transfer.go, then window.go.
package transfer
