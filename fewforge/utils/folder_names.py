"""Class names as folder names that are safe on Linux, macOS and Windows."""

import re

from fewforge.utils.files import digest

UNSURE, UNKNOWN = "_unsure", "_unknown"
LONGEST_NAME_BYTES = 200
# Separators and other forbidden signs, a dot that would hide the folder, and endings that Windows drops.
UNSAFE = re.compile(r'[\x00-\x1f\x7f/\\:*?"<>|\ud800-\udfff]|%(?=[0-9A-F]{2})|^[. ]|[. ]\Z')
# Windows's devices, the folders for unanswered files, and folders that fewforge does not look into.
RESERVED = re.compile(
    rf"(con|conin\$|conout\$|prn|aux|nul|(com|lpt)[\d¹²³]) *(\..*)?"
    rf"|{UNSURE}|{UNKNOWN}|__macosx|__pycache__|@eadir|thumbs\.db|desktop\.ini",
    re.IGNORECASE | re.DOTALL,
)


def folder_name(label: object) -> str:
    """The name itself if it is safe, or else with its unsafe signs written as in a URL: `a/b` becomes `a%2Fb`."""
    text = str(label)
    name = UNSAFE.sub(lambda sign: escaped(sign[0]), text)
    if RESERVED.fullmatch(name):
        name = escaped(name[0]) + name[1:]
    if not name or len(name.encode()) > LONGEST_NAME_BYTES:
        name = f"{shortened(name)}%{digest(text)[:8]}"
    return name


def escaped(text: str) -> str:
    return "".join(f"%{byte:02X}" for byte in text.encode(errors="surrogatepass"))


def shortened(name: str) -> str:
    """Short enough for any file system, with room for a suffix."""
    while len(name.encode(errors="replace")) > LONGEST_NAME_BYTES:
        name = name[: min(len(name) - 1, LONGEST_NAME_BYTES)]
    return name
