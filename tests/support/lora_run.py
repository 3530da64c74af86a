import pytest

STEPS = (10, 20, 30, 40)


@pytest.fixture(scope="session")
def project(tmp_path_factory):
    """A base with no chat template, and in `out` a Trainer's LoRA run that gave it one. Copy it to change it."""
    from tests.support import tiny  # here, so that only the tests that need torch wait for it

    folder = tmp_path_factory.mktemp("project")
    tiny.save(tiny.llama(), folder / "base")
    for step in STEPS:
        model = tiny.train(tiny.lora(tiny.llama(), target_modules="all-linear"), step)
        for place in [f"out/checkpoint-{step}", *["out"] * (step == STEPS[-1])]:
            model.save_pretrained(folder / place, save_embedding_layers=False)
            tiny.tokenizer(chat_template=tiny.TEMPLATE).save_pretrained(folder / place)
        rows = [{"step": n, "loss": 3 - n / 20} for n in range(5, step + 1, 5)]
        rows += [{"step": n, "eval_loss": 2 + abs(n - 20) / 100} for n in range(10, step + 1, 10)]
        tiny.state(folder / f"out/checkpoint-{step}", step, log_history=rows)
    return folder
