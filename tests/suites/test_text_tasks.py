import json
import pickle
from pathlib import Path

import pandas as pd
import pytest
import sacrebleu

from harness.errors import InputError
from harness.task import Example
from suites.tasks.pairs import Pairs
from suites.tasks.texts import Texts

GERMAN = [f"Hund Nummer {number} läuft." for number in range(60)]
ENGLISH = [f"Dog number {number} runs, fast." for number in range(60)]
EXAMPLES = list(map(Example, GERMAN, ENGLISH))
GPT2 = {"hub": "openai-community/gpt2"}
BERT = {"hub": "google-bert/bert-base-uncased", "eos": "[CLS]", "pad": "[PAD]"}


def pairs(**keys):
    defaults = {"source": "de", "target": "en", "tokenizer": {"bpe": 300}, "prompt_length": 32, "length": 32}
    return Pairs(name="pairs", **defaults | keys)


def texts(**keys):
    return Texts(name="texts", **{"tokenizer": {"bpe": 300}, "length": 32} | keys)


def write(path, lines):
    path.write_text("".join(line + "\n" for line in lines), encoding="utf-8")
    return str(path)


def trained_on(task):
    codec = task.codec()
    return codec.decode(codec.trim(task.training_set(codec).targets.tolist()))


def hub_codec(task):
    try:
        return task.codec()
    except InputError as error:
        pytest.skip(f"the hub is out of reach: {error}")


@pytest.fixture
def folder(tmp_path):
    for stem, rows in [("train", slice(50)), ("val", slice(50, 60))]:
        write(tmp_path / f"{stem}.de", GERMAN[rows])
        write(tmp_path / f"{stem}.en", ENGLISH[rows])
    return tmp_path


@pytest.fixture
def task(folder):
    return pairs(data=str(folder), files={"train": "train", "test": "val"}, held_out=4)


@pytest.fixture
def judged(monkeypatch):
    """What the judge is given, in place of a judge."""
    calls = []
    monkeypatch.setattr(
        "harness.metrics.gen_ppl.gen_ppl", lambda texts, judge, **how: calls.append((texts, how)) or {"gen_ppl": None}
    )
    return calls


def test_a_missing_split_is_carved_from_the_end_of_train(task):
    assert task.examples("test", None) == EXAMPLES[50:]
    assert task.examples("validation", None) == EXAMPLES[46:50]
    assert task.examples("validation", 2) == EXAMPLES[46:48]
    assert trained_on(task) == ENGLISH[:46]


def test_held_out_texts_reach_neither_the_rows_nor_the_bpe(task, folder):
    write(folder / "train.de", [*GERMAN[:48], GERMAN[0], "Zebra"])
    write(folder / "train.en", [*ENGLISH[:49], "qqqq " * 500])
    assert trained_on(task) == ENGLISH[1:46]
    assert not any("qq" in token for token in task.codec().tokenizer.get_vocab())


def test_the_bpe_keeps_any_text(task):
    codec, text = task.codec(), " Größe\t花 👩‍🔬"
    assert (codec.layout.eos_id, codec.layout.pad_id, codec.layout.vocab_size) == (0, 1, 320)
    assert codec.decode(codec.trim(codec.encode_targets([text]).tokens.tolist())) == [text]


def test_an_edit_that_keeps_the_size_is_never_served_stale(task, folder):
    trained_on(task)
    write(folder / "train.en", [ENGLISH[0].replace("Dog", "Cat"), *ENGLISH[1:50]])
    assert trained_on(task)[0].startswith("Cat")


