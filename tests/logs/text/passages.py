"""Each way in which a prompt or an answer gets into a log."""

import json
import shlex

LOAD = """\
build: 6191 (b3be333) with cc for x86_64-linux-gnu
load_tensors: CPU model buffer size = 10.00 MiB
system_info: n_threads = 1 (n_threads_batch = 1) / 16 | CPU : SSE3 = 1 | AVX = 1 | AVX2 = 1 |
"""
GENERATE = "generate: n_ctx = 4096, n_batch = 2048, n_predict = -1, n_keep = 1\n"
TIMERS = """\
llama_perf_context_print: prompt eval time = 100.00 ms / 64 tokens ( 1.56 ms per token, 640.00 tokens per second)
llama_perf_context_print: eval time = 1000.00 ms / 50 runs ( 20.00 ms per token, 50.00 tokens per second)
"""
PASSAGES = {
    "command": "$ llama-cli -m m.gguf -p {quoted} -t 1\n" + LOAD,
    "command in double quotes": '$ llama-cli -m m.gguf -p "{text}" -t 1\n' + LOAD,
    "command on one line": "$ llama-cli -m m.gguf -p {one_line} -t 1\n" + LOAD,
    "formatted chat": LOAD + "formatted: '{text}'\ntokenize the prompt\n",
    "verbose prompt": LOAD + "main: prompt: '{text}'\nmain: number of tokens in prompt = 9\n",
    "debug prompt": LOAD + '\ntokenize the prompt\nprompt: "{text}"\ntokens: [ 1 ]\n',
    "template": LOAD + "main: chat template, example_format: '{text}'\n",
    "completion": LOAD + GENERATE + "{text}\n\n" + TIMERS,
    "completion without a last line break": LOAD + GENERATE + "{text} " + TIMERS,
    "chat": LOAD + "available commands:\n\n> {text}\n\n{text}\n\n[ Prompt: 90.0 t/s | Generation: 9.0 t/s ]\n",
    "ollama run": LOAD + ">>> Hello\n{text}\n\ntotal duration: 3s\neval rate: 9.00 tokens/s\n",
    "koboldcpp": LOAD + "Output: {text}\n\nInput: {{}}\n",
    "server": LOAD + "srv  update_chat_: Parsing chat message: {text}\nsrv  update_slots: all slots are idle\n",
    "the binding's reply on one line": LOAD + "{{'id': '" + "c" * 200 + "', 'choices': [{{'text': {text!r}}}]}}\n",
    "a client's reply on one line": LOAD + "CompletionChoice(index=0, text={text!r})\n",
    "indented reply on one line": LOAD + '{{\n "choices": [\n  {{\n   "text": {in_json}\n  }}\n ]\n}}\n',
    "part of a reply on one line": LOAD + '{{"type": "text", "text": {in_json}}}\n',
    "Ollama's reply on one line": LOAD + '{{"model": "m", "response": {in_json}}}\n',
    "debug message": LOAD + "0.01.000.000 D formatted: {text}\n0.01.000.001 I srv  update_slots: all slots are idle\n",
}


def around(place, text):
    one_line = shlex.quote(" ".join(text.split()))
    return PASSAGES[place].format(text=text, quoted=shlex.quote(text), one_line=one_line, in_json=json.dumps(text))
