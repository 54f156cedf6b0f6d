name: release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

env:
  RUSTUP_TOOLCHAIN: "1.95.0"

jobs:
  check:
    uses: ./.github/workflows/check.yml

  build:
    strategy:
      matrix:
        include:
          - runner: ubuntu-24.04
            platforms: linux_amd64 linux_arm64 windows_amd64
          # On a Mac they are linked against Apple's own SDK.
          - runner: macos-15
            platforms: darwin_arm64 darwin_amd64
    runs-on: ${{ matrix.runner }}
    steps:
      - uses: actions/checkout@v4
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal
      - name: The tag is the crate's version
        run: test "$(cargo pkgid adit | sed 's/.*[#@]//')" = "${GITHUB_REF_NAME#v}"
      - if: runner.os == 'Linux'
        uses: mamba-org/setup-micromamba@v2
      - if: runner.os == 'Linux'
        run: |
          sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
          scripts/check-install
          scripts/check-release
      - run: scripts/release ${{ matrix.platforms }}
      - uses: actions/upload-artifact@v4
        with:
          name: build-${{ matrix.runner }}
          path: |
            dist/*.zip
            dist/*.tar.gz

  sign:
    needs: [check, build]
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal
      - uses: actions/download-artifact@v4
        with:
          pattern: build-*
          merge-multiple: true
          path: dist
      - env:
          GPG_PRIVATE_KEY: ${{ secrets.GPG_PRIVATE_KEY }}
          RELEASE_URL: ${{ github.server_url }}/${{ github.repository }}/releases/download/${{ github.ref_name }}
        run: |
          if [ -n "$GPG_PRIVATE_KEY" ]; then
            gpg --batch --import <<<"$GPG_PRIVATE_KEY"
            GPG_KEY=$(gpg --with-colons --list-secret-keys | awk -F : '$1 == "fpr" { print $10; exit }')
            export GPG_KEY
          fi
          scripts/release --index
      - uses: actions/upload-artifact@v4
        with:
          name: dist
          path: dist
          include-hidden-files: true

  install:
    needs: sign
    strategy:
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm, macos-15, macos-15-intel, windows-2025]
    runs-on: ${{ matrix.runner }}
    steps:
      - uses: actions/download-artifact@v4
        with:
          name: dist
      - if: runner.os != 'Windows'
        run: sh install.sh
      - if: runner.os == 'Windows'
        shell: powershell
        run: ./install.ps1

  publish:
    needs: install
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          name: dist
      - env:
          GH_TOKEN: ${{ github.token }}
        run: |
          gh release create "$GITHUB_REF_NAME" --repo "$GITHUB_REPOSITORY" --draft --generate-notes -- \
            terraform-provider-adit_* adit_* install.sh install.ps1
