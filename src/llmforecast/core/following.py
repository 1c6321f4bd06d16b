"""What a run of a standing question records: whose row it is, the user's notes, and the forecast that it follows."""

from llmforecast.common.fields import Day, Record, Text
from llmforecast.core.belief import Answer


class Watched(Record):
    """A row of a watch-list. `asked_as` is the question id that its wording, or its link, would have by itself."""

    asked_as: str
    id: str | None = None
    file: str = ""  # the name without its folder and suffix


class UserNote(Record):
    text: Text
    on: Day


class Link(Record):
    title: str
    url: str


class Follows(Record):
    """The forecast before this one. `answer` is in the order of this run's targets."""

    run: str
    date: Day
    answer: Answer
    fresh: bool = False  # its trials were not shown that forecast
    full: bool = False  # it has all its trials, whatever the first says
    edit: str = ""  # how the question was changed
    moved: bool = False
    reason: str = ""  # its [1] is the first of `sources`
    sources: list[Link] = []
