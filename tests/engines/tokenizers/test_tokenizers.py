"""Our tokenizers, against transformers' AutoTokenizer on the same files."""

import json
import shutil

import pytest
import tokenizers
from hypothesis import given
from hypothesis import strategies as st
from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers, processors
from transformers import AutoTokenizer

from engines.errors import ModelError, PromptError
from engines.tokenizers import hub_format, load_tokenizer
from tests.engines.readers import builders

TEXTS = [builders.TEXT, " naïve café, 東京 😀\t\r\n", "a<|endoftext|>b</s> c<|im_end|>\n"]


def spelled(tokenizer, ids):
    return b"".join(map(tokenizer.piece, ids)).decode()


def assert_as_transformers(folder):
    ours, theirs = load_tokenizer(folder), AutoTokenizer.from_pretrained(folder)
    bos = list(ours.leading)
    for text in TEXTS:
        assert bos + ours.encode(text, special=True) == theirs.encode(text)
        assert bos + ours.encode(text) == theirs.encode(text, split_special_tokens=True)
    assert (ours.size, ours.chat_template) == (len(theirs), theirs.chat_template)
    assert ours.variables == theirs.special_tokens_map
    assert theirs.eos_token_id in ours.end_ids
    assert set(theirs.all_special_tokens) <= set(ours.special)
    return ours


@pytest.mark.parametrize(
    "repository", ["openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M-Instruct", "EleutherAI/pythia-70m"]
)
def test_real_tokenizers(hub_model, repository):
    ours = assert_as_transformers(hub_model(repository))
    for text in [*TEXTS, "deep" + " " * 9 + "indent"]:
        assert spelled(ours, ours.encode(text, special=True)) == text


def test_a_tokenizer_class_splits_as_transformers_does_whatever_its_file_says(hub_model):
    folder, text = hub_model("HuggingFaceTB/SmolLM2-135M-Instruct"), "a  1\n\n22"
    theirs = AutoTokenizer.from_pretrained(folder).encode(text)
    assert (
        load_tokenizer(folder).encode(text)
        == theirs
        != Tokenizer.from_file(str(folder / "tokenizer.json")).encode(text).ids
    )


def test_vocab_and_merges(hub_model, tmp_path):
    for name in ("vocab.json", "merges.txt", "config.json"):
        shutil.copy(hub_model("openai-community/gpt2") / name, tmp_path)
    (tmp_path / "added_tokens.json").write_text(json.dumps({"<|im_end|>": 50257}))
    (tmp_path / "special_tokens_map.json").write_text(json.dumps({"eos_token": {"content": "<|im_end|>"}}))
    (tmp_path / "tokenizer_config.json").write_text(json.dumps({"add_bos_token": True}))
    assert assert_as_transformers(tmp_path).leading == (50256,)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
@pytest.mark.parametrize("whole", [True, False])
def test_files_as_windows_saves_them(tmp_path, encoding, whole):
    builders.byte_tokenizer(tmp_path, "é\n{{ messages }}")
    if not whole:
        (tmp_path / "tokenizer.json").unlink()
        (tmp_path / "tokenizer_config.json").write_text("{}")
        (tmp_path / "vocab.json").write_text('{"Ġ": 0, "a": 1, "Ġa": 2}')
        (tmp_path / "merges.txt").write_text("#version: 0.2\nĠ a\n\n")
    clean = load_tokenizer(tmp_path)
    for file in tmp_path.iterdir():
        file.write_bytes(file.read_text().replace("\n", "\r\n").encode(encoding))
    ours = load_tokenizer(tmp_path)
    assert (ours.encode("a a"), ours.chat_template) == (clean.encode("a a"), "é\n{{ messages }}")
    assert whole or ours.encode("a a") == [1, 2]


def sentencepiece_style(folder, bos, **settings):
    """Llama 2's kind: ▁ for a space, and bytes for what the vocabulary lacks."""
    pieces = [
        "<unk>",
        "<s>",
        "</s>",
        *(f"<0x{n:02X}>" for n in range(256)),
        "▁",
        "t",
        "h",
        "e",
        "▁t",
        "he",
        "▁the",
    ]
    merges = [("▁", "t"), ("h", "e"), ("▁t", "he")]
    backend = Tokenizer(models.BPE({piece: n for n, piece in enumerate(pieces)}, merges, byte_fallback=True))
    backend.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first", split=False)
    steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse(), decoders.Strip(" ", 1)]
    backend.decoder = decoders.Sequence(steps)
    backend.add_special_tokens(pieces[:3])
    backend.enable_truncation(4)  # left over from training
    if bos:
        backend.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 1)])
    backend.save(str(folder / "tokenizer.json"))
    (folder / "tokenizer_config.json").write_text(
        json.dumps({"tokenizer_class": "LlamaTokenizer", **settings})
    )
    return folder


@pytest.mark.parametrize("bos", [True, False])
@pytest.mark.parametrize("settings", [{}, {"add_bos_token": True}, {"add_bos_token": False}])
def test_sentencepiece_style(tmp_path, bos, settings):
    ours = assert_as_transformers(sentencepiece_style(tmp_path, bos, **settings))
    assert [ours.piece(n) for n in ours.encode("the é")] == [b" the", b" ", b"\xc3", b"\xa9"]


