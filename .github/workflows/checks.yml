name: Checks

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  linux:
    runs-on: ubuntu-24.04
    timeout-minutes: 75
    steps:
      - uses: actions/checkout@v4
      - uses: mamba-org/setup-micromamba@v2
        with:
          micromamba-binary-path: /usr/local/bin/micromamba
          init-shell: none
      - name: Prepare the runner
        # Ubuntu forbids unprivileged user namespaces, the runner's Docker packages conflict with
        # the distribution's, and the test image is built from Debian's archive.
        run: |
          sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
          sudo apt-get update
          sudo apt-get remove --yes docker-ce docker-ce-cli containerd.io
          sudo apt-get install --yes debian-archive-keyring
      - run: sudo --preserve-env env "PATH=$PATH" "RUSTUP_HOME=$HOME/.rustup" .ci/run

  # These runners have no engine for Linux containers, so they run the tests that need no sandbox.
  others:
    strategy:
      fail-fast: false
      matrix:
        runner: [macos-15, windows-2025]
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 40
    steps:
      - uses: actions/checkout@v4
      - uses: Swatinem/rust-cache@v2
      - run: cargo clippy --locked -- --deny warnings
      - run: cargo test --locked --lib
      - run: cargo run --locked -- tools
        env:
          MCP_SERVERS_CONFIG: examples/servers.json
