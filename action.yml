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
    description: The most seconds to measure for. Without it, the gate goes on until it has a verdict.
    default: ""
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
  history:
    description: >-
      Where earlier jobs are remembered. "cache" is the repository's Actions cache, and "off" is nowhere.
      Anything else is a file that you keep yourself.
    default: cache
  history-key:
    description: Tells this job's cached history from the others'. The default is the job and its place in the matrix.
    default: ""
  label:
    description: This job's name in the history. The default is the commit.
    default: ""
  accept:
    description: A label of the history, up to which the losses are forgiven.
    default: ""
  arguments:
    description: Further arguments of perfdoctor gate, one on each line.
    default: ""
  python-version:
    description: The Python that runs perfdoctor itself. The job's own Python is left as it is.
    default: "3.12"
  python:
    description: An interpreter of 3.10 or later to use in its place, for a system that setup-python has no build for.
    default: ""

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
  history:
    description: The history's file, which is safe to publish. It is empty if there is none.
    value: ${{ steps.gate.outputs.history }}

runs:
  using: composite
  steps:
    - id: python
      if: inputs.python == ''
      uses: actions/setup-python@v6
      with:
        python-version: ${{ inputs.python-version }}
        update-environment: false
    - id: install
      shell: bash
      env:
        HOST_PYTHON: ${{ inputs.python || steps.python.outputs.python-path }}
        HISTORY_KEY: ${{ inputs.history-key || format('{0}-{1}', github.job, strategy.job-index) }}
      run: |
        venv=$(mktemp -d "$RUNNER_TEMP/perfdoctor-venv.XXXXXX")
        python=$(bash "$GITHUB_ACTION_PATH/action/environment.sh" "$HOST_PYTHON" "$venv")
        "$python" -I -m pip install --quiet "$GITHUB_ACTION_PATH"
        # A cache is never replaced, so each job saves under a new key and starts from the latest with its prefix.
        prefix="perfdoctor-history-$RUNNER_OS-$RUNNER_ARCH-$(printf %s "$HISTORY_KEY" | tr -c 'A-Za-z0-9_.-' _)+"
        rm -f .perfdoctor-history.jsonl
        {
          echo "python=$python"
          echo "prefix=$prefix"
          echo "key=$prefix$GITHUB_RUN_ID-${venv##*.}"
        } >> "$GITHUB_OUTPUT"
    # A cache is tied to its path, and only a path within the workspace is the same on every runner.
    - if: inputs.history == 'cache'
      uses: actions/cache/restore@v5
      with:
        path: .perfdoctor-history.jsonl
        key: ${{ steps.install.outputs.key }}
        restore-keys: ${{ steps.install.outputs.prefix }}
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
        GATE_HISTORY: ${{ inputs.history }}
        GATE_LABEL: ${{ inputs.label }}
        GATE_ACCEPT: ${{ inputs.accept }}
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
        case "$GATE_HISTORY" in
          cache)
            history="$folder/history.jsonl"
            if [ -f .perfdoctor-history.jsonl ]; then mv .perfdoctor-history.jsonl "$history"; fi
            ;;
          off | false) history= ;;
          *) history=$GATE_HISTORY ;;
        esac
        if [ -n "$history" ]; then set -- "$@" "--history=$history"; fi
        if [ -n "$history" ] && [ -n "$GATE_LABEL" ]; then set -- "$@" "--label=$GATE_LABEL"; fi
        while IFS= read -r argument; do
          if [ -n "$argument" ]; then set -- "$@" "$argument"; fi
        done <<< "$GATE_ARGUMENTS"
        if [ -n "$GATE_MODEL" ]; then set -- "$@" -- "$GATE_MODEL"; fi

        # -I keeps the checkout that is being judged off Python's import path.
        if [ -n "$history" ] && [ -n "$GATE_ACCEPT" ]; then
          # A cache that has expired no longer holds the label, nor the losses before it.
          "$GATE_PYTHON" -I -m perfdoctor history "--accept=$GATE_ACCEPT" -- "$history" \
            || echo "::warning title=perfdoctor gate::The label in accept is not in this job's history."
        fi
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
          if [ -f "$history" ]; then echo "history=$history"; fi
          # A pull request that had a cache of its own would no longer be given the main branch's.
          case "$GATE_HISTORY $GITHUB_EVENT_NAME" in
            "cache pull_request"* | "cache merge_group") ;;
            "cache "*) if [ -f "$history" ]; then echo "save=true"; fi ;;
          esac
        } >> "$GITHUB_OUTPUT"
        exit "$status"
    # It is saved after a regression too, which later jobs add up. Another job may have saved since this one began.
    - if: ${{ !cancelled() && steps.gate.outputs.save }}
      uses: actions/cache/restore@v5
      with:
        path: .perfdoctor-history.jsonl
        key: ${{ steps.install.outputs.key }}
        restore-keys: ${{ steps.install.outputs.prefix }}
    - id: merge
      if: ${{ !cancelled() && steps.gate.outputs.save }}
      shell: bash
      env:
        OWN_HISTORY: ${{ steps.gate.outputs.history }}
      run: |
        touch .perfdoctor-history.jsonl
        LC_ALL=C sort -u -o .perfdoctor-history.jsonl .perfdoctor-history.jsonl "$OWN_HISTORY"
    - if: ${{ !cancelled() && steps.gate.outputs.save }}
      uses: actions/cache/save@v5
      with:
        path: .perfdoctor-history.jsonl
        key: ${{ steps.install.outputs.key }}
    - if: ${{ always() && steps.gate.outputs.save }}
      shell: bash
      run: rm -f .perfdoctor-history.jsonl