def test_settings_beside_the_vocabulary(tmp_path):
    templates = [{"name": "tool_use", "template": "tools"}, {"name": "default", "template": "plain"}]
    added = {"266": {"content": "<|im_end|>", "special": True}}
    sentencepiece_style(tmp_path, True, chat_template=templates, added_tokens_decoder=added)
    (tmp_path / "generation_config.json").write_text('{"eos_token_id": [266, 9999]}', encoding="utf-8-sig")
    ours = load_tokenizer(tmp_path)
    assert (ours.chat_template, ours.end_ids, ours.piece(266)) == ("plain", {2, 266}, b"<|im_end|>")
    (tmp_path / "chat_template.jinja").write_bytes(b"its own\r\nfile")
    assert assert_as_transformers(tmp_path).chat_template == "its own\nfile"


def test_word_pieces(tmp_path):
    backend = Tokenizer(models.WordPiece({"[UNK]": 0, "ferr": 1, "##y": 2}))
    backend.normalizer, backend.decoder = normalizers.Lowercase(), decoders.WordPiece()
    backend.pre_tokenizer = pre_tokenizers.Whitespace()
    backend.save(str(tmp_path / "words.json"))
    ours = load_tokenizer(tmp_path / "words.json")
    assert spelled(ours, ours.encode("Ferry ferry")) == " ferry ferry"


@pytest.fixture(scope="module")
def lossless(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tokenizers")
    return [
        load_tokenizer(builders.byte_tokenizer(folder)),
        load_tokenizer(builders.nanochat_tokenizer(folder)),
    ]


@pytest.mark.long
@given(st.text())
def test_pieces_add_up_to_the_text(lossless, text):
    for tokenizer in lossless:
        assert spelled(tokenizer, tokenizer.encode(text)) == text


@pytest.mark.long
def test_typed_text_is_never_a_control_token(lossless):
    for tokenizer in lossless:
        end = tokenizer.special[tokenizer.variables["eos_token"]]
        assert tokenizer.encode(tokenizer.variables["eos_token"], special=True) == [end]
        assert end in tokenizer.end_ids
        assert end not in tokenizer.encode(tokenizer.variables["eos_token"])
        assert spelled(tokenizer, tokenizer.encode("a\ud83d")) == "a\ufffd"


def test_a_fault_in_vocab_or_merges_names_its_own_file(tmp_path):
    (tmp_path / "vocab.json").write_text('{"h": 0, "e": 1, "he": 2}')
    (tmp_path / "merges.txt").touch()
    with pytest.raises(ModelError, match=r"merges\.txt.*it is empty"):
        load_tokenizer(tmp_path)
    (tmp_path / "vocab.json").write_text('{"h": 0, "e": "1"}')
    with pytest.raises(ModelError, match=r"vocab\.json has no whole number as the id of 'e'"):
        load_tokenizer(tmp_path)


def test_characters(tmp_path):
    tokenizer = load_tokenizer(builders.character_tokenizer(tmp_path))
    assert spelled(tokenizer, tokenizer.encode(builders.TEXT)) == builders.TEXT
    with pytest.raises(PromptError, match="not 'é'"):
        tokenizer.encode("café")


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("tokenizer.model", "SentencePiece"),
        ("tokenizer.json", "corrupt"),
        ("meta.pkl", "corrupt"),
        ("x", "none of"),
    ],
)
def test_unusable_files(tmp_path, name, message):
    (tmp_path / name).write_text("{")
    with pytest.raises(ModelError, match=message):
        load_tokenizer(tmp_path)


def test_a_tokenizer_that_was_parsed_ahead_serves_once_and_only_for_its_own_text(tmp_path):
    for name in "ab":
        (tmp_path / name).mkdir()
        model = tokenizers.models.WordLevel({"?": 0, name: 1}, unk_token="?")
        tokenizers.Tokenizer(model).save(str(tmp_path / name / "tokenizer.json"))
    for opened, expected in (("a", [1]), ("b", [0])):
        hub_format.parse_ahead(tmp_path / "a/tokenizer.json")
        (ahead,) = hub_format._parsed_ahead.values()
        first, second = (load_tokenizer(tmp_path / opened) for _ in range(2))
        assert first.encode("a") == second.encode("a") == expected
        assert [one._backend is ahead for one in (first, second)] == [opened == "a", False]


def test_an_equal_vocabulary_is_shared_and_nothing_else_is(hub_model, tmp_path, monkeypatch):
    monkeypatch.setattr(hub_format, "SHARED_FROM", 0)
    folder, ignored = hub_model("openai-community/gpt2"), shutil.ignore_patterns("*.safetensors")
    with_a_token, swapped = (shutil.copytree(folder, tmp_path / name, ignore=ignored) for name in "ab")
    settings = {"added_tokens_decoder": {"50257": {"content": "<pad>", "special": True}}}
    (with_a_token / "tokenizer_config.json").write_text(json.dumps(settings))
    saved = json.loads((folder / "tokenizer.json").read_bytes())
    saved["model"]["vocab"] |= {"a": 65, "b": 64}
    (swapped / "tokenizer.json").write_text(json.dumps(saved))

    # A base of a family that only transformers can tell, beside an adapter's copy, which names no family.
    by_transformers = shutil.copytree(folder, tmp_path / "c", ignore=ignored)
    (by_transformers / "config.json").write_text(json.dumps({"model_type": "gptj"}))

    first, second, third, fourth = map(load_tokenizer, (folder, with_a_token, swapped, by_transformers))
    assert second.encode("a<pad>", special=True) == [64, 50257]
    assert (first.size, third.encode("a")) == (50257, [65])
    first._backend.model.unk_token = "marked"
    assert [one._backend.model.unk_token for one in (second, third, fourth)] == ["marked", None, "marked"]
