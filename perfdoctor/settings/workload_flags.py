"""The flags that say what to ask and where to listen, which a measurement replaces with its own."""

_WORKLOAD = """
    -p -f -bf -n -sys -sysf -r -i -if -ins -cml -mli -cnv -no-cnv -st -co --in-prefix --in-suffix --in-prefix-bos
    --random-prompt --prompt-cache --prompt-cache-all --prompt-cache-ro --display-prompt --no-display-prompt
    --verbose-prompt -ptc --simple-io --image --audio --video --host --port
    --ssl-key-file --ssl-cert-file --ssl-keyfile --ssl-certfile --api-prefix --root-path
"""
# With these a server reaches beyond loopback, starts other programs or keeps prompts. None bears on its speed.
_REACHING = """
    --connect --connect-code --tools --tools-runtime --agent --allow-unauthenticated-tools --mcp-servers-config
    --mcp-servers-json --ui-mcp-proxy --ui-mcp-proxy-allow-private-urls --webui-mcp-proxy --log-prompts-dir
"""
# These hide or move the log, write to the user's files, or unload the model while other engines are timed.
_INTERFERING = """
    --log-file --log-disable --log-colors --log-jsonl --no-log-jsonl --logdir --log-prompts-dir -o --output
    --output-file -lcd --lookup-cache-dynamic --sleep-idle-seconds
"""
INTERFERING_FLAGS = frozenset(_INTERFERING.split())
REACHING_FLAGS = frozenset({*_REACHING.split(), "-ag"})
REACHING_VARIABLES = tuple("LLAMA_ARG_" + flag[2:].upper().replace("-", "_") for flag in _REACHING.split())
WORKLOAD_FLAGS = frozenset(_WORKLOAD.split()) | REACHING_FLAGS
WORKLOAD_KEYS = ("host", "port", "ssl_keyfile", "ssl_certfile", "root_path")
