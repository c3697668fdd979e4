# The scripts, units and records that fedsys 0.2.0 wrote, on each transport, for
#   fedsys provision 127.0.0.1:7000 gate --control-port 7100
both:
  devices/gate/fedsys.service: |
    [Unit]
    Description=fedsys device gate
    Wants=network-online.target
    After=network-online.target

    [Service]
    User=fedsys
    ExecStart=/opt/fedsys/start.sh
    Restart=always
    RestartSec=10
    # The main process is told to stop, and signs off. A worker that outlives it is killed.
    KillMode=mixed
    # A worker that runs out of memory does not take the service with it.
    OOMPolicy=continue
    NoNewPrivileges=true

    [Install]
    WantedBy=multi-user.target
  devices/gate/start.sh: |
    #!/bin/sh
    set -eu
    here=$(cd "$(dirname "$0")" && pwd)
    export PATH="$here/venv/bin:$PATH" FLWR_HOME="$here/flower"
    export FLWR_TELEMETRY_ENABLED=0 FLWR_DISABLE_UPDATE_CHECK=1
    export XDG_CACHE_HOME="$here/cache"
    cd "$here"
    exec fedsys device --superlink '127.0.0.1:7000' \
      --root-certificates ca.crt --auth-supernode-private-key node.key \
      --node-config "client-name='gate' data-path='data' state-path='state' model-path='models'" \
      "$@"
  server/fedsys.service: |
    [Unit]
    Description=fedsys server
    Wants=network-online.target
    After=network-online.target

    [Service]
    User=fedsys
    ExecStart=/opt/fedsys/start.sh
    ExecStartPost=-/opt/fedsys/register.sh
    Restart=always
    RestartSec=10
    # The main process is told to stop, and signs off. A worker that outlives it is killed.
    KillMode=mixed
    # A worker that runs out of memory does not take the service with it.
    OOMPolicy=continue
    NoNewPrivileges=true

    [Install]
    WantedBy=multi-user.target
  server/register.sh: |
    #!/bin/sh
    set -eu
    here=$(cd "$(dirname "$0")" && pwd)
    export PATH="$here/venv/bin:$PATH" FLWR_HOME="$here/flower"
    export FLWR_TELEMETRY_ENABLED=0 FLWR_DISABLE_UPDATE_CHECK=1
    # Tells the running server the keys that it lacks, and those that have been revoked.
    exec fedsys fleet register --server "$here" "$@"
https:
  federation.json: |
    {
      "host": "127.0.0.1",
      "port": 7000,
      "transport": "https",
      "control_port": 7000
    }
  server/federation.json: |
    {
      "host": "127.0.0.1",
      "port": 7000,
      "transport": "https",
      "control_port": 7000
    }
  server/flwr.sh: |
    #!/bin/sh
    set -eu
    here=$(cd "$(dirname "$0")" && pwd)
    export PATH="$here/venv/bin:$PATH" FLWR_HOME="$here/flower"
    export FLWR_TELEMETRY_ENABLED=0 FLWR_DISABLE_UPDATE_CHECK=1
    mkdir -p "$FLWR_HOME"
    cat > "$FLWR_HOME/config.toml" <<END
    [superlink]
    default = "federation"

    [superlink.federation]
    address = "127.0.0.1:7000"
    root-certificates = '''$here/ca.crt'''
    END
    exec flwr "$@"
  server/start.sh: |
    #!/bin/sh
    set -eu
    here=$(cd "$(dirname "$0")" && pwd)
    export PATH="$here/venv/bin:$PATH" FLWR_HOME="$here/flower"
    export FLWR_TELEMETRY_ENABLED=0 FLWR_DISABLE_UPDATE_CHECK=1
    cd "$here"
    exec flower-superlink --host 127.0.0.1 --port 7000 \
      --ssl-ca-certfile ca.crt --ssl-certfile server.crt --ssl-keyfile server.key \
      --enable-supernode-auth --database state.db --disable-runtime-dependency-installation "$@"
grpc:
  federation.json: |
    {
      "host": "127.0.0.1",
      "port": 7000,
      "transport": "grpc",
      "control_port": 7100
    }
  server/federation.json: |
    {
      "host": "127.0.0.1",
      "port": 7000,
      "transport": "grpc",
      "control_port": 7100
    }
  server/flwr.sh: |
    #!/bin/sh
    set -eu
    here=$(cd "$(dirname "$0")" && pwd)
    export PATH="$here/venv/bin:$PATH" FLWR_HOME="$here/flower"
    export FLWR_TELEMETRY_ENABLED=0 FLWR_DISABLE_UPDATE_CHECK=1
    mkdir -p "$FLWR_HOME"
    cat > "$FLWR_HOME/config.toml" <<END
    [superlink]
    default = "federation"

    [superlink.federation]
    address = "127.0.0.1:7100"
    root-certificates = '''$here/ca.crt'''
    END
    exec flwr "$@"
  server/start.sh: |
    #!/bin/sh
    set -eu
    here=$(cd "$(dirname "$0")" && pwd)
    export PATH="$here/venv/bin:$PATH" FLWR_HOME="$here/flower"
    export FLWR_TELEMETRY_ENABLED=0 FLWR_DISABLE_UPDATE_CHECK=1
    cd "$here"
    exec flower-superlink --fleet-api-address '127.0.0.1:7000' --host 127.0.0.1 --port 7100 \
      --ssl-ca-certfile ca.crt --ssl-certfile server.crt --ssl-keyfile server.key \
      --enable-supernode-auth --database state.db --disable-runtime-dependency-installation "$@"
