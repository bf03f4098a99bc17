# A scheduler and workers on a private network, with a new TLS key and no published port.
# From the directory that holds the experiment:
#   docker compose -f PATH/deploy/compose.yaml run --rm --user "$(id -u)" driver experiment.toml
#   docker compose -f PATH/deploy/compose.yaml down --volumes
name: sbou

x-image: &image
  image: sbou
  pull_policy: never
  init: true
  volumes: ["keys:/keys:ro"]

x-dask: &dask sbou_dist.engine.clusters.dask_main
x-http: &http 127.0.0.1:0  # Dask's HTTP port has no authentication

services:
  keys:
    <<: *image
    build: {context: .., dockerfile: deploy/Dockerfile}
    user: root
    volumes: ["keys:/keys"]
    command:
      - sh
      - -c
      - >-
        test -e /keys/key.pem
        || openssl req -x509 -newkey rsa:3072 -nodes -days 365 -subj /CN=sbou
        -keyout /keys/key.pem -out /keys/cert.pem
        && chmod 644 /keys/key.pem

  scheduler:
    <<: *image
    depends_on:
      keys: {condition: service_completed_successfully}
    command: [
      python, -m, *dask, scheduler, --protocol, tls, --no-dashboard, --dashboard-address, *http,
      --tls-ca-file, /keys/cert.pem, --tls-cert, /keys/cert.pem, --tls-key, /keys/key.pem,
    ]

  worker:
    <<: *image
    depends_on: [scheduler]
    scale: ${WORKERS:-4}
    command: [
      python, -m, *dask, worker, "tls://scheduler:8786", --nthreads, "1",
      --no-dashboard, --dashboard-address, *http,
      --tls-ca-file, /keys/cert.pem, --tls-cert, /keys/cert.pem, --tls-key, /keys/key.pem,
    ]

  driver:
    <<: *image
    profiles: [driver]
    depends_on: [worker]
    working_dir: /study
    environment: {HOME: /tmp, USER: sbou}
    volumes: ["keys:/keys:ro", "${PWD}:/study"]
    entrypoint: [
      sbou, run, --scheduler, "tls://scheduler:8786",
      --tls-ca-file, /keys/cert.pem, --tls-cert, /keys/cert.pem, --tls-key, /keys/key.pem,
    ]
    command: [--help]

volumes:
  keys: {}
