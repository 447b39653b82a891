"""Images arrive inside the request. UMoX never fetches a URL that a request names."""

import base64
import re

from umox_coordinator.refusals import malformed, unsupported
from umox_lanes.request import Image

_DATA_URL = re.compile(r"data:(image/[\w.+-]{1,40})(?:;[\w=.-]{1,80}){0,4};base64,", re.IGNORECASE)


def image_from_url(url: str, detail: str, field: str) -> Image:
    if not (found := _DATA_URL.match(url)):
        raise unsupported(field, "must be a base64 `data:image/…` URL. UMoX fetches nothing")
    try:
        return Image(found[1].lower(), base64.b64decode(url[found.end() :]), detail)
    except ValueError:
        raise malformed(field, "is not valid base64") from None
