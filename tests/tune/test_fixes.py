"""The fixes of findings keep a line's capacity as the moves of `tune` do, or say what they cost."""

import pytest

from perfdoctor.causes.evidence.slots import with_slots
from perfdoctor.causes.serving import concurrent_slots, requests_queue
from perfdoctor.record.activity import Activity, Tally
from tests.tune.test_moves import UNIFIED, case_of, in_ram


def test_a_shared_cache_stays_shared_and_grows_with_the_slots():
    change, said = with_slots(case_of(UNIFIED, n_parallel=4), 4, 8)
    assert change.settings == {"n_parallel": 8, "n_ctx": 8192, "--kv-unified": True} and "to 8192 tokens" in said


@pytest.mark.parametrize(
    ("kv_mib", "settings", "said"),
    [
        (1000, {"n_parallel": 4, "n_ctx": 16384}, "keeps its context of 4096"),
        (5000, {"n_parallel": 4}, "shrinks from 4096 to 1024"),
    ],
)
def test_a_cache_in_ram_grows_only_if_the_ram_holds_it(kv_mib, settings, said):
    change, sentence = with_slots(case_of(n_parallel=1, buffers=in_ram(kv=kv_mib)), 1, 4)
    assert change.settings == settings and said in sentence


def test_slots_for_requests_that_overlap_come_with_their_context():
    found = requests_queue.detect(case_of(activity=Activity(most_open=4, answers=Tally(9, 90.0))))
    assert found.changes[0].settings == {"n_parallel": 4, "n_ctx": 16384} and "keeps its context" in found.behaviour


def test_a_smaller_batch_is_not_advised_where_images_need_the_larger_one():
    stalls = Activity(most_at_once=2, together=Tally(9, 60.0, 600), intruding=Tally(9, 50.0))
    stalls.generations = stalls.together
    plain = case_of(n_ubatch=2048, activity=stalls)
    assert "-b 512" in concurrent_slots.detect(plain).advice
    assert concurrent_slots.detect(case_of("CLIP using CUDA0", n_ubatch=2048, activity=stalls)).advice is None
