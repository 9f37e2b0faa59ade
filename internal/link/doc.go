// Package link reads the parameters that define shovels and federation, and names the states of the
// links that come of them. Package links runs those.
//
// It has no state. No error and no status holds a password. Read parameter.go first.
package link
