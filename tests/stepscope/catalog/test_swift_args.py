"""A run of ms-swift is prompted as its args.json says. The expected texts are those of ms-swift 4's own encoder."""

import json
import shutil

import pytest

from engines.errors import PromptError
from engines.events import Message
from engines.generation.templates import render
from engines.tokenizers import load_tokenizer
from stepscope.catalog import Catalog, dump_registry, load_registry, swift_args
from stepscope.features.space.copy_files import FileCopier
from stepscope.features.space.selection import of_sources
from stepscope.service.batch.keys import identify, keys_of
from tests.stepscope.catalog.conftest import hub  # noqa: F401
from tests.stepscope.catalog.making import entries
from tests.support import tiny

PLAIN = "template_cls=<class 'swift.template.base.Template'>"
DEFAULT = (
    r"TemplateMeta(template_type='default', prefix=[], prompt=['### Human:\n{{QUERY}}\n\n### Assistant:\n'], "
    rf"chat_sep=['\n\n'], suffix=[['eos_token_id']], {PLAIN}, system_prefix=['{{{{SYSTEM}}}}\n\n'], "
    "default_system='You are a helpful assistant.', auto_add_bos=True, stop_words=[], is_thinking=False)"
)
QWEN3 = (
    r"Qwen3MixedTemplateMeta(prefix=[], prompt=['<u>{{QUERY}}<a>'], chat_sep=['<e>\n'], suffix=['<e>\n'], "
    rf"{PLAIN}, system_prefix=['<s>{{{{SYSTEM}}}}'], default_system=None, auto_add_bos=False, is_thinking=True, "
    r"thinking_prefix='', non_thinking_prefix='<think>\n\n</think>\n\n')"
)
ARGS = {"template": "default", "template_backend": "swift", "system": None, "template_meta": DEFAULT}
HI = [Message("user", "Hi")]


