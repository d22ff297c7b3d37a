import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import sacrebleu
from rouge_score.rouge_scorer import RougeScorer

from harness.metrics import overlap

PAIRS = [
    ("The cats were sitting on the mat.", "The cat sat on the mat."),
    ("", "Nothing was written here."),
    ("a man RIDES a red bicycle down the hill", "A man rides a red bicycle down a hill."),
    ("Café au lait, s'il vous plaît!", "Un café, s'il vous plaît."),
    ("no no no no no", "no"),
    ("An answer without a reference", ""),
    ("Two dogs are running through the snow.", "Two dogs run through the deep snow."),
]
OUTPUTS, REFERENCES = map(list, zip(*PAIRS, strict=True))


def test_bleu_and_chrf_equal_sacrebleu_across_blocks(monkeypatch):
    monkeypatch.setattr(overlap, "PAIRS_IN_MEMORY", 3)
    scores = overlap.bleu(OUTPUTS, REFERENCES) | overlap.chrf(OUTPUTS, REFERENCES)
    assert {column: score.value for column, score in scores.items()} == {
        "bleu": sacrebleu.corpus_bleu(OUTPUTS, [REFERENCES]).score,
        "bleu_lower": sacrebleu.corpus_bleu(OUTPUTS, [REFERENCES], lowercase=True).score,
        "chrf": sacrebleu.corpus_chrf(OUTPUTS, [REFERENCES]).score,
    }
    assert all(score.low < score.value < score.high for score in scores.values())
    assert "case:mixed|eff:no|tok:13a" in scores["bleu"].signature
    assert "case:lc" in scores["bleu_lower"].signature


def test_bleu_interval_is_as_wide_as_sacrebleus():
    outputs, references = OUTPUTS * 20, REFERENCES * 20
    expected = sacrebleu.BLEU().corpus_score(outputs, [references], n_bootstrap=1000)
    score = overlap.bleu(outputs, references)["bleu"]
    assert (score.high - score.low) / 2 == pytest.approx(expected._ci, rel=0.1)


@pytest.mark.parametrize(("column", "kind"), [("rouge_1", "rouge1"), ("rouge_2", "rouge2"), ("rouge_l", "rougeL")])
def test_rouge_equals_rouge_score(column, kind):
    scorer = RougeScorer([kind], use_stemmer=True)
    expected = np.mean([scorer.score(reference, output)[kind].fmeasure for output, reference in PAIRS])
    assert overlap.rouge(OUTPUTS, REFERENCES)[column].value == pytest.approx(100 * expected)


@pytest.mark.parametrize(
    ("output", "expected"),
    [("1234", 100), ("1 2 | 3 4\n", 100), ("12/34", 100), ("1,2;3,4", 100), ("1243", 0), ("123", 0), ("12.34", 0)],
)
def test_solved_compares_cells_only(output, expected):
    assert overlap.solved([output], ["12|34"])["solved"].value == expected


@pytest.mark.parametrize("metric", [overlap.bleu, overlap.chrf, overlap.rouge, overlap.solved])
def test_extremes(metric):
    references = ["one two three four five", "six seven eight nine ten"]
    assert {score.value for score in metric(["", " "], references).values()} == {0}
    assert {score.value for score in metric(references, references).values()} == {100}
    assert {score.value for score in metric([], []).values()} == {None}
    with pytest.raises(ValueError):
        metric(references[:1], references)


CHINESE = ("今天的天气非常好，我们去公园散步。", "今天的天气非常好，我们去花园散步。")  # noqa: RUF001
JAPANESE = ("今日はとても天気が良いので、公園を散歩します。", "今日はとても天気が悪いので、公園を散歩します。")