@pytest.mark.parametrize("name", ["all.de", "all.csv", "all.jsonl", "all.parquet"])
def test_one_file_gives_three_disjoint_splits(tmp_path, name):
    frame = pd.DataFrame({"EN": ENGLISH, "de": GERMAN})
    frame.to_csv(tmp_path / "all.csv", sep=";")
    frame.to_json(tmp_path / "all.jsonl", orient="records", lines=True)
    frame.to_parquet(tmp_path / "all.parquet")
    write(tmp_path / "all.de", GERMAN)
    write(tmp_path / "all.en", ENGLISH)
    task = pairs(data=str(tmp_path / name), hub={"id": "not/used"}, release={"subfolder": "not-used"})
    assert trained_on(task) == ENGLISH[:48]
    assert task.examples("validation", None) == EXAMPLES[48:54]
    assert task.examples("test", None) == EXAMPLES[54:]
    assert task.caveats(EXAMPLES) == []
    assert "is the training file" in task.with_input(task.data).caveats(EXAMPLES)[0]


def test_parallel_files_of_unequal_length_give_both_counts(task, folder):
    write(folder / "val.en", ENGLISH[:9])
    with pytest.raises(InputError, match=r"val\.de has 10 lines but .*val\.en has 9"):
        task.examples("test", 1)


def test_a_blank_line_shifts_nothing(task, folder):
    write(folder / "val.de", ["eins", "", "drei", ""])
    write(folder / "val.en", ["", "two", "three", ""])
    examples = task.examples("test", None)
    assert examples == [Example("eins", ""), Example("", "two"), Example("drei", "three")]
    assert len(task.caveats(examples)) == 2


def test_split_accents_are_pointed_out(task):
    examples = [Example("la\u0308uft", "runs"), Example("Cafe", "cafe\u0301"), Example("läuft", "runs")]
    assert task.caveats(examples) == ["2 of 3 examples are not in Unicode form NFC, which may lower scores."]


def test_a_users_input_finds_its_references_and_needs_no_training_data(folder):
    task = pairs(hub={"id": "not/used"})
    assert task.with_input(str(folder / "val.de")).examples("test", None) == EXAMPLES[50:]
    write(folder / "de.news.EN.txt", ["dog"])
    assert task.with_input(write(folder / "de.news.de.txt", ["Hund"])).examples("test", 9) == [Example("Hund", "dog")]
    with pytest.raises(InputError, match="the 'en' side"):
        task.with_input(str(folder / "val.en")).examples("test", None)


@pytest.mark.parametrize(("name", "lines"), [("mine.txt", ["Hund", " ", ""]), ("mine.csv", ["id,DE", "1,Hund"])])
def test_inputs_without_references_get_reference_free_scores(task, folder, name, lines):
    examples = task.with_input(write(folder / name, lines)).examples("test", None)
    assert examples == [Example("Hund", None)]
    assert list(task.score(examples, ["dog"], [[5]])) == ["entropy"]
    assert "no reference" in task.caveats(examples)[0]


def test_scores_are_those_that_the_task_names(task):
    outputs, ids = [text.replace("fast", "far") for text in ENGLISH], [[2, 3]] * 60
    scores = task.score(EXAMPLES, outputs, ids)
    assert scores["bleu"].value == pytest.approx(sacrebleu.corpus_bleu(outputs, [ENGLISH]).score)
    assert (task.metric, task.similarity) == ("bleu", "chrf")
    summaries = pairs(scores=["rouge"])
    assert summaries.metric == summaries.similarity == "rouge_l"
    assert set(summaries.score(EXAMPLES, outputs, ids)) == {"rouge_1", "rouge_2", "rouge_l", "entropy"}


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"data": "absent"}, "absent: no such file or folder"),
        ({"data": "."}, r"found none of test\.de.*task\.files"),
        ({"data": "lone.de"}, "no targets beside it"),
        ({"data": "few.csv"}, "2 texts are too few"),
        ({"test": "empty.txt"}, "no text here"),
        ({"release": "."}, r"no passages\.pickle"),
        ({}, r"task\.data=PATH"),
    ],
)
def test_missing_data_is_explained(folder, monkeypatch, keys, message):
    monkeypatch.chdir(folder)
    write(folder / "lone.de", GERMAN)
    write(folder / "few.csv", ["de,en", "a,b", "c,d"])
    write(folder / "empty.txt", [])
    with pytest.raises(InputError, match=message):
        pairs(**keys).examples("test", 1)


