import json

import pandas as pd
import pytest
import sacrebleu
from commands import command

from harness.errors import InputError
from harness.metrics import scoring

OUTPUTS = "The cat sat on the mat.\n\nTwo dogs run, at speed, through the snow.\n"
REFERENCES = "The cat sat on a mat.\nNothing was written.\nTwo dogs run through the snow.\n"


def score_files(metric, outputs, *references, **options):
    return scoring.score_files(metric, outputs, references, **options)


@pytest.fixture
def write(tmp_path):
    def write(name, text):
        (tmp_path / name).write_bytes(text.encode())
        return tmp_path / name

    return write


def test_record_is_flat_json_with_column_names(write):
    record = score_files("BLEU", write("out.txt", OUTPUTS), write("ref.txt", REFERENCES))
    columns = {f"{name}{end}" for name in ("bleu", "bleu_lower") for end in ("", "_low", "_high")}
    assert set(record) == columns | {"samples", "empty", "signatures"}
    assert (record["samples"], record["empty"]) == (3, 1)
    assert set(record["signatures"]) == {"bleu", "bleu_lower"}
    assert json.loads(json.dumps(record, allow_nan=False)) == record


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("windows.txt", "\ufeff" + OUTPUTS.replace("\n", "\r\n")),
        ("unended.txt", OUTPUTS.rstrip()),
        ("rows.jsonl", "".join(json.dumps({"output": line}) + "\n" for line in OUTPUTS.splitlines())),
        ("sheet.csv", "Id;Output\n" + "".join(f"{i};{line}\n" for i, line in enumerate(OUTPUTS.splitlines()))),
    ],
)
def test_the_form_of_a_file_changes_nothing(write, name, text):
    references = write("ref.txt", REFERENCES)
    expected = score_files("chrf", write("out.txt", OUTPUTS), references)
    assert score_files("chrf", write(name, text), references) == expected


@pytest.mark.parametrize(
    ("metric", "outputs", "references", "message"),
    [
        ("meteor", OUTPUTS, REFERENCES, "Unknown metric 'meteor'.*rouge"),
        ("rouge", OUTPUTS, None, "out.txt.*--references"),
        ("bleu", OUTPUTS + "\n", REFERENCES, "out.txt has 4 outputs.*ref.txt has 3"),
        ("bleu", "", REFERENCES, "out.txt.*empty"),
        ("bleu", OUTPUTS, "\n\n\n", "ref.txt"),
    ],
)
def test_bad_input(write, metric, outputs, references, message):
    with pytest.raises(InputError, match=message):
        score_files(metric, write("out.txt", outputs), *([write("ref.txt", references)] if references else []))


def test_blank_references_are_pointed_out(write):
    record = score_files("rouge", write("out.txt", OUTPUTS + "\n"), write("ref.txt", REFERENCES + "\n"))
    assert "1 of the references are blank" in record["warning"]


def test_a_length_that_would_be_ignored_is_refused(write):
    with pytest.raises(InputError, match="--protocol mdlm"):
        score_files("gen_ppl", write("out.txt", OUTPUTS), length=128)


def test_bleu_of_a_public_wmt14_system(shared):
    data = shared / "data/wmt14"
    record = score_files("bleu", data / "system.bergamot-base.en", data / "newstest2014.en")
    assert round(record["bleu"], 2) == 35.65


def test_rouge_of_a_public_xsum_system(shared):
    data = shared / "data/xsum"
    record = score_files("rouge", data / "topic-convs2s-test-output.txt", data / "gold-test-sentences.txt")
    assert [round(record[column], 2) for column in ("rouge_1", "rouge_2", "rouge_l")] == [31.58, 11.49, 25.58]


def test_split_accents_are_scored_as_they_are_and_pointed_out(tmp_path):
    outputs, references = tmp_path / "outputs.txt", tmp_path / "references.txt"
    outputs.write_text("cafe\u0301\ntea\n", encoding="utf-8")
    references.write_text("café\ntea\n", encoding="utf-8")
    record = score_files("chrf", outputs, references)
    assert record["chrf"] < 100
    assert record["warning"].startswith(f"{outputs}: 1 texts are not in Unicode form NFC")
    assert "warning" not in score_files("chrf", references, references)


SOURCES = ["Die Katze saß auf der Matte.", "Zwei Hunde laufen durch den Schnee.", "Ein Mann fährt ein rotes Rad."]
GUESSES = ["The cat sat on the mat.", "Two dogs run through deep snow.", "A man rides a red bike."]
GOLD = ["The cat sat on a mat.", "Two dogs run through the snow.", "A man rides a red bicycle."]
BLEU = sacrebleu.corpus_bleu(GUESSES, [GOLD]).score


@pytest.fixture
def table(tmp_path):
    def table(name, columns, order=None):
        frame = pd.DataFrame(columns)
        frame, path = frame if order is None else frame.iloc[order], tmp_path / name
        if path.suffix == ".jsonl":
            frame.to_json(path, orient="records", lines=True)
        else:
            (frame.to_csv if path.suffix == ".csv" else frame.to_parquet)(path, index=False)
        return path

    return table


def test_every_file_of_references_counts(write):
    others = [GUESSES[0], *GOLD[1:]]
    files = [write(f"{number}.txt", "\n".join(texts)) for number, texts in enumerate([GUESSES, others, GOLD])]
    words = ["score", "--metric", "bleu", "--outputs", files[0], "--references", files[1], "--references", files[2]]
    assert json.loads(command(*words, "--json").out)["bleu"] == sacrebleu.corpus_bleu(GUESSES, [others, GOLD]).score
    twice = command(*words, "--outputs", files[1])
    assert twice.status == 2 and "--outputs is given 2 times" in twice.error


