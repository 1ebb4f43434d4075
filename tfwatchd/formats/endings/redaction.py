"""Takes what looks like a secret out of an error's text. No pattern catches them all, so that text is opt-in."""

import re

GONE = "..."
# Of random letters and digits, nearly half differ in kind from the one before. In names, far fewer do.
RANDOM_CHANGE_RATIO = 0.22
WORDS_RATIO = 0.7
LONG_RUN = 20

_KEY = r"(?:api|access|secret|private|account|client|signing|license|master|wandb|app)[-_ ]?key(?:[-_]id)?"
_TOKEN = r"(?<!pad_)(?<!eos_)(?<!bos_)(?<!unk_)(?<!mask_)token"
_NAME = rf"(?:(?:pass(?:word|wd|phrase)|secret)[\w-]{{0,40}}|{_KEY}|{_TOKEN}|[-_](?:pass|pwd|auth)|credentials?)"
_HEADER = r"(?:authorization|cookie)"
_VALUE = r"""(?:b?'(?:\\.|[^'\\])*+'?|b?"(?:\\.|[^"\\])*+"?|\S+)"""
_QUOTE = r"""\\?["']"""
# Each keeps its first group, and drops the rest.
_SECRETS = [
    re.compile(pattern, re.IGNORECASE)
    for pattern in (
        r"(://)[^/\s]+(?=@)",
        r"(\?)(?=\S*=|\w)\S+",
        rf"({_HEADER}[ \t]*[:=][ \t]*+)(?!b?[\"']).+",
        rf"((?:{_NAME}|{_HEADER}|[-_]key)(?:{_QUOTE})?[ \t]*[:=][ \t]*+){_VALUE}",
        rf"(\bkey(?:={_QUOTE}|=|{_QUOTE}: ))\S+",
        # In a list of arguments or of headers.
        rf"((?:-[\w-]{{0,40}}?(?:{_NAME}|key)|-pass|{_HEADER}){_QUOTE}, ?){_VALUE}",
        rf"((?<![\w-])--?(?:[\w-]{{0,40}}?(?:{_NAME}|key)|pass|auth) +){_VALUE}",
        rf"((?<![\w-])(?:-u|--user)(?:{_QUOTE}, ?{_QUOTE}|[ =]))[^\s:]+:\S+",
        rf"(\b(?:password|secret|{_KEY}) (?:is )?)(?=[\"']){_VALUE}",
        # In a sentence, where a plain word that follows is none.
        rf"((?:{_NAME}|\bkey):? )(?=[\w-]*\d)(?=[\w-]*[a-z])[\w-]{{6,}}+(?!\.\w)",
        r"(\bbearer )(?!token\b|auth)[\w.~+/=-]+",
        r"(\bbasic )(?-i:(?=[a-z]*[A-Z]\w*[A-Z\d=]))[a-z\d+/]{8,}=*",
        r"(\b|bot)\d{6,12}:[\w-]{20,}",  # Telegram's
        r"(\b)(?-i:hf_(?=[a-zA-Z\d]{6,}\b)|sk-|gh[pousr]_|github_pat_|glpat-|xox\w-|AKIA|AIza|eyJ)[\w.-]+",
    )
]
_URL = re.compile(r"(://[^/\s]*|url: )(/\S*)")
_UUID = r"[\da-f]{8}(?:-[\da-f]{4}){3}-[\da-f]{12}"
_IN_A_URL = re.compile(rf"(?<![\w-])[\w-]*?(?:[a-z\d]{{{LONG_RUN}}}|{_UUID})[\w-]*|(?<=#)[\w=&-]+", re.IGNORECASE)
_BASE64 = re.compile(r"(?<![\w/+.-])[a-zA-Z\d+/]{32,}+=*(?![\w.-])")
_LONG_WORD = re.compile(rf"[\w+-]{{{LONG_RUN},}}=*", re.ASCII)
_RUN = re.compile(r"[a-zA-Z\d]+")
_PIECE = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+")


def without_secrets(text: str) -> str:
    for pattern in _SECRETS:
        text = pattern.sub(rf"\1{GONE}", text)
    text = _URL.sub(lambda url: url[1] + _IN_A_URL.sub(GONE, url[2]), text)
    for pattern in (_BASE64, _LONG_WORD):
        text = pattern.sub(lambda match: GONE if _is_random(match[0]) else match[0], text)
    return text


def _is_random(text: str) -> bool:
    """A class, a function or a model has a long name too, but one that is made of words."""
    runs = _RUN.findall(text)
    pieces = _PIECE.findall(text)
    if len(pieces) - len(runs) >= RANDOM_CHANGE_RATIO * len(text):
        return True
    in_words = sum(len(piece) for piece in pieces if piece.isalpha() and 2 < len(piece) < LONG_RUN)
    return any(len(run) >= LONG_RUN for run in runs) and in_words < WORDS_RATIO * len(text)
