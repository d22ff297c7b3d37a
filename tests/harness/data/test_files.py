import csv
import json
import os
import pickle

import pandas as pd
import pytest

from harness.data.files import load_plain_pickle, read_lines, read_records, read_table, read_text
from harness.errors import InputError
from harness.system.cache import cache_folder, cached

TEXTS = ['"Hello", she said; twice.', "NA", "null", "007", "two\nlines", "Größe\u2028ok"]


def read_column(path, names):
    return read_table(path, names).texts


def write(path, text):
    path.write_bytes(text.encode())
    return path


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("mark", ["", "\ufeff"])
@pytest.mark.parametrize("last_end", [True, False])
def test_lines_keep_their_alignment(tmp_path, end, mark, last_end):
    lines = ["", "a\u2028b\x85c\x0cd\x1ee", "", "  ", "ü"]
    assert read_lines(write(tmp_path / "a.txt", mark + end.join(lines) + end * last_end)) == lines


@pytest.mark.parametrize(("text", "lines"), [("", []), ("\n", [""]), ("a\n\n", ["a", ""])])
def test_only_the_final_line_end_adds_no_line(tmp_path, text, lines):
    assert read_lines(write(tmp_path / "a.txt", text)) == lines


@pytest.mark.parametrize("read", [read_text, read_lines])
@pytest.mark.parametrize("encoding", ["latin-1", "utf-16"])
def test_another_encoding_is_refused(tmp_path, read, encoding):
    (tmp_path / "a.txt").write_text("Größe\n", encoding=encoding)
    with pytest.raises(InputError, match=r"a\.txt: not UTF-8.*save it as UTF-8"):
        read(tmp_path / "a.txt")


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "parquet"])
def test_a_missing_file_is_named(tmp_path, suffix):
    with pytest.raises(InputError, match=rf"absent\.{suffix}: No such file"):
        read_column(tmp_path / f"absent.{suffix}", ["output"])


@pytest.mark.parametrize(("suffix", "delimiter"), [("csv", ","), ("CSV", ";"), ("csv", "\t"), ("tsv", "\t")])
@pytest.mark.parametrize("title", [[], [["Output", ""], []], [["Results; final, really"], ["", ""]]])
def test_delimited_files_as_spreadsheets_save_them(tmp_path, suffix, delimiter, title):
    path = tmp_path / f"a.{suffix}"
    rows = [[number, text] for number, text in enumerate(TEXTS)]
    with path.open("w", encoding="utf-8-sig", newline="") as file:
        csv.writer(file, delimiter=delimiter).writerows(
            [*title, ["Id", " OUTPUT "], *rows[:2], ["", ""], *rows[2:], []]
        )
    assert read_column(path, ["output"]) == TEXTS


@pytest.mark.parametrize("columns", [["output"], ["guess"], ["input", "Output"]])
@pytest.mark.parametrize(
    ("suffix", "save"),
    [
        ("csv", lambda frame, path: frame.to_csv(path, index=False)),
        ("jsonl", lambda frame, path: frame.to_json(path, orient="records", lines=True)),
        ("json", lambda frame, path: frame.to_json(path, orient="records", indent=2)),
        ("parquet", lambda frame, path: frame.to_parquet(path)),
    ],
)
def test_tables_from_pandas(tmp_path, columns, suffix, save):
    texts = [TEXTS[0], "", *TEXTS[1:]]
    frame = pd.DataFrame(dict.fromkeys(columns, "other") | {columns[-1]: texts})
    save(frame, tmp_path / f"a.{suffix}")
    assert read_column(tmp_path / f"a.{suffix}", ["output"]) == texts


