package message

import (
	"strconv"
	"strings"

	"github.com/trefoil-mq/trefoil/internal/amqp"
	"github.com/trefoil-mq/trefoil/internal/amqp10"
)

// The header x-death has one time, in seconds. A message of AMQP 1.0 keeps these two beside it, in milliseconds.
const (
	FirstDeathTime = "first-time"
	LastDeathTime  = "last-time"
)

// deathsField converts the annotation x-opt-deaths to the header x-death.
func deathsField(deaths amqp10.Value) []any {
	list := []any{}
	for death := range deaths.Elements() {
		table := TableOf(death)
		if ms, ok := death.Get(FirstDeathTime).Signed(); ok {
			table["time"], table[FirstDeathTime] = table[FirstDeathTime], ms
		}
		if ms, ok := death.Get(LastDeathTime).Signed(); ok {
			table[LastDeathTime] = ms
		}
		if ttl, ok := death.Get("ttl").Unsigned(); ok {
			delete(table, "ttl")
			table["original-expiration"] = strconv.FormatUint(ttl, 10)
		}
		list = append(list, table)
	}
	return list
}

// deathsValue does the reverse. Clients rely on the types, so it gives them whatever a publisher has put there.
func deathsValue(list []any) amqp10.Value {
	var deaths []amqp10.Value
	for _, element := range list {
		death, ok := element.(amqp.Table)
		if !ok {
			continue
		}
		text := func(field any) amqp10.Value {
			s, _ := field.(string)
			return amqp10.String(strings.ToValidUTF8(s, "?"))
		}
		seconds, _ := death["time"].(amqp.Timestamp)
		time := func(name string) amqp10.Value {
			if ms, ok := death[name].(int64); ok {
				return amqp10.Timestamp(ms)
			}
			return amqp10.Timestamp(int64(min(seconds, lastSecond)) * 1000)
		}
		var keys []amqp10.Value
		listed, _ := death["routing-keys"].([]any)
		for _, key := range listed {
			keys = append(keys, text(key))
		}
		count, _ := amqp.Integer(death["count"])
		fields := []amqp10.Value{
			amqp10.Symbol("queue"), text(death["queue"]), amqp10.Symbol("reason"), symbolOf(text(death["reason"]).Bytes()),
			amqp10.Symbol("count"), amqp10.Ulong(uint64(max(count, 0))),
			amqp10.Symbol(FirstDeathTime), time(FirstDeathTime), amqp10.Symbol(LastDeathTime), time(LastDeathTime),
			amqp10.Symbol("exchange"), text(death["exchange"]), amqp10.Symbol("routing-keys"), amqp10.Array(amqp10.KindString, keys...),
		}
		if ttl, err := strconv.ParseUint(text(death["original-expiration"]).Text(), 10, 32); err == nil {
			fields = append(fields, amqp10.Symbol("ttl"), amqp10.Uint(uint32(ttl)))
		}
		deaths = append(deaths, amqp10.Map(fields...))
	}
	return amqp10.Array(amqp10.KindMap, deaths...)
}
