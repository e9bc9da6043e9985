"""Runs tests/in_target inside the real releases."""

import os
import subprocess

import pytest

from helpers import PACKAGES, ROOT
from histories import tree_of
from stopgap_harness.running.workspace import keep_kernels, lend_kernels
from stopgap_harness.targets.environments import Environment
from stopgap_harness.targets.releases import PINNED

# A server that finds stop strings in the text, and whose handler reads a stop's last response.
MATCHING_TEXT = """
def _matching(self, request, args, generate=ResponseGenerator.generate, **options):
    ctx, responses = generate(self, request, args, **options)

    def cut():
        text, tokenizer = "", self.model_provider.tokenizer
        for each in responses:
            own = tokenizer.convert_ids_to_tokens(each.token)
            if each.finish_reason == "stop" or (each.finish_reason and own == " "):
                each.text = "" if each.token in tokenizer.eos_token_ids else own
            start, text = len(text), text + each.text
            if ends := [text.find(s) + len(s) for s in args.stop_words if s and s in text]:
                each.text, each.finish_reason = text[start : min(ends)], "stop"
                yield each
                return
            yield each

    return ctx, cut()

ResponseGenerator.generate = _matching

def _up_to_the_stop(state, text, stops):
    if not text:
        return [(state[0], "")]
    state, segments = TextStateMachine.split(state, text)
    _, held, part = TextStateMachine.flush(state)
    last = segments.pop()[1] + held
    return [*segments, (part, min((last.removesuffix(s) for s in ["", *stops]), key=len))]
"""
DISCARDS = 'segments = [(current_state, "")]'
READS = "segments = _up_to_the_stop(held, gen.text, stop_words)"
AT_A_STOP = """                if gen.finish_reason == "stop":\n"""


def check_in(release, tmp_path, *selection, source=()):
    folder = ROOT / "tests" / "in_target"
    command = [
        Environment(release).ensure(),
        "-m",
        "pytest",
        "-q",
        "--show-capture=no",
        "-c",
        folder / "pytest.ini",
    ]
    paths = [*source, *(ROOT / each.parent for each in PACKAGES)]
    variables = {"PYTHONPATH": os.pathsep.join(map(str, paths)), "TMPDIR": str(tmp_path)}
    lend_kernels(tmp_path)
    done = subprocess.run(
        [*command, folder, *selection],
        cwd=tmp_path,
        env=os.environ | variables,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    keep_kernels(tmp_path)
    return done.stdout


@pytest.mark.parametrize("release", PINNED)
def test_patches_and_kit_in(release, tmp_path):
    check_in(release, tmp_path)


def test_the_set_that_the_probes_pick_on_a_fork(tmp_path):
    server = tree_of("0.32.2", tmp_path / "fork") / "mlx_lm/server.py"
    code = server.read_text().replace(DISCARDS, READS)
    code = code.replace(AT_A_STOP, f"{AT_A_STOP}{' ' * 20}held = sm_state\n")
    server.write_text(code.replace("class APIHandler(", f"{MATCHING_TEXT}\nclass APIHandler("))
    said = check_in("0.32.2", tmp_path, "-k", "probes_pick", source=[tmp_path / "fork"])
    assert "1 passed" in said
