name: CI

on:
  push:
    branches: [main]
  pull_request:
  schedule:
    - cron: "0 3 * * *"

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    container:
      image: rust:1.100-bookworm
      # The tests cover hosts with user namespaces too, and imitate Docker's defaults themselves.
      options: --privileged
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - uses: actions/setup-node@v7
        with:
          node-version: 26
      - uses: mamba-org/setup-micromamba@v3
        with:
          init-shell: none
      - name: Allow unprivileged user namespaces
        run: echo 0 >/proc/sys/kernel/apparmor_restrict_unprivileged_userns
      - run: rustup component add clippy rustfmt && rustup target add aarch64-unknown-linux-gnu
      - run: git config --global --add safe.directory "$PWD"
      - run: .ci/run ${{ github.event_name == 'schedule' && 'full' || '' }}
      - run: /opt/permbox-tools/bin/cargo-deny --locked check advisories
