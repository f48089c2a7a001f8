# A tag such as v0.2.0 makes a release that has the wheel.
name: release
on:
  push:
    tags: ["v*"]
permissions:
  contents: write
jobs:
  wheel:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
      - name: Build
        run: CONDA_EXE="$CONDA/bin/conda" ./dev wheel
      - name: Try it
        run: |
          python3 -m venv "$RUNNER_TEMP/venv"
          "$RUNNER_TEMP/venv/bin/pip" install dist/*.whl
          test "$("$RUNNER_TEMP/venv/bin/detcheck" --version)" = "detcheck ${GITHUB_REF_NAME#v}"
          "$RUNNER_TEMP/venv/bin/detcheck" selftest
          "$RUNNER_TEMP/venv/bin/detcheck" run testdata/classifier.json
      - name: Publish
        env:
          GH_TOKEN: ${{ github.token }}
        run: gh release create "$GITHUB_REF_NAME" dist/*.whl --notes-file CHANGELOG.md
