"""Puts the llama engine together, and carries requests between the event loop and its thread."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import jinja2

from umox_lanes.engine import Engine
from umox_lanes.errors import UserError
from umox_lanes.events import Ending, Failed, Fault, Finished, LaneError, Usage, join
from umox_lanes.lane import Answer, Device, Feature, LaneInfo, Role, State
from umox_lanes.llama.cache import PrefixCache
from umox_lanes.llama.constraints import Constraints
from umox_lanes.llama.context import Context
from umox_lanes.llama.job import Job
from umox_lanes.llama.loop import DecodeLoop, Delivery
from umox_lanes.llama.model import Model
from umox_lanes.llama.prompt import Prompt, raw, tokenize
from umox_lanes.llama.sampling import Defaults, Sampler
from umox_lanes.llama.scheduler import Scheduler
from umox_lanes.llama.vision import Vision
from umox_lanes.llama.vocabulary import Vocabulary
from umox_lanes.request import Mode, Request
from umox_lanes.settings import LlamaSettings
from umox_lanes.text.families import END_THINK, THINK, Layout
from umox_lanes.text.grammar import grammar_for
from umox_lanes.text.reader import Reader
from umox_lanes.text.template import ChatTemplate

# Room for an agent's prompt. Models trained for far more would take gigabytes unasked.
DEFAULT_CONTEXT = 32768
# An entry of attention state costs only its cells. One of recurrent state costs tens of megabytes.
DEFAULT_CACHE_ENTRIES, DEFAULT_RECURRENT_CACHE_ENTRIES = 32, 16
# Two, so that one huge prompt or photo doesn't hold up the rest, and many can't fill the memory.
PREPARING_THREADS = 2

_UNKNOWN_SYNTAX = """\
UMoX does not know this model's tool syntax, so this lane refuses tools. For tools, put \
llama-server in its place: engine = "openai", url = "http://127.0.0.1:8080/v1", \
supports = ["tools", "json_schema"], command = ["llama-server", "--offline", "--no-webui", \
"--port", "8080", "-m", "MODEL.gguf"]"""


