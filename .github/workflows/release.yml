name: release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

env:
  RUSTUP_TOOLCHAIN: "1.95"

jobs:
  check:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
      - uses: mamba-org/setup-micromamba@v2
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile default
      - name: The tag is the crate's version
        run: test "$(cargo pkgid adit | sed 's/.*[#@]//')" = "${GITHUB_REF_NAME#v}"
      - name: Allow the user namespaces that the checks use
        run: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
      - run: .ci/run
      - run: scripts/audit
      - run: scripts/check-install
      - name: Check the musl build, which is the one that is published
        run: |
          sudo apt-get update
          sudo apt-get install --yes musl-tools
          rustup target add x86_64-unknown-linux-musl
          scripts/check-release

  build:
    strategy:
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm, macos-15-intel, macos-15]
    runs-on: ${{ matrix.runner }}
    steps:
      - uses: actions/checkout@v4
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal
      - if: runner.os == 'Linux'
        run: |
          sudo apt-get update
          sudo apt-get install --yes musl-tools
          rustup target add "$(uname -m)-unknown-linux-musl"
      - run: scripts/release
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.runner }}
          path: |
            dist/*.zip
            dist/*.tar.gz
            dist/*_manifest.json

  publish:
    needs: [check, build]
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          merge-multiple: true
      - env:
          GH_TOKEN: ${{ github.token }}
          GPG_PRIVATE_KEY: ${{ secrets.GPG_PRIVATE_KEY }}
        run: |
          sums="terraform-provider-adit_${GITHUB_REF_NAME#v}_SHA256SUMS"
          sha256sum -- *.zip *.tar.gz *_manifest.json >"$sums"
          if [ -n "$GPG_PRIVATE_KEY" ]; then
            gpg --batch --import <<<"$GPG_PRIVATE_KEY"
            gpg --batch --detach-sign "$sums"
          fi
          gh release create "$GITHUB_REF_NAME" --repo "$GITHUB_REPOSITORY" --draft --generate-notes -- *
