import pytest

from perfdoctor.watch.traffic import MOST_CLIENTS, Traffic


def slot(task, decoded, busy=True, listed=False, **params):
    progress = {"n_decoded": decoded}
    return {
        "id": 0,
        "id_task": task,
        "is_processing": busy,
        "params": {"top_k": 40, "seed": task, **params},
        "prompt": "private words",
        "next_token": [progress] if listed else progress,
    }


@pytest.mark.parametrize("listed", [False, True])
def test_a_request_is_followed_from_its_prompt_to_its_end(listed):
    traffic = Traffic()
    looks = [traffic.see([slot(1, decoded, listed=listed)], now) for now, decoded in enumerate([0, 10, 30, 50])]
    assert [look[1] for look in looks] == ["prompt", "generation", "generation", "generation"]
    client, phase, (ended,) = traffic.see([slot(1, 55, busy=False)], 4)
    assert (client, phase) == (None, "idle")
    assert ended.answer.token_seconds == pytest.approx(1 / 20)
    assert not ended.fresh


def test_clients_are_told_apart_by_their_settings_and_keep_their_prompts():
    traffic = Traffic()
    for task, top_k in enumerate([40, 0, 40]):
        traffic.see([slot(task, 5, top_k=top_k)], task)
    assert [profile.request["top_k"] for profile in traffic.clients.values()] == [40, 0]
    assert "private" not in repr(traffic.clients)


def test_a_slot_that_was_never_used_is_no_client():
    traffic = Traffic()
    traffic.see([slot(-1, 0, busy=False)], 0)
    assert not traffic.clients


def test_clients_are_bounded():
    traffic = Traffic()
    for task in range(100):
        traffic.see([slot(task, 5, top_k=task)], task)
    assert len(traffic.clients) == MOST_CLIENTS
