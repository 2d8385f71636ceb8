"""`gputui doctor`."""

from gputui.cli.options import Common
from gputui.cli.output import say, say_json
from gputui.doctor.diagnose import diagnose
from gputui.model.findings import has_error
from gputui.present.findings import findings_lines
from gputui.text import Line


def doctor(common: Common, node: str | None, as_json: bool) -> int:
    with common.session() as session:
        findings = diagnose(session, node)
    if as_json:
        say_json({"findings": [finding.to_json() for finding in findings]})
    else:
        say(findings_lines(findings))
        if all(finding.severity == "info" for finding in findings):
            say([Line("✓ No errors or warnings.", "good")])
    return int(has_error(findings))
