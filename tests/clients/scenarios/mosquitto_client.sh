#!/usr/bin/env bash
# Mosquitto's command-line clients: retained messages, a request, a will, and a session that outlives its node.
set -euo pipefail
IFS=, read -ra nodes <<<"$MQTT_ADDRESSES"

# on NODE TOOL ARGUMENT... runs mosquitto_TOOL.
on() { "mosquitto_$2" -h 127.0.0.1 -p "${nodes[$1]#*:}" "${@:3}"; }
same() { [[ $1 == "$2" ]] || { echo "got '$1', want '$2'"; exit 1; }; }

for version in 31 311 5; do
  on 0 pub -V $version -q 2 -r -t "home/$version/light" -m on
  same "$(on 1 sub -V $version -q 2 -t "+/$version/#" -C 1 -W 10 -F '%t %p %q %r')" "home/$version/light on 2 1"
done
on 2 sub -t 'home/#' --remove-retained -W 1 &>/dev/null || true # Only its timeout ends it.
same "$(on 0 sub -t 'home/#' -W 1 2>/dev/null || true)" ""
echo "ok: retained"

on 0 pub -q 1 -r -t answer -m 42
same "$(on 1 rr -t ask -e answer -m '?' -W 10)" 42
echo "ok: request"

on 0 sub -V 5 -c -i device -x 600 -q 2 -t 'orders/#' -t 'status/#' -E
ready=$(mktemp)
mosquitto_sub -h 127.0.0.1 -p "${nodes[1]#*:}" -t answer -C 2 -W 10 --will-topic status/sensor --will-payload offline --will-qos 1 >"$ready" 2>&1 &
until [[ -s $ready ]]; do sleep 0.1; done
kill -9 $! && rm "$ready"
same "$(on 2 sub -V 5 -c -i device -x 600 -q 2 -t 'status/#' -C 1 -W 10)" offline
echo "ok: will"

seq 1 200 | on 0 pub -q 2 -t orders/new -l
echo "kill the first node"
read -r
same "$(on 2 sub -V 5 -c -i device -x 600 -q 2 -t 'orders/#' -T 'status/#' -C 200 -W 30 | xargs)" "$(seq 1 200 | xargs)"
echo "ok: node loss"