@pytest.mark.parametrize(
    ("own", "other"),
    [
        ({"id": [7, 8, 9]}, {"ID": ["7", "8", "9"]}),
        ({"id": [7.0, 8.0, 9.0]}, {"idx": [7, 8, 9]}),
        ({"id": [7, 8, 9]}, {"id": [7.0, 8.0, 9.0]}),
        ({"doc_id": ["a", "a", "b"], "segId": [1, 2, 1], "run_id": 1}, {"doc_id": list("aab"), "seg id": [1, 2, 1]}),
        ({"input": SOURCES}, {"source": SOURCES}),
    ],
)
def test_shuffled_rows_find_their_references(table, own, other):
    outputs = table("out.jsonl", own | {"output": GUESSES}, [2, 0, 1])
    assert score_files("bleu", outputs, table("ref.csv", other | {"reference": GOLD}, [1, 0, 2]))["bleu"] == BLEU


@pytest.mark.parametrize(
    ("own", "other", "message"),
    [
        ({"id": [1, 2, 3]}, {"id": [1, 2, 4]}, "do not match by id: only .*ref.csv has 4"),
        ({"id": [1, 1, 2]}, {"id": [1, 2, 1]}, "some are repeated"),
        ({"id": [3, 1, 2]}, {}, "not in the order of the column 'id'"),
        ({"source": ["x", "y", "z"]}, {"source": ["y", "x", "z."]}, "on different rows"),
        ({"model": ["a", "a", "b"]}, {}, "several systems: its column 'model' has a; b"),
    ],
)
def test_rows_that_cannot_be_matched_are_refused(table, own, other, message):
    with pytest.raises(InputError, match=message):
        score_files("bleu", table("out.csv", own | {"output": GUESSES}), table("ref.csv", other | {"reference": GOLD}))


@pytest.mark.parametrize("keys", [{"qid": ["x", "y", "z"]}, {"source": ["x", "x", "z"]}])
@pytest.mark.parametrize("numbered", [False, True])
def test_any_common_key_finds_the_references(table, keys, numbered):
    index = {"index": [1, 2, 0]} if numbered and "source" in keys else {}  # each file's own row numbers
    outputs = table("out.csv", keys | index | {"output": GUESSES}, [2, 0, 1])
    references = table("ref.csv", keys | dict.fromkeys(index, (0, 1, 2)) | {"reference": GOLD})
    assert score_files("bleu", outputs, references)["bleu"] == BLEU


def test_systems_are_told_by_their_repeated_ids(tmp_path):
    (path := tmp_path / "both.csv").write_text("id,steps,output,reference\n1,4,a,a\n2,4,b,b\n1,8,c,a\n2,8,d,b\n")
    with pytest.raises(InputError, match="its column 'steps' has 4; 8"):
        score_files("bleu", path, path)


def test_ids_that_only_one_file_has_leave_the_order_alone(table):
    outputs = table("out.csv", {"index": [0, 1, 2], "text": GUESSES, "input": SOURCES, "loss": 0.5, "lang": "en"})
    assert score_files("bleu", outputs, table("ref.csv", {"id": [93, 12, 40], "reference": GOLD}))["bleu"] == BLEU


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"id": [1, 2, 3], "text": GUESSES}, "both the outputs and the references"),
        ({"guess": GUESSES}, "both the outputs and the references"),
        ({"text": SOURCES, "summary": GOLD}, "'text', beside summary, may hold the inputs.*the name output"),
        ({"text": SOURCES, "prediction": GUESSES}, "may hold the inputs.*the name reference"),
    ],
)
def test_one_table_needs_a_column_for_each_side(table, columns, message):
    path = table("both.jsonl", columns)
    with pytest.raises(InputError, match=message):
        score_files("bleu", path, path)


@pytest.mark.parametrize("columns", [{"document": SOURCES}, {"text": SOURCES, "translation": GUESSES}])
def test_the_input_is_not_taken_for_the_output(table, write, columns):
    with pytest.raises(InputError, match="may hold the inputs"):
        score_files("bleu", table("out.csv", columns), write("ref.txt", "\n".join(GOLD)))


def test_a_runs_samples_are_scored_a_cell_at_a_time_and_a_seed_at_a_time(table, write):
    keys = {"cell": [0] * 6 + [1] * 3, "model": ["ar"] * 6 + ["ncm"] * 3, "seed": [0, 0, 0, 1, 1, 1, 0, 0, 0]}
    path = table(
        "samples.parquet", keys | {"index": [0, 1, 2] * 3, "reference": GOLD * 3, "output": [*GUESSES, *GOLD, *GUESSES]}
    )
    for references in (path, write("ref.txt", "\n".join(GOLD))):
        assert score_files("bleu", path, references, cell=1)["bleu"] == BLEU
        assert score_files("bleu", path, references, cell=0)["bleu"] == pytest.approx((BLEU + 100) / 2)
    for cell, message in [(None, "holds 2 cells. Choose one with --cell NUMBER: 0 ar; 1 ncm"), (2, "has no cell 2")]:
        with pytest.raises(InputError, match=message):
            score_files("bleu", path, path, cell=cell)
    with pytest.raises(InputError, match="has none"):
        score_files("bleu", references, references, cell=0)


@pytest.mark.parametrize("form", ["{}\n<|endoftext|>\n", "{}<|endoftext|>", "<|endoftext|>{}<|endoftext|>\n"])
def test_stories_are_read_whole(write, form):
    stories = "".join(form.format(text.replace(" ", "\n\n", 1)) for text in GUESSES)
    record = score_files("bleu", write("out.txt", stories), write("ref.txt", "\n".join(GOLD)))
    assert (record["samples"], record["empty"], record["bleu"]) == (3, 0, BLEU)
