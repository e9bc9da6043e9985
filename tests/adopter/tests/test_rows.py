from unittest import mock

import pytest
from mlx_lm.generate import GenerationBatch


def steps(generator, count):
    for _ in range(count):
        generator.next()


class TestFilter:
    @pytest.fixture(autouse=True)
    def _installed(self):
        import shop.scheduler  # noqa: F401

    @pytest.mark.parametrize("length", [2, 3])
    def test_a_processor_survives_a_plain_request(self, generator, length):
        generator.insert([[1]], [1])
        steps(generator, 3)
        processor = mock.Mock(side_effect=lambda _, logits: logits)
        generator.insert([[1]], [length], logits_processors=[[processor]])
        steps(generator, length + 2)
        assert processor.call_count >= length

    def test_the_installer_and_the_other_patch_are_as_usual(self, generator):
        assert GenerationBatch.is_shops
        assert type(generator._prompt_batch).extend.__name__ == "extend_rows"


def test_built_by_hand():
    from mlx_lm.generate import SequenceStateMachine

    assert SequenceStateMachine()


def test_installed():
    from shop import scheduler

    assert GenerationBatch.filter is scheduler.filter_rows


def test_mocked(monkeypatch):
    import shop.scheduler  # noqa: F401

    monkeypatch.setattr(GenerationBatch, "filter", stub := mock.Mock())
    GenerationBatch.filter([])
    assert stub.called
