"""What a script does besides passing keywords to Llama()."""

from perfdoctor.record.change import Change
from perfdoctor.settings.command import Command
from perfdoctor.settings.edit import with_change
from perfdoctor.settings.effective import facts_of
from perfdoctor.settings.render import render, spell

DRAFT = {"prompt_lookup": {"max_ngram_size": 2, "num_pred_tokens": 10}}
CAPTURED = Command("python", keywords={"model_path": "a.gguf", "cache": True, "draft_model": DRAFT})


def test_it_renders_as_python():
    assert render(CAPTURED).splitlines() == [
        "Llama(model_path='a.gguf', draft_model=LlamaPromptLookupDecoding(max_ngram_size=2, num_pred_tokens=10))",
        "# call set_cache(LlamaRAMCache()) on it",
    ]


def test_the_state_cache_is_a_setting():
    off = Change({"state_cache": False})
    facts = facts_of(CAPTURED)
    assert (facts.state_cache, facts.draft_model, facts.other) == (True, "prompt-lookup-decoding", {})
    assert "cache" not in render(with_change(CAPTURED, off))
    assert spell(off, "python") == "remove the call of set_cache()"
