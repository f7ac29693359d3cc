from hypothesis import given
from hypothesis import strategies as st

from perfdoctor.cli.tune import _ALLOW, _KEEP
from perfdoctor.record.errors import UserError
from perfdoctor.tune.knobs import GUARDED, TUNED, named


def test_the_help_names_every_setting():
    assert (_KEEP.split(", "), _ALLOW.split(", ")) == (list(TUNED), list(GUARDED))


def test_a_setting_is_known_by_its_words_in_every_front_end():
    words = ["-ngl, n_gpu_layers,num_gpu", "-tb", "Flash_Attn", "ubatch-size", "OLLAMA_NUM_PARALLEL", "-t"]
    assert named("--keep", words) == ["gpu-layers", "threads-batch", "flash-attn", "batch", "slots", "threads"]


@given(st.lists(st.text(max_size=20) | st.sampled_from([*TUNED, *GUARDED]), max_size=4))
def test_any_words_give_known_names_or_a_list_of_them(words):
    try:
        assert set(named("--keep", words)) <= {*TUNED, *GUARDED}
    except UserError as error:
        assert "threads-batch" in str(error) or "takes a name alone" in str(error)
