name: Release
on:
  push:
    tags: ["v*"]
  workflow_dispatch:
permissions:
  contents: read
jobs:
  build:
    runs-on: ubuntu-24.04
    # The wheels, the .deb and the tarball need the glibc that they are built on, and this is the oldest system with
    # all the dependencies.
    container: debian:12
    timeout-minutes: 60
    steps:
      - run: apt-get update && apt-get install -y --no-install-recommends ca-certificates git make python3
      - uses: actions/checkout@v4
      - run: git config --global --add safe.directory '*'
      - uses: astral-sh/setup-uv@v6
      - run: uv python install 3.10 3.11 3.12
      - run: env -u CI make test test-dist
      - name: Check that the .deb installs and runs
        run: apt-get install -y ./dist/milrun_*.deb && milrun run tests/support/seven.mil --random-inputs
      - name: Check that the tag is the version
        if: github.ref_type == 'tag'
        run: test -f "dist/milrun-${GITHUB_REF_NAME#v}.tar.gz"
      - uses: actions/upload-artifact@v4
        with:
          name: dist
          path: dist
  publish:
    if: github.ref_type == 'tag'
    needs: build
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          name: dist
          path: dist
      - env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
        run: gh release create "$GITHUB_REF_NAME" --verify-tag --generate-notes dist/*
