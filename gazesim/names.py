"""Names that users type, for people and for targets."""

import unicodedata

_MARKS = str.maketrans(
    dict.fromkeys("\u2018\u2019\u02bc`\u00b4", "'") | dict.fromkeys("\u2010\u2011\u2012\u2013", "-")
)


def tidy(name: str) -> str:
    """`name` as it is shown: with single spaces, and accents in their composed form."""
    return unicodedata.normalize("NFC", " ".join(name.split()))


def name_key(name: str) -> str:
    """What names share if they differ only in spacing, case, Unicode form or marks that print alike."""
    folded = unicodedata.normalize("NFKC", name.translate(_MARKS)).casefold()
    return tidy("".join(letter for letter in folded if unicodedata.category(letter) != "Cf"))
