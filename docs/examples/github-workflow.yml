# For a fork of llama.cpp: copy to .github/workflows/performance.yml, and fill in the values under env.
name: Performance

on:
  pull_request:
  # These jobs make the history. A pull request only reads it.
  push:
    branches: [master]

# Written here, since a pull request from a fork gets none of the repository's variables.
env:
  PERFDOCTOR_REPOSITORY: OWNER/perfdoctor
  MODEL_URL: https://huggingface.co/OWNER/MODEL/resolve/REVISION/model.gguf # small, trained, and pinned to a revision
  ACCEPTED: "" # a commit up to which the losses are forgiven

permissions:
  contents: read

jobs:
  gate:
    strategy:
      fail-fast: false
      matrix:
        include:
          - { runner: ubuntu-24.04, cmake: "" }
          - { runner: ubuntu-24.04-arm, cmake: "" }
          - { runner: macos-15, cmake: "-DGGML_METAL=OFF" }
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v5
        with:
          ref: ${{ github.event.pull_request.base.sha || github.event.before }}
          path: baseline
          persist-credentials: false
      - uses: actions/checkout@v5
        with:
          path: candidate
          persist-credentials: false
      - uses: actions/checkout@v5
        with:
          repository: ${{ env.PERFDOCTOR_REPOSITORY }}
          path: perfdoctor
          persist-credentials: false

      # Static libraries, so that neither server can load the other's libllama.
      - name: Build both sides
        env:
          CMAKE_FLAG: ${{ matrix.cmake }}
        run: |
          for side in baseline candidate; do
            cmake -S "$side" -B "$side/build" -DCMAKE_BUILD_TYPE=Release -DBUILD_SHARED_LIBS=OFF -DLLAMA_CURL=OFF \
              ${CMAKE_FLAG:+"$CMAKE_FLAG"}
            cmake --build "$side/build" --target llama-server --parallel "$(getconf _NPROCESSORS_ONLN)"
          done

      - id: model
        uses: actions/cache@v5
        with:
          path: model.gguf
          key: model-${{ env.MODEL_URL }}
      - name: Download the model
        if: steps.model.outputs.cache-hit != 'true'
        run: curl --fail --location --retry 3 --output model.gguf "$MODEL_URL"

      - id: gate
        uses: ./perfdoctor
        with:
          baseline: baseline/build/bin/llama-server
          candidate: candidate/build/bin/llama-server
          model: model.gguf
          history-key: ${{ matrix.runner }}
          accept: ${{ env.ACCEPTED }}
          fail-on: likely

      - if: ${{ !cancelled() && steps.gate.outputs.reports }}
        uses: actions/upload-artifact@v6
        with:
          name: performance-${{ matrix.runner }}
          path: ${{ steps.gate.outputs.reports }}

      - if: ${{ !cancelled() && steps.gate.outputs.history }}
        uses: actions/upload-artifact@v6
        with:
          name: history-${{ matrix.runner }}
          path: ${{ steps.gate.outputs.history }}

  # One history of all the machines, and a page that draws it.
  history:
    needs: gate
    if: ${{ !cancelled() && github.event_name == 'push' }}
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v5
        with:
          repository: ${{ env.PERFDOCTOR_REPOSITORY }}
          path: perfdoctor
          persist-credentials: false
      - uses: actions/download-artifact@v7
        with:
          pattern: history-*
          path: machines
      - name: Merge and draw
        run: |
          find machines -name '*.jsonl' -exec sort -u {} + > history.jsonl
          pipx run --spec ./perfdoctor perfdoctor history history.jsonl --output history.html
      - uses: actions/upload-artifact@v6
        with:
          name: all-machines
          path: history.*
