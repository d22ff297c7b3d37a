import json
import random

import pytest
from tokenizers import models, pre_tokenizers, processors, trainers
from transformers import PreTrainedTokenizerFast

from harness.data.framing import Framing, Stops, read_chat
from harness.data.text import Codec, Layout, byte_level
from harness.errors import InputError

TEMPLATE = """{{ bos_token }}{% for message in messages %}
    {% if message.role == 'user' %}<user>{{ message.content | trim }}{{ eos_token }}{% endif %}
{% endfor %}{% if add_generation_prompt %}<bot>{% endif %}"""
PIECES = ["Question", ":", " one", ".\n", "\n", "é", "終わり", " two", "Quest"]


@pytest.fixture(scope="module")
def tokenizer():
    made = byte_level(models.BPE())
    specials, alphabet = ["<s>", "</s>", "<user>", "<bot>"], pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(special_tokens=specials, initial_alphabet=alphabet, show_progress=False)
    made.train_from_iterator(["Question: one two.\n\n Quest.:"], trainer)
    made.post_processor = processors.TemplateProcessing("<s> $A </s>", special_tokens=[("<s>", 0), ("</s>", 1)])
    return made


def chatting(tokenizer, folder, width=32):
    return Codec(tokenizer, Layout(512, width, 8, 1, 1, continues_prompt=True), Framing(read_chat(folder, None, "m")))


@pytest.mark.parametrize("own_file", [True, False])
def test_a_chat_prompt_has_the_ids_that_transformers_gives(tokenizer, tmp_path, own_file):
    theirs = PreTrainedTokenizerFast(tokenizer_object=tokenizer, bos_token="<s>", eos_token="</s>")
    theirs.chat_template = TEMPLATE
    theirs.save_pretrained(tmp_path)
    if not own_file:  # as older releases save it
        (tmp_path / "chat_template.jinja").unlink()
        named = [{"name": "tools", "template": ""}, {"name": "default", "template": TEMPLATE}]
        stated = {"chat_template": named, "bos_token": {"content": "<s>"}, "eos_token": "</s>", "pad_token": None}
        (tmp_path / "tokenizer_config.json").write_text(json.dumps(stated))
    text = " one {{ 7 * 7 }} "
    expected = theirs.apply_chat_template([{"role": "user", "content": text}], add_generation_prompt=True)["input_ids"]
    found = chatting(tokenizer, tmp_path).encode_prompts([text])
    assert found.tokens[0, : found.lengths[0]].tolist() == expected

    cut = chatting(tokenizer, tmp_path, 7).encode_prompts(["Question: one one one two"])
    assert tokenizer.decode(cut.tokens[0].tolist(), False) == "<s><user> one one two</s><bot>"
    assert cut.truncated == 1


@pytest.mark.parametrize(
    ("template", "message"),
    [
        (None, "no chat template"),
        ("{{ messages.__class__.__mro__ }}{{ messages[0].content }}", "SecurityError"),
        ("{{ messages.pop() }}", "SecurityError"),
        ("{% if %}", "TemplateSyntaxError"),
        ("yes", "leaves the prompt out"),
    ],
)
def test_a_bad_chat_template_is_refused(tmp_path, template, message):
    (tmp_path / "tokenizer_config.json").write_text(json.dumps({"chat_template": template}))
    with pytest.raises(InputError, match=message):
        read_chat(tmp_path, None, "m")


def test_a_cut_prompt_for_an_encoder_keeps_its_closing_token(tokenizer):
    found = Codec(tokenizer, Layout(512, 4, 8, 1, 1)).encode_prompts(["Question: one two", " one"])
    assert tokenizer.decode_batch(found.tokens.tolist(), False) == ["<s>Question:</s>", "<s> one</s></s>"]
    assert (found.lengths.tolist(), found.truncated) == ([4, 3], 1)


def test_stops_are_found_as_in_the_whole_text(tokenizer):
    strings, rng = ["Question:", "\n\n", "終わりé"], random.Random(0)
    stops = Stops(strings, tokenizer)
    for _ in range(200):
        text = "".join(rng.choices(PIECES, k=12))
        ids = tokenizer.encode(text, add_special_tokens=False).ids
        expected = min((text.split(each)[0] for each in strings), key=len)
        counts = range(1, len(ids) + 1)
        ends = next((n for n in counts if any(each in tokenizer.decode(ids[:n]) for each in strings)), None)
        assert next((n for n in counts if stops.reached(ids[:n], 1)), None) == ends
        kept, found = stops.cut(ids)
        assert found == expected and stops.cut(ids[:ends]) == (kept, found)
        assert tokenizer.decode(kept).startswith(found)
        assert not (kept and tokenizer.decode(kept[:-1]).startswith(found))


def test_a_special_token_can_be_a_stop(tokenizer):
    ids = tokenizer.encode(" one<user> two<bot> one", add_special_tokens=False).ids
    assert Stops(["<bot>"], tokenizer).cut(ids) == (ids[:3], " one two")
