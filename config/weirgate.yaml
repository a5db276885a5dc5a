# An example for `weirgate serve --config config/weirgate.yaml`; add --check to only check it. See docs/operations.md.
# Flags override these settings. Apart from `stores`, each value that is not commented out is the default.
# A value may hold ${VARIABLE} or ${VARIABLE:-default}. Relative paths start at the working directory.
# A running server takes up changes to tokens, certificates, grants and consumers. Other settings need a restart.
# A time is a number of seconds, or has a unit: 500ms, 90s, 5m, 2h, 7d.

# Callers name a store, and never see its address. A request that names none goes to `default`.
# A request's source may be store:NAME, if its token may read that store. A database's own address is refused.
stores:
  default: ${WEIRGATE_STORE:-sqlite:weirgate.db}
  # warehouse:
  #   url: postgres://db.example.com/warehouse?sslmode=verify-full&sslrootcert=system
  #   user: loader
  #   password: ${WAREHOUSE_PASSWORD}
  #   migrations: migrations/warehouse
  # lake: delta:s3://lake/tables

# HTTP pushes, the status page, Arrow Flight, Flight SQL, the control plane, gRPC health and reflection.
listen: 127.0.0.1:8815
# /metrics, /healthz and /readyz, with no TLS or authentication.
http: 127.0.0.1:9464
# json or text.
log_format: json
# The gRPC address of an OpenTelemetry collector. No traces are sent if it is left out.
# otlp_endpoint: http://collector:4317
# How long stores keep the keys and receipts of HTTP pushes and named streams, unless those say otherwise; or `forever`.
keep_keys: 7d

# Kafka topics that every replica follows; see docs/kafka.md.
# consumers:
#   orders:
#     source: kafka://broker1:9092/orders
#     on_error: skip

# ---- Access

# With `client_ca`, every caller needs a certificate that it signed.
# tls:
#   certificate: tls/server.crt
#   key: tls/server.key
#   client_ca: tls/clients.crt

# With any token here, every call needs one. `stores` and `tables` default to all, and `allow` to [read, write].
# `sources` has the folders, addresses and stores that a token may import from. Only a token that nothing narrows has
# `allow_sources` in their place. `rate` is calls a second and `concurrency` open calls, both on each replica.
# tokens:
#   billing:
#     secret: ${BILLING_TOKEN}
#     stores: [warehouse]
#     tables: [invoices, "staging.*"]
#     allow: [write]
#     sources: [/srv/incoming/billing, s3://landing/invoices, "store:default"]
#   sensors:
#     secret_file: /run/secrets/sensors
#     allow: [append]
#     rate: 500
#     concurrency: 64

# With no tokens and no `client_ca`, `listen` must be loopback unless this is true.
allow_unauthenticated: false

# The folders and addresses below which callers may name sources, such as [/srv/incoming, s3://landing/orders].
# They are for a server with no tokens, and for tokens that nothing narrows. A folder must exist at start-up.
allow_sources: []

# What the server signs in with below a prefix. Requests then hold no secret, so any replica can take their jobs over.
# credentials:
#   landing:
#     prefix: s3://landing
#     user: ${LANDING_ACCESS_KEY_ID}
#     password: ${LANDING_SECRET_ACCESS_KEY}
#     endpoint: https://minio.example.com
#     region: us-east-1

# The options that a request may set although they name the server's files, run SQL in a store, or lift a limit:
# rejects, migrations, schema (as a path), query, owner, max_record_size, max_inflated_size,
# max_text_size and max_binary_size (above 1MiB), connections (above 4), and graph_files (a context or a mapping as a path).
allow_options: []

# ---- Replicas

# The record of jobs. Replicas share one in PostgreSQL: postgres://...
ledger: sqlite:weirgate-jobs.db
# Where the parts of shared imports wait. Replicas share one in object storage: s3://bucket/prefix
staging: weirgate-staging
# How long a replica may be silent before another takes over its jobs. Those into ClickHouse, which has no atomic
# receipt, are not run again: they are LOST, and their callers start them again with the same key.
lease: 30s
# How long a shared import stays open after its last part.
shared_import_timeout: 1h
# How long the ledger keeps a job that has ended.
keep_jobs: 7d
# How long running imports may go on after SIGTERM.
grace_period: 5s
# Clients are asked to connect anew after this, so that new replicas get traffic. Calls under way finish first.
max_connection_age: 5m

# ---- Load

# The budget for rows on their way to the stores, shared by all imports.
memory: 256MiB
# How many imports run at once, how many more may wait for each store, and how long a connected caller waits.
# If left out, max_imports is one for each 16MiB of memory, from 2 to 16. Each takes some MB beside the budget.
max_imports: 16
max_waiting: 64
queue_timeout: 60s
# Threads that parse and convert; one for each core if left out.
# threads: 4
# The largest Flight message, and what it may inflate to.
max_message_size: 256MiB
# The most that one push, part or upload may send. If left out, an HTTP body may have 4GiB, and the others have no limit.
# max_stream_size: 100GiB
# How long a client may be silent before its import rolls back.
idle_timeout: 5m
