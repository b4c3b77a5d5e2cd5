#!/bin/sh
# certificates.sh FOLDER [MOUNT]: make a private authority, one certificate, and the dask.yaml that uses them.
# MOUNT is where the cluster will see FOLDER. Whoever can read key.pem can run code on the cluster.
set -eu
folder=${1:?usage: certificates.sh FOLDER}
umask 077
mkdir -p "$folder"
cd "$folder"
key="-newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes"
openssl req -x509 $key -keyout ca.key -out ca.pem -days 365 -subj /CN=dfunnel-ca -addext keyUsage=critical,keyCertSign
openssl req -x509 $key -keyout key.pem -out cert.pem -days 365 -subj /CN=dfunnel -CA ca.pem -CAkey ca.key \
    -addext basicConstraints=CA:FALSE
rm ca.key
cat > dask.yaml <<YAML
distributed:
  comm:
    require-encryption: true
    tls:
      ca-file: ${2:-$PWD}/ca.pem
$(for role in scheduler worker client; do echo "      $role: {cert: ${2:-$PWD}/cert.pem, key: ${2:-$PWD}/key.pem}"; done)
  scheduler: {preload: [dfunnel.runtime.tls]}
  nanny: {preload: [dfunnel.runtime.tls]}
  worker:
    preload: [dfunnel.runtime.tls]
    profile: {enabled: false}
YAML
