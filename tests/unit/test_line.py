import asyncio

from umox_lanes.line import PATIENCE_SECONDS, Line, Slots
from umox_lanes.request import Priority


def line_of(*items):
    line = Line()
    for item in items:
        line.add(item, Priority.BACKGROUND if item.startswith("job") else Priority.INTERACTIVE)
    return line


def test_interactive_work_goes_first_and_each_kind_in_order():
    assert line_of("job1", "chat1", "job2", "chat2").order(0) == ["chat1", "chat2", "job1", "job2"]


def test_background_work_that_has_yielded_long_enough_advances_one_job_at_a_time():
    line = line_of("job1", "job2", "chat1")
    line.order(0)
    line.order(PATIENCE_SECONDS)
    line.add("chat2", Priority.INTERACTIVE)
    assert line.order(100) == ["chat1", "job1", "chat2", "job2"]
    line.remove("job1")
    line.order(101)
    assert line.interactive == ["chat1", "chat2", "job2"]


def test_an_old_backlog_does_not_bury_a_new_chat():
    line = line_of("job1", "job2")
    line.order(0)
    line.add("chat", Priority.INTERACTIVE)
    assert line.order(1000) == ["chat", "job1", "job2"]


async def test_slots_go_by_priority_and_a_cancelled_waiter_leaks_none():
    slots, served, release = Slots(1), [], asyncio.Event()

    async def use(name, priority):
        async with slots.take(priority):
            served.append(name)
            await release.wait()

    first, job = (asyncio.create_task(use(name, Priority.BACKGROUND)) for name in ("first", "job"))
    gone, chat = (asyncio.create_task(use(name, Priority.INTERACTIVE)) for name in ("gone", "chat"))
    await asyncio.sleep(0)
    assert served == ["first"]
    gone.cancel()
    release.set()
    await asyncio.gather(first, job, chat)
    assert served == ["first", "chat", "job"]