def test_a_hub_data_set_is_read_one_split_at_a_time(tmp_path, monkeypatch):
    monkeypatch.setattr("datasets.config.HF_DATASETS_CACHE", tmp_path / "cache")
    monkeypatch.setattr("datasets.config.HF_UPDATE_DOWNLOAD_COUNTS", False)
    repository = tmp_path / "wmt"
    (repository / "de-en").mkdir(parents=True)
    files = [{"split": split, "path": f"de-en/{split}-*"} for split in ("train", "validation")]
    card = json.dumps([{"config_name": "de-en", "data_files": files}])
    write(repository / "README.md", ["---", f"configs: {card}", "---"])
    frame = pd.DataFrame({"translation": [{"de": each.input, "en": each.reference} for each in EXAMPLES]})
    frame[50:].to_parquet(repository / "de-en/validation-0.parquet")
    (repository / "de-en/train-0.parquet").write_text("reading this fails")
    hub = {"id": str(repository), "config": "de-en", "splits": {"train": "train", "test": "validation"}}
    task = pairs(hub=hub, held_out=4)
    assert task.examples("test", None) == EXAMPLES[50:]
    frame[:50].to_parquet(repository / "de-en/train-0.parquet")
    assert task.examples("validation", None) == EXAMPLES[46:50]
    assert trained_on(task) == ENGLISH[:46]
    with pytest.raises(InputError, match="unknown split 'test'"):
        pairs(hub=hub | {"splits": None}).examples("test", 1)


def test_a_hub_out_of_reach_asks_for_a_folder(monkeypatch):
    def refuse(*_, **__):
        raise ConnectionError("no route")

    monkeypatch.setattr("datasets.load_dataset_builder", refuse)
    monkeypatch.setattr("huggingface_hub.snapshot_download", refuse)
    with pytest.raises(InputError, match=r"wmt/wmt14.*no route.*task\.data=FOLDER"):
        pairs(hub={"id": "wmt/wmt14"}).examples("test", 1)
    with pytest.raises(InputError, match=r"ncm-datasets.*task\.release=FOLDER"):
        pairs(release={"subfolder": "wmt14"}).examples("test", 1)


def test_the_releases_translations(tmp_path):
    (tmp_path / "sources.pickle").write_bytes(pickle.dumps(GERMAN))
    (tmp_path / "reference_translations.pickle").write_bytes(pickle.dumps(ENGLISH))
    assert pairs(release=str(tmp_path)).examples("test", 7) == EXAMPLES[:7]
    (tmp_path / "reference_translations.pickle").write_bytes(pickle.dumps(ENGLISH[1:]))
    with pytest.raises(InputError, match=r"60 rows but .* 59"):
        pairs(release=str(tmp_path)).examples("test", 7)


def test_the_gold_summary_never_reaches_the_prompt(tmp_path):
    # The prompt is wider than the cut, so only the reader can keep the summary out.
    task = pairs(release=str(tmp_path), tokenizer=GPT2, prompt_length=600)
    codec, summary = hub_codec(task), "Zebra escapes."
    assert (codec.layout.vocab_size, codec.layout.eos_id, codec.layout.pad_id) == (50304, 50256, 50257)
    passages = [codec.tokenizer.encode(text).ids[:512] for text in ("Café news.<|endoftext|>", "It rained. " * 300)]
    rows = [(ids + [50257] * 512)[:512] + codec.tokenizer.encode(summary).ids for ids in passages]
    (tmp_path / "passages.pickle").write_bytes(pickle.dumps(rows))
    (tmp_path / "reference_summaries.pickle").write_bytes(pickle.dumps([summary] * 2))
    examples = task.examples("test", None)
    assert [each.reference for each in examples] == [summary] * 2
    prompts = codec.encode_prompts([each.input for each in examples])
    assert prompts.tokens.tolist() == [(ids + [50257] * 600)[:600] for ids in passages]


