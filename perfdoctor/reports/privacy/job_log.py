"""A message for a CI job's log. The job's own command stands there too, so only what it does not show is taken out."""

import os
import re

from perfdoctor.record.scrub import without_secrets
from perfdoctor.reports.privacy.aliases import Aliases
from perfdoctor.reports.privacy.places import Places

_URL = re.compile(r"\b[a-z]{2,8}://[^\s'\"`]*[^\s'\"`.,:;)]")
_HOME = re.compile(r"(?i)([/\\](?:home|users)[/\\]+)([^\s/\\'\"]+)")


def for_job_log(text: str) -> str:
    aliases = Aliases()
    # As ~, the home folder names nobody and still leads to the file.
    text = re.sub(rf"(?<!\S){re.escape(os.path.expanduser('~'))}(?=[/\\])", "~", without_secrets(text))
    text = _URL.sub(lambda url: Places(aliases).url(url[0]), text)
    return _HOME.sub(lambda home: home[1] + aliases.of("USER", home[2]), text)
