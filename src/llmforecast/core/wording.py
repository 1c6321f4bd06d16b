"""Telling from its wording that a question is not one of yes or no."""

import re
from typing import Literal

Asked = Literal["number", "date", "options"]

_LEAD = re.compile(
    r"(?:\[[^\]]{1,40}\] |(?:in|on|at|by|as of|for|during|over|from|between|after|before) [^?]{1,80}?, )"
)
_YES_NO_CLAUSE = re.compile(r"[,:;?] (?:will|would|is|are|does|do|did|has|have|can) ")
_OF_A_CHANCE = re.compile(r"\b(?:likel(?:y|ihood)|chances?|probability|odds)\b|yes ?(?:/|or) ?no")
_SAYS_YES = re.compile(r"\b(?:resolves?|counts?|settles?)\b[^.]{0,40}\byes\b|\byes\W* if\b")
_DATE = re.compile(
    r"(?:by |until )?when (?:will|does|do|is|are|would)\b|(?:(?:on|by|in) )?(?:what|which) (?:date|day|month|year)\b"
    r"|what (?:will be|is) the (?:\w+ )?date\b|how soon\b"
)
_HOW = re.compile(
    r"(?:by |for )?how (?:many|much|long|high|low|large|big|far|old|fast|often|hot|cold|warm|deep)\b"
)
_WHAT = re.compile(
    r"(?:at |by |to )?what(?:'s| is| will| would| are)?\b(?=.{0,200}\b(?:be|close|end|finish|reach|cost|score|total)\b)"
    r"|(?:at |by |to )?what(?:'s| is| are)? (?:\w+ ){0,6}?(?:number|percent(?:age)?|share|fraction|proportion"
    r"|price|value|rate|level|amount|margin|average|mean|median|total|count|temperature|population|turnout|size|yield)\b"
)
_OF_A_NAME = re.compile(
    r"what(?:'s| will be| is| will)? (?:\w+ ){0,3}?(?:name|title|colou?r|winner|outcome|result|word|theme|verdict"
    r"|decision|party|country|team|company|city|film|movie|song"
    r"|first|next|cause|fate|ruling)\b(?! (?:quarter|year|month))"
)
_OPEN = re.compile(r"(?:in |to |for )?(?:who(?:m|se)?|which|where|what)\b(?!-)")


def asks_for(text: str, criteria: str = "") -> Asked | None:
    """What a question plainly asks for, if that is not yes or no."""
    written = " ".join(text[:1000].replace("’", "'").split()).lstrip("\"'“*# ")
    asked = written.lower()
    asked = asked[lead.end() :] if (lead := _LEAD.match(asked)) else asked
    if written.startswith("WHO ") and not written.isupper():  # the World Health Organization
        return None
    if (
        _YES_NO_CLAUSE.search(asked)
        or _OF_A_CHANCE.search(asked)
        or _SAYS_YES.search(criteria[:5000].lower())
    ):
        return None
    if _DATE.match(asked):
        return "date"
    if _HOW.match(asked) or (_WHAT.match(asked) and not _OF_A_NAME.match(asked)):
        return "number"
    return "options" if _OPEN.match(asked) else None
