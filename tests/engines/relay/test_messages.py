"""Finding the ends of messages, whatever they hold and however they are cut."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from perfdoctor.engines.relay.messages import Body, Head


def taken(body, data, step):
    """The bytes that are passed on, the content, and what is left for the next message."""
    buffer, raw, content = bytearray(), b"", b""
    for at in range(0, len(data), step):
        buffer += data[at : at + step]
        more_raw, more_content = body.take(buffer)
        raw += more_raw
        content += more_content
    return raw, content, bytes(buffer)


@given(st.lists(st.binary(min_size=1), max_size=5), st.binary(), st.integers(1, 40), st.sampled_from([b"", b"; a=b"]))
def test_a_chunked_body_ends_where_it_ends(chunks, following, step, extension):
    sent = b"".join(b"%X%s\r\n%s\r\n" % (len(each), extension, each) for each in chunks) + b"0\r\nA: b\r\n\r\n"
    body = Body(0, chunked=True)
    assert taken(body, sent + following, step) == (sent, b"".join(chunks), following) and body.is_whole


@given(st.lists(st.sampled_from([b"0", b"2", b"\r\n", b"\n", b";", b"-", b"zz"])).map(b"".join), st.integers(1, 9))
def test_a_malformed_body_loses_no_byte(sent, step):
    raw, _, left = taken(Body(0, chunked=True), sent, step)
    assert raw + left == sent


@given(st.binary())
def test_any_head_is_written_as_it_was_read(middle):
    head = Head.of(sent := b"G" + middle + b"\n\r\n")
    assert bytes(head) == sent and len(head.words) == 3


@pytest.mark.parametrize(
    ("headers", "length"),
    [
        (b"content-length:  3 \r\n", 3),
        (b"Content-Length: 3\r\nContent-Length: 3\r\n", 3),
        (b"Content-Length: 3\r\nContent-Length: 4\r\n", 9),
        (b"Content-Length: \xb3\r\n", 9),
        (b"Content-Length: 1\r\nTransfer-Encoding: Chunked\r\n", 5),
        (b"", 0),
    ],
)
def test_the_headers_give_a_bodys_length_or_else_all_that_follows_is_passed_on(headers, length):
    body = Body.after(Head.of(b"POST / HTTP/1.1\r\n" + headers + b"\r\n"), unstated_length=0)
    assert len(taken(body, b"0\r\n\r\nmore", 9)[0]) == length
