"""`gputui doctor`."""

from gputui.cli.options import Common
from gputui.cli.output import say, say_json
from gputui.doctor.diagnose import diagnose
from gputui.model.findings import Severity, reaches
from gputui.present.diagnosis import diagnosis_json, diagnosis_lines


def doctor(common: Common, node: str | None, fail_on: Severity, as_json: bool) -> int:
    with common.session() as session:
        diagnosis = diagnose(session, node)
    if as_json:
        say_json({"context": session.target.context, **diagnosis_json(diagnosis)})
    else:
        say(diagnosis_lines(diagnosis, of_one_node=bool(node)))
    # A gate that could not look has not passed.
    is_blind = fail_on == "warning" and any(finding.code == "not-checked" for finding in diagnosis.findings)
    return int(is_blind or reaches(diagnosis.findings, fail_on))
