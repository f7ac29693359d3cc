# For a fork of llama.cpp. Set the variables PERFDOCTOR_SOURCE (what pip installs) and MODEL_URL (a trained GGUF).
performance:
  image: python:3.12
  rules:
    - if: $CI_PIPELINE_SOURCE == "merge_request_event"
    - if: $CI_COMMIT_BRANCH == $CI_DEFAULT_BRANCH && $CI_PIPELINE_SOURCE == "push"
  cache: { key: gate, paths: [model.gguf, history.jsonl], when: always }
  script:
    - pip install cmake "$PERFDOCTOR_SOURCE"
    - test -f model.gguf || curl --fail --location --remove-on-error --output model.gguf "$MODEL_URL"
    - git fetch origin "${CI_MERGE_REQUEST_DIFF_BASE_SHA:-$CI_COMMIT_BEFORE_SHA}"
    - git worktree add --force --detach base FETCH_HEAD
    - for side in base .; do cmake -S "$side" -B "$side/build" -DBUILD_SHARED_LIBS=OFF -DLLAMA_CURL=OFF; done
    - for side in base .; do cmake --build "$side/build" --target llama-server --parallel "$(nproc)"; done
    - >-
      perfdoctor gate model.gguf --baseline base/build/bin/llama-server --candidate build/bin/llama-server
      --history history.jsonl --inconclusive-passes --junit gate.xml
  artifacts: { when: always, reports: { junit: gate.xml } }
