# For a fork of llama.cpp: copy to .github/workflows/performance.yml, and set the repository variables
# PERFDOCTOR_REPOSITORY (owner/name of perfdoctor) and MODEL_URL (a small trained GGUF, pinned to a revision).
name: Performance

on:
  pull_request:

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
          ref: ${{ github.event.pull_request.base.sha }}
          path: baseline
          persist-credentials: false
      - uses: actions/checkout@v5
        with:
          path: candidate
          persist-credentials: false
      - uses: actions/checkout@v5
        with:
          repository: ${{ vars.PERFDOCTOR_REPOSITORY }}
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
          key: model-${{ vars.MODEL_URL }}
      - name: Download the model
        if: steps.model.outputs.cache-hit != 'true'
        env:
          MODEL_URL: ${{ vars.MODEL_URL }}
        run: curl --fail --location --retry 3 --output model.gguf "$MODEL_URL"

      - id: gate
        uses: ./perfdoctor
        with:
          baseline: baseline/build/bin/llama-server
          candidate: candidate/build/bin/llama-server
          model: model.gguf
          budget: "180"
          fail-on: likely

      - if: ${{ !cancelled() && steps.gate.outputs.reports }}
        uses: actions/upload-artifact@v6
        with:
          name: performance-${{ matrix.runner }}
          path: ${{ steps.gate.outputs.reports }}