@pytest.mark.parametrize(
    ("pairs", "tokenizer"),
    [
        ([CHINESE, CHINESE, ("“Apple” iPhone 15", "“Apple” iPhone 16")], "zh"),
        ([JAPANESE, ("東京都知事選挙", "東京都議会選挙")], "char"),
        ([("วันนี้อากาศดีมาก", "วันนี้อากาศร้อนมาก")], "char"),
        ([("오늘은 날씨가 아주 좋아서 공원에 갑니다", "오늘은 날씨가 아주 좋아서 학교에 갑니다")], "13a"),
        ([("He flew to 北京 on “Monday” night", "He flew to 北京 on “Sunday” night")], "13a"),
    ],
)
def test_bleu_equals_sacrebleu_with_the_tokenizer_of_the_script(pairs, tokenizer):
    outputs, references = zip(*pairs, strict=True)
    score = overlap.bleu(outputs, references)["bleu"]
    assert score.value == sacrebleu.corpus_bleu(outputs, [references], tokenize=tokenizer).score > 30
    assert f"|tok:{tokenizer}|" in score.signature


def test_chinese_lines_among_english_ones_count_by_character():
    score = overlap.bleu([CHINESE[0], *OUTPUTS], [CHINESE[1], *REFERENCES])["bleu"]
    spaced = [" ".join(text) for text in CHINESE]
    assert score.value == sacrebleu.corpus_bleu([spaced[0], *OUTPUTS], [[spaced[1], *REFERENCES]]).score
    assert "|tok:13a+zh|" in score.signature


def test_outputs_do_not_choose_the_tokenizer():
    assert "|tok:13a|" in overlap.bleu(CHINESE, REFERENCES[:2])["bleu"].signature
    assert "|tok:ascii|" in overlap.rouge(CHINESE, REFERENCES[:2])["rouge_1"].signature


@pytest.mark.parametrize(
    ("output", "reference", "shared"),
    [
        ("Кошка спит дома.", "кошка спит дома", 1),
        ("ΟΔΟΣ ΚΛΕΙΣΤΗ", "οδος κλειστη", 1),
        ("Выборы прошли осенью 2020", "Цены выросли летом 2020", 1 / 4),
        ("बिल्ली घर में सोती", "बिल्ली घर से आती", 2 / 4),
        ("القطة تنام هنا", "القطة تأكل هنا", 2 / 3),
        ("猫在家里", "狗在家里", 3 / 4),
        ("ねこがいる。", "ねこがくる。", 4 / 5),
        ("กินดี", "กินดู", 2 / 3),
        ("má tôi", "mà tôi", 1 / 2),
        ("Die Größe", "Die Grüße", 1 / 2),
    ],
)
def test_rouge_counts_the_words_of_every_script(output, reference, shared):
    score = overlap.rouge([output], [reference])["rouge_1"]
    assert score.value == pytest.approx(100 * shared)
    assert "|tok:unicode|" in score.signature


def test_a_foreign_output_gains_nothing_from_a_shared_year():
    assert overlap.rouge(["Выборы прошли осенью 2020"], ["The floods of 2020"])["rouge_1"].value == 25


def test_several_references_equal_sacrebleu_and_rouge_score():
    others = [*OUTPUTS[:3], *reversed(REFERENCES[3:])]
    scores = {
        column: score.value
        for metric in (overlap.bleu, overlap.chrf, overlap.rouge)
        for column, score in metric(OUTPUTS, REFERENCES, others).items()
    }
    assert scores["bleu"] == sacrebleu.corpus_bleu(OUTPUTS, [REFERENCES, others]).score
    assert scores["chrf"] == sacrebleu.corpus_chrf(OUTPUTS, [REFERENCES, others]).score
    best = RougeScorer(["rouge2"], use_stemmer=True).score_multi
    expected = [best(own, output)["rouge2"].fmeasure for output, *own in zip(OUTPUTS, REFERENCES, others, strict=True)]
    assert scores["rouge_2"] == pytest.approx(100 * np.mean(expected))
    assert overlap.solved(["12", "34", "56"], ["12", "0", "0"], ["0", "34", "0"])["solved"].value == 200 / 3


def test_importing_loads_neither_torch_nor_nltk():
    program = "import sys, harness.metrics.scoring, harness.metrics.mbr; assert not {'torch', 'nltk'} & {*sys.modules}"
    subprocess.run([sys.executable, "-c", program], check=True, cwd=Path(__file__).parents[3])
