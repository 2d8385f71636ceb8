"""`gputui why`."""

from gputui.cli.options import Common
from gputui.cli.output import say, say_json
from gputui.cluster.workloads import Subject
from gputui.doctor import why as asking
from gputui.doctor.visible import visible_rooms
from gputui.present.answer import answer_lines


def why(common: Common, named: str, as_json: bool) -> int:
    subject = Subject.parse(named)
    with common.session() as session:
        answer = asking.why(session, subject, visible_rooms(session, subject.namespace))
    if as_json:
        say_json(answer.to_json(str(subject)))
    else:
        say(answer_lines(str(subject), answer))
    return int(answer.cause is not None)
