#!/bin/sh
# Ends once the server knows the default namespace. A new server listens a little before it can create one.
set -eu

for _ in $(seq 60); do
  temporal operator namespace describe --namespace default >/dev/null 2>&1 && exit 0
  temporal operator namespace create --namespace default --retention 7d || sleep 2
done
echo 'Could not create the default namespace.' >&2
exit 1
