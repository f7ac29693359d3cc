import random

import pytest

from perfdoctor.record.decoding import decoded
from perfdoctor.record.errors import UserError
from perfdoctor.settings.parsing.documents import read_text

ROW = "| llama 8B | pp512 | 900.00 ± 0.50 |\nload duration: 512.3µs\n"
ASCII = "llama_context: n_ctx = 4096\n" * 100
CUT = "token: 模".encode()[:-1] + b"\n"


def text_of(*blocks):
    return "".join(decoded(blocks, "run.log"))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_ordinary_files_read_alike_when_they_start_with_ascii(encoding):
    data = (ASCII + ROW + ASCII).encode(encoding)
    assert text_of(*(data[at : at + 1024] for at in range(0, len(data), 1024))) == ASCII + ROW + ASCII


def test_a_token_cut_inside_a_character_spoils_no_other_line():
    assert text_of(CUT + ROW.encode()).endswith(ROW)
    assert text_of(ASCII.encode() + CUT, ROW.encode()).endswith(ROW)


def test_bytes_that_are_no_text_are_refused():
    with pytest.raises(UserError, match=r"run\.log is not text.*save it as UTF-8"):
        text_of(random.Random(0).randbytes(5000))


def test_a_config_in_utf16_without_a_mark_is_refused(tmp_path):
    (tmp_path / "c").write_bytes('{"models": []}'.encode("utf-16-le"))
    with pytest.raises(UserError, match="save it as UTF-8"):
        read_text(tmp_path / "c", "config")
