"""Telling from its wording that a question is not one of yes or no."""

import re
from typing import Literal

Asked = Literal["number", "date", "options"]

_LEAD = re.compile(
    r"(?:\[[^\]]{1,40}\] |(?:in|on|at|by|as of|for|during|over|from|between|after|before|if) [^?]{1,80}?, "
    r"|(?!(?:wh\w+|how|will|would|is|are|does|do|did|has|have|can)\b)[^?:]{1,40}: )(?=(?:\w+ )?(?:wh|how ))"
)
_YES_NO_CLAUSE = re.compile(r"[,:;?–—-] (?:will|would|is|are|does|do|did|has|have|can) ")
_OF_A_CHANCE = re.compile(
    r"^(?:\w+ )?(?:what|how(?! many))\b.{0,40}\b(?:likelihood|chances?|probability|odds)\b|yes ?(?:/|or) ?no"
)
_SAYS_YES = re.compile(r"\b(?:resolves?|counts?|settles?)\b[^.]{0,40}\byes\b|\byes\W* if\b")
_DATE = re.compile(
    r"(?:by |until )?when (?:exactly )?(?:will|does|do|is|are|would)\b"
    r"|(?:(?:on|by|in) )?(?:what|which) (?:date|day|month|year)\b(?!-| of the week)"
    r"|what (?:will be|will|is) the (?:\w+ )?date\b|how (?:soon|long (?:until|before))\b"
)
_HOW = re.compile(
    r"(?:by |for )?how (?:many|much|long|high|low|large|big|far|old|fast|often|hot|cold|warm|deep)\b"
)
_MEASURE = (
    r"(?:number|percent(?:age)?|share|fraction|proportion|price|value|rate|ratio|level|amount|margin|average|mean"
    r"|median|total|count|temperature|population|turnout|size|yield|revenue|sales|inflation|cpi|gdp|growth|change"
    r"|rating|score|cost|close|spread|index|gross|market cap|valuation)\b"
)
_WORDS = r"(?:(?!(?:will|would|is|are|has|by|with) )\S+ ){0,6}?"
_WHAT = re.compile(
    r"what (?:will|would) (?!be\b).{1,200}(?<!the) (?:be|close|end|finish|reach|cost|score|total)\b(?! \w+ed\b)"
    rf"|(?:at |by |to )?what(?:'s| is| are| (?:will|would) be)? {_WORDS}{_MEASURE}"
)
_OF_A_NAME = re.compile(
    r"what(?:'s| will be| is| will)? (?:\w+ ){0,3}?(?:name|title|colou?r|winner|outcome|result|word|theme|verdict"
    r"|decision|party|country|team|company|city|film|movie|song|weather|first|next|cause|fate|ruling)\b"
    rf"(?!'s| quarter| year| month| (?:\w+ )?{_MEASURE})"
)
_OPEN = re.compile(r"(?:in |to |for )?(?:who(?:m|se)?|which|where|what|how will)\b(?!-)")


def asks_for(text: str, criteria: str = "") -> Asked | None:
    """What a question plainly asks for, if that is not yes or no."""
    written = " ".join(text[:1000].replace("’", "'").split()).lstrip("\"'“*# ")
    written = written[lead.end() :] if (lead := _LEAD.match(written.lower())) else written
    asked = written.lower()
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
