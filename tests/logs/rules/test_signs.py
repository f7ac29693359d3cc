from perfdoctor.logs.rules import Signs
from perfdoctor.record.result import RunSummary
from perfdoctor.state.case import Case
from tests.logs.samples import facts_of

AGAIN = "slot update_slots: id 0 | task {} | forcing full prompt re-processing due to lack of cache data\n"


def test_a_sign_gives_its_value_and_keeps_its_line():
    line = "llama_params_fit_impl: context size reduced from 131072 to 4096 -> need 900 MiB less memory"
    assert Signs("main: seed = 1", line).context_cut == [((131072, 4096), line)]


def test_one_cause_cannot_change_what_the_next_reads():
    signs = Signs("main: llama threadpool init, n_threads = 8")
    signs.thread_pool.clear()
    assert len(signs.thread_pool) == 1


def test_lines_that_were_not_kept_still_count():
    case = Case(RunSummary("log", "log", facts=facts_of("".join(map(AGAIN.format, range(500))))))
    assert len(case.log.reprocessed) < case.times(case.log.reprocessed) == 500


def test_a_sign_with_words_makes_the_reader_keep_its_line():
    line = "/proc/sys/kernel/numa_balancing is enabled, this has been observed to impair performance"
    assert [said.text for said in facts_of(line).said] == [line]
