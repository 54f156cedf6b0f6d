name: release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  build:
    strategy:
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm, macos-15-intel, macos-15]
    runs-on: ${{ matrix.runner }}
    steps:
      - uses: actions/checkout@v4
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
    needs: build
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