class LlamaEngine(Engine):
    def __init__(self, role: Role, settings: LlamaSettings) -> None:
        """Load the model, which must be a local file by now. This blocks."""
        model = Model(settings.model, settings)
        self._vocabulary = vocabulary = Vocabulary(model)
        self._template = _template(model, vocabulary)
        self._defaults = _defaults(model, vocabulary)
        self._vision = Vision(settings.mmproj, model, settings.threads) if settings.mmproj else None
        family = self._template.family
        spellings = vocabulary.spellings({THINK, END_THINK, *(family.markers if family else ())})
        self._constraints = Constraints(vocabulary, spellings)

        size = settings.context or min(model.trained_context, DEFAULT_CONTEXT)
        size = min(size, settings.cache_tokens or size)
        default = DEFAULT_RECURRENT_CACHE_ENTRIES if model.is_recurrent else DEFAULT_CACHE_ENTRIES
        entries = settings.cache_entries or default
        shortlisted = settings.slots if model.device is Device.GPU else 0
        sequences = shortlisted + settings.slots + entries
        context = Context(model, settings, settings.cache_tokens or size, sequences, shortlisted)
        cache = PrefixCache(context, sequences, shortlisted, can_cut=not model.is_recurrent)
        self._loop = DecodeLoop(
            context,
            cache,
            Scheduler(cache, settings.slots, shortlists=bool(shortlisted)),
            self._vision,
            spellings,
            vocabulary.endings,
            # An interrupted batch leaves recurrent state half written.
            interruptible=model.device is Device.CPU and not model.is_recurrent,
        )
        self._preparing = ThreadPoolExecutor(PREPARING_THREADS, "prepare")

        has = {Feature.TOOLS: family, Feature.JSON_SCHEMA: True, Feature.IMAGES: self._vision}
        notes = [] if family else [_UNKNOWN_SYNTAX]
        if size > model.trained_context:
            notes.append(f"The model was trained for {model.trained_context} tokens of context.")
        info = LaneInfo(
            role=role,
            state=State.READY,
            model=Path(settings.model).stem,
            device=model.device,
            context=size,
            slots=settings.slots,
            features=frozenset(feature for feature, present in has.items() if present),
            note=" ".join(notes),
        )
        super().__init__(info, settings.queue)

    async def run(self) -> None:
        """Decode until cancelled. Raises if llama.cpp fails, after which nothing can be trusted."""
        event_loop = asyncio.get_running_loop()

        def post(news: list[Delivery]) -> None:
            for job, events in news:
                job.outbox.put_nowait(events)

        def deliver(news: list[Delivery]) -> None:
            event_loop.call_soon_threadsafe(post, news)

        try:
            await asyncio.to_thread(self._loop.run, deliver)
        finally:
            self._loop.stop()

    async def _answer(self, request: Request) -> Answer:
        if request.count_only:
            count = await asyncio.wrap_future(self._preparing.submit(self._count, request))
            yield [Finished(Ending.STOP, Usage(count))]
            return
        job = await asyncio.wrap_future(self._preparing.submit(self._prepare, request))
        self._loop.submit(job)
        try:
            while True:
                events = await job.outbox.get()
                while not job.outbox.empty():
                    events += job.outbox.get_nowait()
                yield join(events)
                if isinstance(events[-1], Finished | Failed):
                    return
        finally:
            job.cancelled = True

    def _prompt(self, request: Request) -> tuple[Prompt, Layout]:
        is_raw = request.mode is Mode.RAW
        rendered = raw(request, self._vocabulary) if is_raw else self._template.render(request)
        return tokenize(
            rendered, self._vocabulary, self._vision, self._info.context
        ), rendered.layout

    def _count(self, request: Request) -> int:
        try:
            return self._prompt(request)[0].size
        except LaneError as error:
            if error.event.fault is not Fault.TOO_LONG:
                raise
            return error.event.tokens

    def _prepare(self, request: Request) -> Job:
        if name := request.foreign_constraint:
            raise LaneError(Fault.UNSUPPORTED, name)
        if any(not 0 <= token < self._vocabulary.size for token in request.sampling.logit_bias):
            raise LaneError(Fault.REFUSED, "logit_bias")
        prompt, layout = self._prompt(request)
        grammar = grammar_for(request, layout)
        subject = "tools" if layout.tools else "response_format"
        matcher = self._constraints.matcher(grammar, subject) if grammar else None
        room = self._info.context - prompt.size
        return Job(
            prompt,
            min(room, request.max_tokens or room),
            request.priority,
            Sampler(request.sampling, self._defaults, matcher, request.logprobs),
            # A stop string must not cut JSON that was promised to conform.
            Reader(layout, () if request.format else request.stop),
        )


def _template(model: Model, vocabulary: Vocabulary) -> ChatTemplate:
    source = model.chat_template()
    if source is None:
        raise UserError("This model has no chat template. Choose an instruct or chat model.")
    bos, eos = vocabulary.text_of(vocabulary.bos), vocabulary.text_of(vocabulary.eos)
    try:
        return ChatTemplate(source, bos, eos, vocabulary.controls)
    except jinja2.TemplateSyntaxError as error:
        raise UserError(f"This model's chat template is broken ({error.message}).") from None


def _defaults(model: Model, vocabulary: Vocabulary) -> Defaults:
    usual = Defaults()
    return Defaults(
        temperature=model.number("general.sampling.temp", usual.temperature),
        top_k=int(model.number("general.sampling.top_k", usual.top_k)),
        top_p=model.number("general.sampling.top_p", usual.top_p),
        min_p=model.number("general.sampling.min_p", usual.min_p),
        repeat_penalty=model.number("general.sampling.penalty_repeat", usual.repeat_penalty),
        suppressed=tuple(vocabulary.suppressed),
    )
