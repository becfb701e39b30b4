"""The one gate that keeps credentials, private keys and card numbers out of what the memory writes.

The patterns are ours. detect-secrets and its like read source files, and miss a password in a
sentence or in Chinese. LangChain's card detector knows only numbers of 16 digits.
"""

import re

_LABEL = (
    r"pass(?:word|wd|phrase)|pwd|secret(?:[_ -]?(?:access[_ -]?)?key)?|(?:api|private)[_ -]?key"
    r"|(?:access|auth|refresh|session|api|bearer|bot)[_ -]?token|(?<=[_\"'])token|cvv|cvc"
)
_PROSE_LABEL = r"pass(?:word|phrase)|(?:api|secret|access|private) (?:key|token)"
_QUOTED = r"""\\?"[^"\n]{1,200}?\\?"|'[^'\n]{1,200}'|“[^”\n]{1,200}”|`[^`\n]{1,200}`"""
_BARE = r"[!#-&*+\--:<-\[\]-_a-z|~]{0,200}[!#-&*+/-9=@-Z^_a-z~]"

_CHINESE_LABEL = "密[码碼钥鑰]|口令|私[钥鑰]|令牌"
_LINK = r"[\s*:：=「'’`]|is|s|still|now|for \S{1,40}|[就是为為设設改成]"
_MIXED = r"(?=[!-~]{0,40}\d)(?=[!-~]{0,40}[a-z])[!#-&+\--~][!#-&*+\--~]{6,200}[!#-&+/-9=@-Z^_a-z~]"
_LABELS = ("pass", "pwd", "secret", "key", "token", "cv", "密", "口令", "私", "令牌")

# Each pattern is tried only on a text that has one of the strings before it.
_PATTERNS = [
    (
        ("private key",),
        r"(?s)(?P<value>-----BEGIN [A-Z ]{0,30}PRIVATE KEY[A-Z ]{0,10}-----"
        r".*?(?:-----END [A-Z ]*-----|\Z))",
    ),
    # Keys that their issuers give a prefix, and JSON web tokens.
    (
        ("_", "sk-", "glpat-", "xox", "aiza", "pypi-", "sg.", "ya29.", "akia", "asia", "eyj"),
        r"(?a)(?<![\w-])(?P<value>(?:sk-|[sr]k_(?:live|test)_|gh[pousr]_|github_pat_|glpat-"
        r"|xox[abeprs]-|AIza|hf_|npm_|pypi-|lsv2_|gsk_|whsec_|SG\.|ya29\.)(?=[\w.-]{0,80}[0-9A-Z])"
        r"[\w.-]{15,}[\w-]|A[KS]IA[0-9A-Z]{16}\b|eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]*)",
    ),
    (
        ("bearer", "authorization"),
        r"(?a)\b(?:Bearer|Authorization\W{1,4}(?:Basic|Token)) "
        r"(?P<value>(?=\S{0,40}[0-9A-Z])[\w.~+/-]{12,}=*)",
    ),
    (("://",), r"://[^\s/:@]{0,100}:(?P<value>[^\s/]{1,200})@"),
    # Letters mixed with digits are a secret however loosely their label is joined on.
    (_LABELS, rf"(?ai)(?:{_LABEL}|_pass\b|{_CHINESE_LABEL})(?:{_LINK}){{0,8}}(?P<value>{_MIXED})"),
    (_LABELS, rf"""(?ai)(?:{_LABEL})\\?["']? ?(?::|=(?!=)) ?(?P<named>{_QUOTED}|{_BARE})"""),
    (
        _LABELS,
        rf"(?ai)(?:{_PROSE_LABEL})(?: (?:for|of|to|on) [^.,\n]{{1,40}}?)? (?:is|was|to)(?: now)?:? "
        rf"(?P<told>{_QUOTED}|{_BARE})",
    ),
    (
        _LABELS,
        rf"(?:{_CHINESE_LABEL})\s?(?:改成|改为|[是为為:：=]){{1,2}}\s?(?P<named>{_QUOTED}|{_BARE})",
    ),
    # An expiry date may follow 16 digits.
    (tuple("23456"), r"(?a)(?<![\w.-])(?P<card>[2-6]\d{3}(?:[ -]?\d{4}){3})(?![\w-])"),
    (tuple("346"), r"(?a)(?<![\w.-])(?P<card>[346]\d{3}(?:[ -]?\d){10,15})(?![\w-])"),
]
_SECRETS = [(signs, re.compile(pattern)) for signs, pattern in _PATTERNS]
_CARD = re.compile(
    r"4\d{15}(?:\d{3})?|(?:5[1-5]|2[2-7]|35|6[05])\d{14}|3[47]\d{13}|3[068]\d{12}|62\d{14,17}"
)
_OTHER_NUMBER = re.compile(
    r"(?i)(?:order|tracking|invoice|订单|单号|身份证)(?:[\s#:：.号码是为]|number|no|id|is)*$"
)
# What a program's text or a template has in a secret's place, and a short code such as a locker's.
_NO_SECRET = re.compile(
    r"(?i)none|null|true|false|str(?:ing)?|\*+|(?-i:\$[A-Z_]+|[A-Z]{3})|\$?[<{(\[].*|\w+[.(\[][a-z_.]+[\[(]?|\d{1,8}"
)
_DESCRIBES = re.compile(r"[a-z]{1,5}|[a-z-]+(?:ed|ing|ly|ble|ect|id|ent|ive)|strong|secure|simple")
# "I forgot my password to Netflix", and "Grandma's secret: cardamom".
_IS_PROSE = re.compile(r"(?i)(?:(?:forgot|lost|send) \w+ password to|\w secret:) $")


def without_secrets(text: str, ref: str = "") -> str:
    """Return a text with a pointer in each secret's place. `ref` is its address in the archive."""
    pointer, lowered = f"[secret at {ref}]" if ref else "[secret]", text.lower()

    def hidden(found: re.Match[str]) -> str:
        kind = found.lastgroup or ""
        if not _is_secret(found, kind):
            return found[0]
        start, stop = found.span(kind)
        value = found[kind]
        quote = len(value) - len(value.lstrip("\\\"'“`")) if kind in ("named", "told") else 0
        before, after = slice(found.start(), start + quote), slice(stop - quote, found.end())
        return found.string[before] + pointer + found.string[after]

    for signs, pattern in _SECRETS:
        if any(map(lowered.__contains__, signs)):
            text = pattern.sub(hidden, text)
    return text


def _is_secret(found: re.Match[str], kind: str) -> bool:
    value = found[kind]
    if kind == "card":
        digits = re.sub(r"\D", "", value)
        is_other = _OTHER_NUMBER.search(found.string, max(0, found.start() - 24), found.start())
        return bool(_CARD.fullmatch(digits)) and _passes_luhn(digits) and not is_other
    if found[0][:2].lower() == "cv":
        return value.strip("\\\"'").isdigit()
    if value.isalpha() and _IS_PROSE.search(
        found.string, max(0, found.start() - 16), found.start(kind)
    ):
        return False
    if kind == "told" and value.replace("-", "").isalpha() and value.islower():
        # "My password is swordfish." tells it. "My password is expired." doesn't.
        goes_on = re.match(r" (?!and |but )\w", found.string[found.end() : found.end() + 6])
        return not (goes_on or _DESCRIBES.fullmatch(value))
    return not _NO_SECRET.fullmatch(value.strip("\\\"'“”`"))


def _passes_luhn(digits: str) -> bool:
    weighed = (int(digit) * (1 + at % 2) for at, digit in enumerate(reversed(digits)))
    return sum(sum(divmod(value, 10)) for value in weighed) % 10 == 0
