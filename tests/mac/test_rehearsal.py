"""The part of the Mac rehearsal that fits into CI. `nox -s rehearse-mac` runs the whole."""

from rehearsals import assert_as_declared, not_on_a_mac, rehearse

pytestmark = not_on_a_mac


def test_the_tiny_models_run_their_metal_kernels(tmp_path):
    report = rehearse(tmp_path, "run", "-t", "0.31.1", "-s", "padding-*")

    assert_as_declared(report)
    (target,) = report.document["targets"]
    assert (target["device"], target["device_name"]) == ("metal", "Apple stand-in")
    # On the CPU this holds. Only the kernel leaves padded positions unwritten.
    assert report.result("padding-qwen3-next")["outcome"] == "violated"
    assert "This is not a Metal result." in next(tmp_path.glob("*.md")).read_text()


def test_the_cpu_of_a_mac_decodes_and_serves_in_workers_that_are_not_forked(tmp_path):
    selection = ["-s", "mixed-processor-slots", "-s", "server-logprobs-token"]
    report = rehearse(tmp_path, "run", "-t", "0.31.3", "--device", "cpu", *selection)

    assert_as_declared(report)
    assert report.verdict("0.31.3", "server-logprobs-token") == ("needed", True)


def test_a_mac_whose_gpu_does_not_answer_is_told_what_to_do(tmp_path):
    report = rehearse(
        tmp_path, "run", "-t", "0.31.3", "-s", "sampler-order", MLX_STAND_IN_GPU="none"
    )

    assert report.status == 3
    assert "--device cpu" in report.result("sampler-order")["detail"]
