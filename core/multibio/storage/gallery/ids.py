"""Subject ids: their normal form, the rules for new ones, and which ones look the same."""

import re
import reprlib
import unicodedata

from multibio.contracts.errors import InputError

MAX_ID_LENGTH = 256
"""In characters. Percent-encoded, such an id fits in any server's limit for a URL."""

# The lookup key is hashed into the file, so these two sets are part of the gallery's format.
INVISIBLE = re.compile(
    "[\u00ad\u034f\u061c\u115f\u1160\u17b4\u17b5\u180b-\u180f\u200b-\u200f\u202a-\u202e"
    "\u2060-\u206f\u2800\u3164\ufe00-\ufe0f\ufeff\uffa0\ufff0-\ufffb\U0001bca0-\U0001bca3"
    "\U0001d173-\U0001d17a\U000e0000-\U000e0fff]"
)
"""Unicode's default ignorable code points, the interlinear annotations and the blank braille."""
SPACES = re.compile("[ \u00a0\u1680\u2000-\u200a\u202f\u205f\u3000]+")

FORBIDDEN_CATEGORIES = ("Cc", "Cs", "Zl", "Zp")
JOINER = "[\u200c\u200d]"
VIRAMA = "[\u094d\u09cd\u0a4d\u0acd\u0b4d\u0bcd\u0c4d\u0ccd\u0d4d\u0dca]"
JOINING_SCRIPT = "[\u0620-\u0dff\u0f00-\u109f\u1780-\u17b3\u17b6-\u17ff\u1820-\u18af]"
"""Arabic to Sinhala, Tibetan, Myanmar, Khmer and Mongolian."""
IDEOGRAPH = "[\u3400-\u9fff\uf900-\ufaff\U00020000-\U0003ffff]"
ORTHOGRAPHIC = re.compile(
    f"(?<={JOINING_SCRIPT}){JOINER}"
    f"|(?<={IDEOGRAPH})[\ufe00-\ufe02\U000e0100-\U000e01ef]"
    "|(?<=[\u1820-\u18af])[\u180b-\u180f]{1,2}"
)
"""The invisible characters with which names are spelt: joiners, and variation selectors."""

ARABIC_LETTER = "[\u0620-\u064a\u066e-\u06d5]"
RIGHT_JOINING = (
    "[\u0621-\u0625\u0627\u0629\u062f-\u0632\u0648\u0671-\u0677\u0688-\u0699\u06c0\u06c3-\u06cb"
    "\u06cd\u06cf\u06d2\u06d3\u06d5]"
)
"""The Arabic letters that never join the next one."""
SHAPING_JOINER = re.compile(
    f"(?<={ARABIC_LETTER})(?<!{RIGHT_JOINING})\u200c(?={ARABIC_LETTER})"
    f"|(?<={VIRAMA}){JOINER}(?={JOINING_SCRIPT})|\u200d(?={VIRAMA})"
)
"""A joiner that changes the shapes of the letters around it."""


def normalize_id(subject: str) -> str:
    """Strip an id and put it in NFC. Or "ann " would stay when "ann" is removed."""
    if not subject.strip():
        raise InputError(f"a subject's id must be text that is not empty, not {quote_id(subject)}")
    return unicodedata.normalize("NFC", subject.strip())


def find_id_error(subject: str) -> str | None:
    """Why a normalised id cannot be given to a new subject, or None if it can."""
    if len(subject) > MAX_ID_LENGTH:
        return (
            f"a subject's id may have at most {MAX_ID_LENGTH} characters, and {quote_id(subject)} "
            f"has {len(subject):,}"
        )
    for character in ORTHOGRAPHIC.sub("", subject):
        if unicodedata.category(character) in FORBIDDEN_CATEGORIES or INVISIBLE.match(character):
            return (
                f"a subject's id must be one line of valid text, of at most {MAX_ID_LENGTH} "
                f"characters with no control or invisible one, and {quote_id(subject)} has "
                f"U+{ord(character):04X}"
            )
    return None


def compute_lookup_key(subject: str) -> str:
    """An id without its invisible characters, and with one space for each run of spaces."""
    return SPACES.sub(" ", INVISIBLE.sub("", subject)).strip(" ")


def compute_visible_form(subject: str) -> tuple[str, ...]:
    """Equal for ids that are displayed the same. Those also have the same lookup key."""
    return tuple(map(compute_lookup_key, SHAPING_JOINER.split(subject)))


def quote_id(subject: str) -> str:
    """An id for a message: escaped, and shortened if it is long."""
    return reprlib.Repr(maxstring=80).repr(subject)
