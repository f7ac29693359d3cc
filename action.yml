name: perfdoctor gate
description: Fail a job when llama.cpp or llama-cpp-python got slower, by paired measurement on the same runner.
branding:
  icon: activity
  color: green

inputs:
  baseline:
    description: A command line, a URL or a saved recording.
    required: true
  candidate:
    description: A command line, a URL or a saved recording.
    required: true
  model:
    description: A GGUF file, for command lines that name none.
    default: ""
  tolerance:
    description: In percent, such as "5" or "generation=5,first-token=15,memory=10".
    default: ""
  budget:
    description: The most seconds to measure for.
    default: "120"
  profile:
    description: The workload, by name or file. The default is ci.
    default: ""
  fail-on:
    description: Also fail on a finding that is new in the candidate, "likely" or "possible".
    default: ""
  min-ratio:
    description: The least share of the baseline's generation rate, for two front ends.
    default: ""
  inconclusive-passes:
    description: Whether an inconclusive gate lets the job go on.
    default: "false"
  arguments:
    description: Further arguments of perfdoctor gate, one on each line.
    default: ""
  python-version:
    description: The Python that runs perfdoctor itself. The job's own Python is left as it is.
    default: "3.12"

outputs:
  outcome:
    description: passed, regression, inconclusive or error.
    value: ${{ steps.gate.outputs.outcome }}
  reports:
    description: A folder with gate.json, junit.xml, summary.md and benchmark.json, all safe to publish.
    value: ${{ steps.gate.outputs.reports }}
  recording:
    description: The recording's folder, to serve as a later baseline. It holds paths and prompts.
    value: ${{ steps.gate.outputs.recording }}

runs:
  using: composite
  steps:
    - id: python
      uses: actions/setup-python@v6
      with:
        python-version: ${{ inputs.python-version }}
        update-environment: false
    - id: install
      shell: bash
      env:
        HOST_PYTHON: ${{ steps.python.outputs.python-path }}
      run: |
        venv=$(mktemp -d "$RUNNER_TEMP/perfdoctor-venv.XXXXXX")
        "$HOST_PYTHON" -m venv "$venv"
        if [ -d "$venv/Scripts" ]; then python="$venv/Scripts/python"; else python="$venv/bin/python"; fi
        "$python" -m pip install --quiet "$GITHUB_ACTION_PATH"
        echo "python=$python" >> "$GITHUB_OUTPUT"
    # Inputs reach the shell as variables only, so that a branch name or a title in one cannot become code.
    - id: gate
      shell: bash
      env:
        GATE_PYTHON: ${{ steps.install.outputs.python }}
        GATE_BASELINE: ${{ inputs.baseline }}
        GATE_CANDIDATE: ${{ inputs.candidate }}
        GATE_MODEL: ${{ inputs.model }}
        GATE_TOLERANCE: ${{ inputs.tolerance }}
        GATE_BUDGET: ${{ inputs.budget }}
        GATE_PROFILE: ${{ inputs.profile }}
        GATE_FAIL_ON: ${{ inputs.fail-on }}
        GATE_MIN_RATIO: ${{ inputs.min-ratio }}
        GATE_INCONCLUSIVE_PASSES: ${{ inputs.inconclusive-passes }}
        GATE_ARGUMENTS: ${{ inputs.arguments }}
      run: |
        folder=$(mktemp -d "$RUNNER_TEMP/perfdoctor.XXXXXX")
        reports="$folder/reports"
        set -- "--baseline=$GATE_BASELINE" "--candidate=$GATE_CANDIDATE" "--out=$folder/recording" --annotations \
          "--json-file=$reports/gate.json" "--junit=$reports/junit.xml" \
          "--markdown=$reports/summary.md" "--benchmark=$reports/benchmark.json"
        if [ -n "$GATE_TOLERANCE" ]; then set -- "$@" "--tolerance=$GATE_TOLERANCE"; fi
        if [ -n "$GATE_BUDGET" ]; then set -- "$@" "--budget=$GATE_BUDGET"; fi
        if [ -n "$GATE_PROFILE" ]; then set -- "$@" "--profile=$GATE_PROFILE"; fi
        if [ -n "$GATE_FAIL_ON" ]; then set -- "$@" "--fail-on=$GATE_FAIL_ON"; fi
        if [ -n "$GATE_MIN_RATIO" ]; then set -- "$@" "--min-ratio=$GATE_MIN_RATIO"; fi
        if [ "$GATE_INCONCLUSIVE_PASSES" = true ]; then set -- "$@" --inconclusive-passes; fi
        while IFS= read -r argument; do
          if [ -n "$argument" ]; then set -- "$@" "$argument"; fi
        done <<< "$GATE_ARGUMENTS"
        if [ -n "$GATE_MODEL" ]; then set -- "$@" -- "$GATE_MODEL"; fi

        # -I keeps the checkout that is being judged off Python's import path.
        status=0
        "$GATE_PYTHON" -I -m perfdoctor gate "$@" || status=$?
        outcome=error
        if [ -f "$reports/gate.json" ]; then
          outcome=$("$GATE_PYTHON" -I -c 'import json, sys; print(json.load(sys.stdin)["gate"]["outcome"], end="")' \
            < "$reports/gate.json")
          cat "$reports/summary.md" >> "$GITHUB_STEP_SUMMARY"
        fi
        {
          echo "outcome=$outcome"
          echo "reports=$reports"
          echo "recording=$folder/recording"
        } >> "$GITHUB_OUTPUT"
        exit "$status"
