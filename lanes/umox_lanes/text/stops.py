"""Stop strings, which may straddle tokens."""


class Stops:
    """Passes text through up to the first stop string to be completed."""

    def __init__(self, stops: tuple[str, ...]) -> None:
        self.found = ""
        self._stops = stops
        self._held = ""

    def feed(self, text: str) -> str:
        if not self._stops:
            return text
        if self.found:
            return ""
        text = self.release() + text
        hits = [(at + len(s), at, s) for s in self._stops if (at := text.find(s)) >= 0]
        if hits:
            _, at, self.found = min(hits)
            return text[:at]
        safe = min(_start_of_partial(text, stop) for stop in self._stops)
        self._held = text[safe:]
        return text[:safe]

    def release(self) -> str:
        """Give up what was held back as a possible beginning."""
        held, self._held = self._held, ""
        return held


def _start_of_partial(text: str, stop: str) -> int:
    at = max(0, len(text) - len(stop))
    while (at := text.find(stop[0], at)) >= 0:
        if stop.startswith(text[at:]):
            return at
        at += 1
    return len(text)
