name: check

on:
  pull_request:
  push:
    branches: [main]
  workflow_call:

permissions:
  contents: read

env:
  RUSTUP_TOOLCHAIN: "1.95.0"
  AWS_EC2_METADATA_DISABLED: "true"
  CHECKPOINT_DISABLE: "1"

jobs:
  linux:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4
      - uses: mamba-org/setup-micromamba@v2
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile default
      - name: Allow the user namespaces that the tests use
        run: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
      - run: .ci/run
      - run: scripts/audit

  # The other tests need this computer to play a Linux instance.
  other-systems:
    strategy:
      fail-fast: false
      matrix:
        runner: [macos-15, macos-15-intel, windows-2025]
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 60
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/checkout@v4
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal
      - name: Unit tests
        run: cargo test --locked --workspace --lib --bins --exclude adit-bench --exclude adit-password --exclude adit-sandbox
      - uses: hashicorp/setup-terraform@v3
        with:
          terraform_version: 1.15.5
          terraform_wrapper: false
      - name: Terraform finds the installed provider, and starts it
        run: |
          cargo run --locked --package adit -- install
          terraform -chdir=examples/provider init
          terraform -chdir=examples/provider validate
          target/debug/adit doctor examples/provider
      - name: A tunnel through the sandbox
        if: runner.os == 'macOS'
        run: |
          cargo build --locked --package adit-sandbox
          python3 -m http.server --bind 127.0.0.1 8000 &
          target/debug/adit-sandbox run -- target/debug/adit tunnel web-1 -L 8001:8000 -- \
            curl --fail --retry 10 --retry-all-errors --output "$RUNNER_TEMP/fetched" http://127.0.0.1:8001/Cargo.lock
          cmp Cargo.lock "$RUNNER_TEMP/fetched"