def test_bert_rows_have_cls_first_last_and_between_sentences(tmp_path):
    task = texts(data=write(tmp_path / "a.txt", ["The cat", "", "A dog"] * 2), tokenizer=BERT, packed=True, length=7)
    codec = hub_codec(task)
    assert codec.layout.vocab_size == 30528
    assert codec.tokenizer.encode("the cat").ids == [1996, 4937]
    write(tmp_path / "a.txt", ["The cat", "", "A dog", "held", "out"])
    assert task.training_set(codec).targets.tolist() == [[101, 1996, 4937, 101, 1037, 3899, 101]]


def test_bert_decodes_as_the_published_protocol_does():
    from transformers import AutoTokenizer

    codec = hub_codec(texts(tokenizer=BERT, packed=True))
    ids = codec.tokenizer.encode("[CLS] It 's the Reps ' turn , and they won 't say 'unworkably' ! [CLS] Why ?").ids
    expected = AutoTokenizer.from_pretrained(BERT["hub"]).decode(ids, clean_up_tokenization_spaces=True)
    assert codec.decode([ids]) == [expected]
    assert "won't" in expected


def test_stories_end_at_the_end_of_text_mark(tmp_path):
    stories = [f"Story {number}.\n\nThe end." for number in range(10)]
    path = tmp_path / "train.txt"
    path.write_bytes(("\ufeff" + "\n<|endoftext|>\n".join(stories)).replace("\n", " \r\n").encode())
    assert trained_on(texts(data=str(path))) == stories[:8]


def test_unconditional_examples_read_no_data():
    task = texts(hub={"id": "not/used"})
    assert task.examples("test", None) == [Example("", None)] * 256
    assert len(task.examples("validation", 1000)) == 1000


def test_real_text_is_cut_like_an_output(tmp_path, judged):
    task = texts(data=write(tmp_path / "a.txt", ENGLISH), tokenizer={"bpe": 258}, length=13)
    assert set(task.real_text_scores("test", 3)) == {"gen_ppl", "entropy", "repetition", "duplication"}
    assert judged == [([text[:13] for text in ENGLISH[54:57]], {"protocol": "pooled", "length": None})]


def test_real_text_is_packed_like_an_output(tmp_path, judged):
    task = texts(
        data=write(tmp_path / "a.txt", ENGLISH), tokenizer={"bpe": 258}, length=6, packed=True, protocol="mdlm"
    )
    task.with_input(write(tmp_path / "b.txt", ["ab", "cdefg", "h"])).real_text_scores("test", 9)
    rows = [row.replace("$", "<|endoftext|>") for row in ("$ab$c$", "$defg$")]
    assert judged == [(rows, {"protocol": "mdlm", "length": 6})]


@pytest.mark.parametrize(
    ("name", "make", "keys", "count"),
    [
        ("wmt14/newstest2014.de", pairs, {}, 3003),
        ("xsum/test_1000.jsonl", pairs, {"source": "document", "target": "summary"}, 1000),
        ("tinystories/train_head.txt", texts, {}, 2316),
        ("lm1b/heldout_10-11.txt", texts, {}, 12216),
        ("openwebtext/owt_100token_excerpts.jsonl", texts, {}, 1000),
    ],
)
def test_published_files_have_their_documented_sizes(shared, name, make, keys, count):
    task = make(**keys).with_input(str(shared / "data" / name))
    assert sum(1 for _ in task.held_out_rows("test")) == count


def test_multi30k(shared):
    task = pairs(data=str(shared / "data/multi30k"), files={"train": "train", "test": "val"})
    lines = Path(task.data, "train.en").read_text(encoding="utf-8").splitlines()
    assert [each.reference for each in task.examples("validation", None)] == [line.strip() for line in lines[-1000:]]
    assert len(task.examples("test", None)) == 1014
