# See docs/docker.md. Dask's parts talk over TLS, and only the dashboard is published, to this machine alone.
name: dfunnel

x-dfunnel: &dfunnel
  image: dfunnel
  pull_policy: never # the name is local: a registry's image of that name would be a stranger's
  user: "${DFUNNEL_USER:-1000}"
  working_dir: /data
  environment:
    DASK_CONFIG: /tls/dask.yaml
    DASK_SCHEDULER_ADDRESS: tls://scheduler:8786
  volumes:
    - ./tls:/tls:ro
    - ${DFUNNEL_DATA_FOLDER:?name the folder that holds the images}:/data

services:
  scheduler:
    <<: *dfunnel
    build: # here alone, since builds of one tag race; the other services depend on this one
      context: ..
      dockerfile: deploy/Dockerfile
      args:
        BAKE_WEIGHTS: ${BAKE_WEIGHTS:-no}
    command: [dask, scheduler, --protocol, tls, --port, "8786", --dashboard-address, ":8787"]
    ports: ["127.0.0.1:8787:8787"]
  worker:
    <<: *dfunnel
    command: [dask, worker, "tls://scheduler:8786", --nthreads, "1", --memory-limit, 2GB, --dashboard-address, "127.0.0.1:0"]
    deploy: {replicas: 2}
    depends_on: [scheduler]
  client:
    <<: *dfunnel
    profiles: [client]
    entrypoint: [dfunnel]
    command: [demo, --output, demo]
    depends_on: [worker]
