"""What an entry of a history is called."""

import os

from perfdoctor.probes.programs import output_of
from perfdoctor.record.errors import UserError
from perfdoctor.record.history import Entry
from perfdoctor.record.scrub import without_secrets
from perfdoctor.reports.escape import plain

_LONGEST = 200
_COMMIT_LENGTH = 7
_CI_VARIABLES = ("GITHUB_SHA", "CI_COMMIT_SHA")


def checked_label(text: str, flag: str) -> str:
    """Return a label that the user gave, as one line without secrets."""
    label = " ".join(plain(without_secrets(text)).split())
    if not 0 < len(label) <= _LONGEST:
        raise UserError(f"{flag} takes from 1 to {_LONGEST} characters, such as a commit or a version.")
    return label


def default_label(entry: Entry) -> str:
    """Return the commit that is being judged, or else the candidate's build, or else the time.

    That commit is the engine's where the sides have two, and otherwise the checkout's.
    """
    build = entry.candidate.build
    commit = build.get("commit")
    if commit and entry.baseline and commit != entry.baseline.build.get("commit"):
        return commit
    named = (_commit_of_the_checkout(), commit, *map(build.get, ("build", "binding", "version")))
    return next(filter(None, named), entry.date)


def _commit_of_the_checkout() -> str:
    told = next(filter(None, map(os.environ.get, _CI_VARIABLES)), None)
    commit = told or output_of("git", "rev-parse", "--verify", "HEAD").decode(errors="replace")
    return plain(commit).strip()[:_COMMIT_LENGTH]
