"""Text that another party wrote, which must not be able to rewrite a terminal."""


def printable(text: str) -> str:
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)
