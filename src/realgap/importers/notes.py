"""What an import repaired or assumed."""

LISTED = 12  # subjects named in one line


class Notes:
    """Messages in order of arrival. One that applies to many subjects takes one line."""

    def __init__(self) -> None:
        self._subjects: dict[str, dict[str, None]] = {}

    def add(self, message: str, *subjects: str) -> None:
        self._subjects.setdefault(message, {}).update(dict.fromkeys(subjects))

    def lines(self) -> tuple[str, ...]:
        return tuple(
            f"{message}: {listing(list(subjects))}." if subjects else f"{message}."
            for message, subjects in self._subjects.items()
        )


def listing(names: list[str]) -> str:
    more = f" and {len(names) - LISTED} more" if len(names) > LISTED else ""
    return ", ".join(names[:LISTED]) + more
