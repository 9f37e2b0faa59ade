// Package rabbitconf reads rabbitmq.conf (parse.go) and says what its keys amount to as flags of
// `trefoil serve` (translate.go). A key without a counterpart is listed, or refused if its loss would
// weaken security (security.go).
package rabbitconf
