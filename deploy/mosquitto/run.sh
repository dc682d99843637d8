#!/bin/sh
# Runs Mosquitto, and restarts it when a certificate is revoked or its own is renewed.
# A reload would not do: Mosquitto checks a certificate only when its client connects.
set -eu
settings="$(dirname "$0")/mosquitto.conf"
trap 'kill "$broker"; wait "$broker"; exit 0' INT TERM

while :; do
  known=$(cat crl.pem broker.pem)
  mosquitto -c "$settings" &
  broker=$!
  while [ "$(cat crl.pem broker.pem)" = "$known" ]; do
    kill -0 "$broker" || exit 1
    sleep 1
  done
  kill "$broker"
  wait "$broker" || :
done
