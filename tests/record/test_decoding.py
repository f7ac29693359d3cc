import random

import pytest

from perfdoctor.record.decoding import decoded
from perfdoctor.record.errors import UserError
from perfdoctor.settings.parsing.documents import read_text

ROW = "| llama 8B | pp512 | 900.00 ± 0.50 |\nload duration: 512.3µs\n"
ASCII = "llama_context: n_ctx = 4096\n" * 100
CUT = "token: 模".encode()[:-1] + b"\n"


def text_of(*blocks):
    return "".join(decoded(iter(blocks)))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le"])
def test_ordinary_files_read_alike_when_they_start_with_ascii(encoding):
    data = (ASCII + ROW + ASCII).encode(encoding)
    assert text_of(*(data[at : at + 1024] for at in range(0, len(data), 1024))) == ASCII + ROW + ASCII


def test_a_token_cut_inside_a_character_spoils_no_other_line():
    assert text_of(CUT + ROW.encode()).endswith(ROW)
    assert text_of(ASCII.encode() + CUT, ROW.encode()).endswith(ROW)


def test_a_code_page_spoils_only_its_own_characters():
    assert text_of(ROW.encode("cp1252")) == ROW.replace("±", "\ufffd").replace("µ", "\ufffd")


@pytest.mark.parametrize("data", ['{"model": "Łukasz.gguf"}'.encode("cp1250"), random.Random(0).randbytes(5000)])
def test_a_config_that_would_have_to_be_guessed_at_is_refused(tmp_path, data):
    (tmp_path / "c").write_bytes(data)
    with pytest.raises(UserError, match="save it as UTF-8"):
        read_text(tmp_path / "c", "config")
