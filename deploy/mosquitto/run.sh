#!/bin/sh
# Runs Mosquitto, and restarts it when a certificate is revoked or its own is renewed.
# A reload would not do: Mosquitto checks a certificate only when its client connects.
# For a newly enrolled device it only reloads the access rules, so the others stay connected.
set -eu
settings="$(dirname "$0")/mosquitto.conf"
trap 'kill "$broker"; wait "$broker"; exit 0' INT TERM
trap '' HUP # or it would end a Mosquitto that is still starting

if [ ! -e acl ]; then
  echo "There are no access rules in $PWD. To write them, run: cxrelay authority HOST" >&2
  exit 1
fi

while :; do
  known=$(cat crl.pem broker.pem)
  rules=$(cksum acl)
  mosquitto -c "$settings" &
  broker=$!
  while [ "$(cat crl.pem broker.pem)" = "$known" ]; do
    kill -0 "$broker" || exit 1
    sleep 1
    if [ "$(cksum acl)" != "$rules" ]; then
      rules=$(cksum acl)
      kill -HUP "$broker"
    fi
  done
  kill "$broker"
  wait "$broker" || :
done
