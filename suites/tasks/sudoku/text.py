"""A Sudoku grid as text, as token ids and as a drawn board."""

from math import isqrt

from tokenizers import Regex, Tokenizer, decoders, models, pre_tokenizers, processors

from harness.data.text import Codec, Layout
from suites.tasks.sudoku.solver import BOX_COLUMNS

SEPARATOR = "/"
BOS = "^"  # an ordinary token, so that an output that holds one keeps it and counts as wrong
SYMBOLS = "0123456789" + SEPARATOR + BOS  # in the order of their ids
_TO_CHARACTERS = bytes.maketrans(bytes(range(10)), b"0123456789")


def grid_text(grid: bytes) -> str:
    """6x6 is 36 digits; 9x9 has a separator between rows, as in the paper."""
    digits = grid.translate(_TO_CHARACTERS).decode()
    if isqrt(len(grid)) == 6:
        return digits
    return SEPARATOR.join(digits[start : start + 9] for start in range(0, 81, 9))


def sudoku_codec(size: int) -> Codec:
    """One token a character. A 9x9 prompt stands between two BOS tokens."""
    symbols = SYMBOLS if size == 9 else SYMBOLS[: size + 1]
    tokenizer = Tokenizer(models.WordLevel({symbol: index for index, symbol in enumerate(symbols)}, unk_token="0"))
    tokenizer.pre_tokenizer = pre_tokenizers.Split(Regex("."), "isolated")
    tokenizer.decoder = decoders.Fuse()
    length = prompt_length = len(grid_text(bytes(size * size)))
    if size == 9:
        bos = (BOS, SYMBOLS.index(BOS))
        tokenizer.post_processor = processors.TemplateProcessing(single=f"{BOS} $A {BOS}", special_tokens=[bos])
        prompt_length += 2
    return Codec(tokenizer, Layout(len(symbols), prompt_length, length))


def draw(text: str, size: int) -> str:
    """A board with box lines. Text of another length comes back as it is."""
    if len(text) != len(grid_text(bytes(size * size))):
        return text
    stride = size + 1 if size == 9 else size
    rule = "+".join(["-" * (2 * BOX_COLUMNS + 1)] * (size // BOX_COLUMNS))[1:-1]
    lines = []
    for row in range(size):
        if row and row % (size // BOX_COLUMNS) == 0:
            lines.append(rule)
        cells = text[row * stride : row * stride + size].replace("0", ".")
        lines.append(" | ".join(" ".join(cells[start : start + BOX_COLUMNS]) for start in range(0, size, BOX_COLUMNS)))
    return "\n".join(lines)
