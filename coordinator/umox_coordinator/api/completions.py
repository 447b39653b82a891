"""OpenAI's legacy Completions: a prompt with no template around it."""

import time
from collections.abc import Sequence
from functools import partial
from itertools import accumulate
from typing import Annotated

from msgspec import Meta

from umox_coordinator.api import fields as common
from umox_coordinator.api.body import shaped
from umox_coordinator.api.chat.shapes import StreamOptions
from umox_coordinator.api.dialect import Call, Dialect
from umox_coordinator.api.openai_style import DONE, error_body, usage_json
from umox_coordinator.api.replies import sse
from umox_coordinator.refusals import Refusal, malformed, unsupported
from umox_lanes.events import Event, Finished, Logprob, Text, choices
from umox_lanes.request import Json, Message, Mode, Request


class CompletionBody(common.Common, kw_only=True):
    prompt: str | Annotated[list[str], Meta(min_length=1)]
    suffix: str = ""
    max_tokens: common.TokenLimit = 16
    stop: common.Stop | common.Stops = []
    n: common.Choices = 1
    best_of: int = 1
    echo: bool = False
    logprobs: common.Alternatives | None = None
    stream_options: StreamOptions | None = None


def parse(fields: Json) -> Call:
    body = shaped(fields, CompletionBody)
    prompts = [body.prompt] if isinstance(body.prompt, str) else body.prompt
    if len(prompts) * body.n > common.MAX_CHOICES:
        raise malformed("prompt", f"times `n` may be at most {common.MAX_CHOICES} answers")
    if body.best_of > body.n:
        raise unsupported("best_of", "cannot be more than `n`")
    if body.echo and body.logprobs is not None:
        raise unsupported("echo", "cannot go with `logprobs`, since no lane scores a prompt")
    request = Request(
        messages=tuple(Message("user", (prompt,)) for prompt in prompts),
        sampling=body.sampling(),
        max_tokens=common.token_limit("max_tokens", body.max_tokens),
        stop=common.stop_strings(body.stop),
        mode=Mode.RAW,
        suffix=body.suffix,
        logprobs=body.logprobs,
        extra=body.extra(fields),
    )
    return Call(request, body.model, body.stream, partial(_Writer, body, prompts), body.n)


class _Writer:
    def __init__(self, body: CompletionBody, prompts: list[str], request_id: str, model: str):
        self._body = body
        self._prompts = [prompt for prompt in prompts for _ in range(body.n)]
        self._head: Json = {"id": request_id.replace("req_", "cmpl-"), "object": "text_completion"}
        self._head |= {"created": int(time.time()), "model": model}
        self._index = self._offset = 0

    def whole(self, events: list[Event]) -> Json:
        answers, spelled = choices(events), []
        for self._index, answer in enumerate(answers):
            text = self._begin() + answer.text
            spelled.append(self._choice(text, answer.logprobs, answer.finished.ending))
        return self._head | {"choices": spelled, "usage": usage_json(answers[-1].finished.usage)}

    def opening(self) -> bytes:
        return self._chunk(echo) if (echo := self._begin()) else b""

    def stream(self, events: list[Event]) -> bytes:
        return b"".join(map(self._event, events))

    def keep_alive(self) -> bytes:
        return self._chunk("")

    def error(self, refusal: Refusal) -> bytes:
        return sse(error_body(refusal))

    def _event(self, event: Event) -> bytes:
        if isinstance(event, Text):
            return self._chunk(event.text, event.logprobs)
        if not isinstance(event, Finished):
            return b""
        ending = self._chunk("", reason=event.ending)
        if event.more:
            self._index += 1
            return ending + self.opening()
        options = self._body.stream_options
        usage = sse(self._head | {"choices": [], "usage": usage_json(event.usage)})
        return ending + (usage if options and options.include_usage else b"") + DONE

    def _begin(self) -> str:
        """Start the next choice. Returns what it begins with."""
        self._offset = len(prompt := self._prompts[self._index])
        return prompt if self._body.echo else ""

    def _chunk(
        self, text: str, logprobs: Sequence[Logprob] = (), reason: str | None = None
    ) -> bytes:
        return sse(self._head | {"choices": [self._choice(text, logprobs, reason)]})

    def _choice(self, text: str, logprobs: Sequence[Logprob], reason: str | None) -> Json:
        spelled = None if self._body.logprobs is None else self._logprobs(logprobs)
        return {"index": self._index, "text": text, "logprobs": spelled, "finish_reason": reason}

    def _logprobs(self, logprobs: Sequence[Logprob]) -> Json:
        tokens = [_text(entry) for entry in logprobs]
        *offsets, self._offset = accumulate(map(len, tokens), initial=self._offset)
        return {
            "tokens": tokens,
            "text_offset": offsets,
            "token_logprobs": [entry.logprob for entry in logprobs],
            "top_logprobs": [{_text(t): t.logprob for t in (*e.top, e)} for e in logprobs],
        }


def _text(entry: Logprob) -> str:
    return entry.token.decode(errors="replace")


_ANSWER = common.object_schema(id="string", model="string", choices="array", usage="object")
COMPLETIONS = Dialect("OpenAI legacy Completions", CompletionBody, _ANSWER, parse, error_body)