@pytest.mark.parametrize(
    ("name", "text", "column"),
    [
        ("a.csv", "output\nfirst\n\nthird\n", ["first", "", "third"]),
        ("a.csv", ",output\n0,first\n1,output\n", ["first", "output"]),
        ("a.csv", "text,output\nx,y\n", ["y"]),
        ("a.tsv", 'id\toutput\n1\t"Stop\n2\t"Go" now\n3\t"So"\n', ['"Stop', '"Go" now', '"So"']),
        ("a.tsv", 'id\toutput\n1\t"Go\n2\ton\n\n3\tnow"\n4\tend\n', ['"Go', "on", 'now"', "end"]),
        ("a.tsv", 'input\toutput\na\t"Go\nb"\ton\n', ['"Go', "on"]),
        ("a.tsv", 'output\tid\tnote\n"Go\t1\nnow"\t2\n', ['"Go', 'now"']),
        ("a.tsv", 'id\toutput\n1\t"Go"\n2\tsay "no"\n', ['"Go"', 'say "no"']),
        ("a.tsv", 'id\toutput\n1\t"say ""no"""\n2\t"if:\n\tx\n\t\ty"\n', ['say "no"', "if:\n\tx\n\t\ty"]),
        ("a.jsonl", '"\\ud83d\\ude42"\n', ["\N{SLIGHTLY SMILING FACE}"]),
        ("a.jsonl", '"a"\n\n{"output": null}\n{"output": "b", "meta": {"output": 1}}\n', ["a", "", "b"]),
    ],
)
def test_forms_that_could_shift_or_swap_texts(tmp_path, name, text, column):
    assert read_column(write(tmp_path / name, text), ["output", "text"]) == column


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.csv", "A dog runs.\nA cat sits.\n", "header row"),
        ("a.csv", "Report\n\nguess\nA dog runs.\n", "header row"),
        ("a.csv", "id\n1\n2\n", r"\['id'\].*'output'"),
        ("a.csv", "Index\n0\n1\n", r"\['Index'\].*'output'"),
        ("a.tsv", "input\nEin Hund.\n", r"\['input'\].*'output'"),
        ("a.jsonl", '{"source": "Ein Hund."}\n', r"line 1: .*\['source'\].*'output'"),
        ("a.csv", "left;right\n1;2\n", r"\['left', 'right'\].*'output'"),
        ("a.csv", "output,Output\na,b\n", "more than one column"),
        ("a.csv", "id,output\n1,a\n2,b, and c\n", "line 3: 3 cells under a header of 2"),
        ("a.csv", "id,output\n1\n", "line 2: 1 cells"),
        ("a.csv", 'id,output\n1,a\n2,"b\n3,c\n', "line 3: broken quoting"),
        ("a.jsonl", '{"output": "a"}\n{"output": \n', "line 2: not JSON"),
        ("a.jsonl", '{"output": ["a"]}\n', "line 1: 'output' holds list"),
        ("a.jsonl", '{"output": "a"}\n{"output": "b\\ud83d"}\n', r"line 2: '.ud83d' is only half of a character"),
        pytest.param("a.jsonl", '{"a": ' * 100_000, "line 1: nested too deeply", id="deep"),
        ("a.jsonl", '{"output": "a", "text": "x"}\n{"text": "y"}\n', "line 2: found 'text' where earlier rows have"),
        ("a.tsv", 'output\n"Go\non\nnow"\n', "line 2: a quotation runs over several lines"),
        ("a.parquet", "PAR1", "not a whole Parquet file"),
    ],
)
def test_doubtful_tables_are_refused(tmp_path, name, text, message):
    with pytest.raises(InputError, match=message):
        read_column(write(tmp_path / name, text), ["output", "text"])


def test_records_give_places_nested_and_optional_columns(tmp_path):
    path = write(tmp_path / "a.jsonl", "\n" + json.dumps({"translation": {"de": "Hund", "en": "dog"}}))
    assert list(read_records(path, [["en"], ["de"]], [["fr"]])) == [(f"{path}, line 2", ("dog", "Hund", None))]


@pytest.mark.parametrize("protocol", [3, 4, 5])
def test_plain_pickles_load(tmp_path, protocol):
    data = {1: b"\xff", "rows": [[1, 2], (b"a", "b"), None, 0.5]}
    (tmp_path / "a.pickle").write_bytes(pickle.dumps(data, protocol))
    assert load_plain_pickle(tmp_path / "a.pickle") == data


def test_a_pickle_runs_no_code(tmp_path):
    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    (tmp_path / "a.pickle").write_bytes(pickle.dumps([MakesFolder()]))
    with pytest.raises(InputError, match="mkdir"):
        load_plain_pickle(tmp_path / "a.pickle")
    assert not (tmp_path / "made").exists()


def test_a_cut_pickle_is_refused(tmp_path):
    (tmp_path / "a.pickle").write_bytes(pickle.dumps(list(range(100)))[:-9])
    with pytest.raises(InputError, match=r"a\.pickle: not a whole pickle"):
        load_plain_pickle(tmp_path / "a.pickle")


def test_the_cache_follows_the_environment(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setenv("NCM_BENCH_CACHE", str(tmp_path / "own"))
    assert cache_folder() == tmp_path / "own"
    monkeypatch.delenv("NCM_BENCH_CACHE")
    assert cache_folder() == tmp_path / "ncm-bench"


def test_an_interrupted_cache_entry_is_never_served(tmp_path):
    def interrupted(folder):
        (folder / "half").touch()
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        cached("test", str(tmp_path), interrupted)
    folder = cached("test", str(tmp_path), lambda folder: (folder / "whole").touch())
    assert [path.name for path in folder.iterdir()] == ["whole"]
    assert cached("test", str(tmp_path), interrupted) == folder
