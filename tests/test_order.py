"""The newest release is answered first, and the others download meanwhile."""

import asyncio
import re
import sys

import pytest

from helpers import Report, is_running, start_stopgap
from stopgap_harness.running.slots import PLACE, Slots
from stopgap_harness.system.processes import capture, in_thread


def test_the_newest_release_is_answered_first_and_the_report_keeps_its_order(tmp_path):
    arguments = ("-t", "0.31.2", "-t", "0.31.3", "-s", "sampler-order", "--jobs", "1", "--json")
    process = start_stopgap(tmp_path, "run", *arguments)
    said = [line for line in process.communicate()[1].splitlines() if "Downloading" not in line]
    assert re.fullmatch(r"\[1/2\] 0\.31\.3: .*\(\d+ s(; about \d+ \w+ left)?\)", said[0])
    assert said[1] == "0.31.3 needs 1 of 1 patches."
    stored = Report.of(start_stopgap(tmp_path, "report", "--json")).document
    assert [target["id"] for target in stored["targets"]] == ["0.31.2", "0.31.3"]


def test_a_free_slot_goes_to_the_first_in_line_that_still_waits():
    slots, served = Slots(1), []

    async def work(place):
        PLACE.set(place)
        async with slots:
            served.append(place)

    async def queue():
        async with slots:
            tasks = [asyncio.create_task(work(place)) for place in (3, 0, 2, 1)]
            await asyncio.sleep(0)
            tasks[1].cancel()
        await asyncio.wait(tasks, timeout=60)

    asyncio.run(queue())
    assert served == [1, 2, 3]


def test_an_interrupt_ends_a_download_in_the_background(tmp_path):
    code = "import os, time; open('pid', 'w').write(str(os.getpid())); time.sleep(60)"
    pid, ended = tmp_path / "pid", []

    def download():
        ended.append(capture([sys.executable, "-c", code], cwd=tmp_path).returncode)

    async def interrupt():
        task = asyncio.create_task(in_thread(download))
        while not (pid.exists() and pid.read_text()):
            await asyncio.sleep(0.02)
        task.cancel()
        await task

    with pytest.raises(asyncio.CancelledError):
        asyncio.run(interrupt())
    assert ended == [-9] and not is_running(pid.read_text())
