// Package auth decides who may log in. It holds no state.
package auth