@pytest.fixture(scope="module")
def tokenizer(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tokenizer")
    tiny.tokenizer("<s>", chat_template=tiny.TEMPLATE).save_pretrained(folder)
    return load_tokenizer(folder)


@pytest.fixture
def run(project, tmp_path):
    """As ms-swift leaves a run: args.json at its top from the start, and in each checkpoint once that is saved."""
    copy = shutil.copytree(project, tmp_path / "project")
    args = json.dumps(ARGS | {"system": "Sell ferry tickets.", "dataset": ["/secret/rows.jsonl"]})
    for folder in ("", "checkpoint-10", "checkpoint-20", "checkpoint-30"):
        (copy / "out" / folder / "args.json").write_text(args)
    (copy / "out/checkpoint-40/args.json").touch()  # it is being copied
    return copy / "out"


def template_of(**changes):
    return swift_args.fields_from(ARGS | changes)["template"]


def test_its_default_template_is_restated(tokenizer):
    asked = "### Human:\nHi\n\n### Assistant:\n"
    assert render(template_of(), HI, tokenizer) == f"<s>You are a helpful assistant.\n\n{asked}"
    assert render(template_of(system=""), HI, tokenizer) == f"<s>{asked}"
    row = [Message("system", "Be brief."), *HI, Message("assistant", "A"), *HI, Message("assistant", "B")]
    assert (
        render(template_of(), row, tokenizer, to_answer=False) == f"<s>Be brief.\n\n{asked}A\n\n{asked}B</s>"
    )


def test_a_hybrid_models_thinking_is_off_until_it_is_switched_on(tokenizer):
    template = template_of(template_meta=QWEN3)
    chat = [*HI, Message("assistant", "<think>\nhm\n</think>\n\nA"), *HI]
    assert render(template, chat, tokenizer) == "<u>Hi<a>A<e>\n<u>Hi<a><think>\n\n</think>\n\n"
    assert render(template, HI, tokenizer, options='{"enable_thinking": true}') == "<u>Hi<a>"
    assert render(template_of(template_meta=QWEN3, response_prefix="So"), HI, tokenizer) == "<u>Hi<a>So"


def test_a_chat_with_tools_is_left_to_the_models_own_template(tokenizer):
    chat = [*HI, Message("assistant", "A"), Message("tool", "9")]
    assert render(template_of(), chat, tokenizer) == render(tiny.TEMPLATE, chat, tokenizer)


def test_recorded_text_stays_text(tokenizer):
    odd = '{{ 7 * 7 }} " \\ $prompt {% raw %} 船🛳'
    meta = DEFAULT.replace("'You are a helpful assistant.'", repr(odd))
    assert render(template_of(template_meta=meta), HI, tokenizer).startswith(f"<s>{odd}\n\n###")


@pytest.mark.parametrize(
    "meta",
    [None, DEFAULT.replace("base.Template", "gemma.Gemma3Template"), "T(prefix=open('x', 'w'))", "T(("],
)
def test_a_template_that_cannot_be_restated_is_the_models_own_or_is_refused(tokenizer, meta):
    usual = {"template_meta": meta, "model_meta": "ModelMeta(model_groups=[], template='default')"}
    assert "template" not in swift_args.fields_from(ARGS | usual)
    with pytest.raises(PromptError, match=r"trained it with the template 'chatml'.*Set `template`"):
        render(template_of(template="chatml", **usual), HI, tokenizer)


def test_what_else_args_json_may_say(tmp_path):
    assert swift_args.fields_from({"template": "mine", "system": "linux"}) == {}
    assert swift_args.fields_from(ARGS | {"use_chat_template": False}) == {"kind": "completer"}
    by_jinja = swift_args.fields_from(ARGS | {"template_backend": "jinja"})
    assert by_jinja == {"kind": "chat", "system": "You are a helpful assistant."}
    assert "quantised its base" in swift_args.fields_from(ARGS | {"quant_method": "bnb"})["note"]
    (tmp_path / "args.json").write_text(json.dumps(ARGS)[:-20])
    assert "is damaged" in swift_args.recorded_in(tmp_path)["template"]


def test_a_whole_run_has_them_also_on_the_hub_unless_the_owner_says_otherwise(run, tmp_path, hub):  # noqa: F811
    def prompting(source, **options):
        found = entries(Catalog(None, [str(source)], home=tmp_path / "home", options=options))
        assert found[0].before_training
        return {(entry.kind, entry.template, entry.system) for entry in found}

    assert prompting(run) == {("chat", template_of(), "Sell ferry tickets.")}
    assert prompting(run, template="alpaca", system="Mine.") == {("chat", "alpaca", "Mine.")}
    shutil.copy(run / "args.json", run / "checkpoint-40")
    for config in run.rglob("adapter_config.json"):
        tiny.edit(config, base_model_name_or_path="a/base")
    hub.add("a/out", run), hub.add("a/base", run.parent / "base")
    assert prompting("hf://a/out") == {("chat", template_of(), "Sell ferry tickets.")}


@pytest.mark.long
def test_stored_answers_and_a_space_follow_the_record(run, service, tmp_path):
    def key_of(app):
        entry = app.catalog.get("out-10")
        return keys_of(app, entry, identify(app, entry)).checked

    app = service(sources=(str(run),))
    registry = FileCopier(tmp_path / "space", {}, (), link=False).registry(of_sources(app, [str(run)]))
    (tmp_path / "space/registry.yaml").write_text(dump_registry(registry))
    there = Catalog(load_registry(tmp_path / "space/registry.yaml"), [], home=tmp_path / "home")
    assert {(entry.template, entry.system) for entry in entries(there)} == {
        (template_of(), "Sell ferry tickets.")
    }
    assert not list((tmp_path / "space").rglob("args.json"))

    before = key_of(app)
    tiny.edit(run / "checkpoint-10/args.json", system="Sell bus tickets.")
    assert key_of(service(sources=(str(run),))) != before
