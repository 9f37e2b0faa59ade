// Package oauth checks OAuth 2 access tokens, and signs the console's users in with their provider.
//
// A token's signature, algorithm, issuer, audience and expiry are always checked. The provider is asked
// only for its keys, so logins with a known key go on while it is down.
//
// The provider's documents are cached under a mutex (keys.go). Read tokens.go first.
package oauth
