"""Telling a page from what a site shows in its place: a bot check, a consent wall or an empty shell."""

import re

from llmforecast.common.errors import ServiceError
from llmforecast.search.base import Content

_MAX_WALL_CHARS = 3000
_MAX_CHECK_CHARS = 1500

_SENTENCE_END = re.compile(r"(?<=[.!?…])\s+|\n")
_QUOTED = re.compile(r'"[^"\n]{1,200}"|“[^”\n]{1,200}”')
# A check speaks to its reader, from the start of a sentence. An article about checks does not.
_BOT_CHECK = re.compile(
    r"(?:please |bitte |sorry, |(?:to continue|before you continue), (?:please )?|we (?:just )?(?:need|want) to )?(?:"
    r"(?:check|verify|confirm|prov|mak)\w* (?:sure )?(?:that |if |whether )?you(?: are|.re) (?:not )?(?:a )?"
    r"(?:human|bot|robot|real person)|(?:check|verify)ing (?:your browser|if the site connection)|"
    r"are you (?:a )?(?:human|robot|bot)\?|(?:complete|solve) the (?:security check|captcha)|"
    r"(?:we.ve|we have|our systems have) detected unusual (?:traffic|activity) from your|"
    r"you(?: have|.ve) been blocked|press (?:&|and) hold to confirm|pardon our interruption|"
    r"you don.t have permission to access|request unsuccessful\. incapsula|incapsula incident|"
    r"performing security verification|enable javascript and cookies to continue|"
    r"bestätigen sie, dass sie (?:ein mensch|kein roboter)|vérifi\w+ que vous (?:êtes (?:un )?humain|n.êtes pas)|"
    r"verifica\w* (?:de )?que (?:usted )?(?:eres|es) (?:un )?(?:ser )?humano|подтвердите, что (?:вы|запросы))"
)
_CHECK_TITLE = re.compile(
    r"(?:just a moment|access denied|access to this page has been denied|attention required! \| cloudflare|"
    r"(?:human|security|bot) verification|robot check|ddos-guard|request (?:rejected|blocked)|captcha)[.…!]*"
)
_CONSENT = re.compile(
    r"\b(?:we|nous|wir|our partners)\b.{0,80}\bcookies|(?:uses?|utilizamos|usamos) cookies|\baccept all\b|"
    r"\b(?:reject|decline) all\b|\bbefore you continue\b|\bwe (?:value|care about|respect) your privacy|"
    r"\byour (?:consent|privacy|choices|personal data)|\b(?:cookie|privacy) (?:settings|policy|preferences)|"
    r"\b(?:accept|manage|allow) (?:all )?(?:cookies|preferences|options)|personali[sz]ed (?:ads|content)|"
    r"alle akzeptieren|ihre (?:einwilligung|zustimmung)|tout accepter|votre consentement|aceptar tod"
)
_SHELL = re.compile(
    r"(?:^|please |you (?:need to|must|have to) )(?:enable|turn on|activate) (?:javascript|js)\b|"
    r"\b(?:this|our) (?:\w+ )?(?:site|website|page|app|application) (?:requires|needs) javascript|"
    r"^javascript (?:is (?:disabled|required|not)|must be)|without javascript enabled|your browser (?:is|does)|"
    r"^(?:loading|please wait|redirecting|one moment)(?:[ ,]+\w+){0,3}[.… ]*$|you (?:are being|will be) redirected"
)


def refuse_wall(content: Content) -> None:
    """Raise `ServiceError` if a web page's text is not what its address stands for."""
    if len(content.text) > _MAX_WALL_CHARS or content.text.count("\n| ") > 1:
        return
    text, title = _QUOTED.sub("“”", content.text.lower()), content.title.lower()
    sentences = [part.strip("- ") for part in _SENTENCE_END.split(text) if part.strip()]
    if len(text) <= _MAX_CHECK_CHARS and not content.published:
        opening = [title, *sentences[:4]]
        if any(map(_CHECK_TITLE.fullmatch, opening[:2])) or any(map(_BOT_CHECK.match, opening)):
            raise ServiceError("The site showed a bot check or refused access, in place of the page.")
    if _is_mostly(_CONSENT, sentences, title):
        raise ServiceError("The site asked for consent to cookies, in place of the page.")
    if _is_mostly(_SHELL, sentences, title):
        raise ServiceError("The page is an empty shell: its content needs JavaScript.")


def _is_mostly(pattern: re.Pattern[str], sentences: list[str], title: str) -> bool:
    """Whether such sentences are most of the text, and no other one states a figure."""
    found = sum(len(sentence) for sentence in sentences if pattern.search(sentence))
    others = [s for s in sentences if not pattern.search(s) and s not in title and "©" not in s]
    return found > sum(map(len, others)) and not re.search(r"\d", " ".join(others))
