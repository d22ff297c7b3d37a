"""Files from the Hugging Face hub."""

from pathlib import Path

from tokenizers import Tokenizer, decoders

from harness.data.files import read_text
from harness.errors import InputError
from harness.suite.hub_ids import OLD_NAMES


def download(repository: str, patterns: list[str], revision: str | None = None) -> Path:
    """The local snapshot of the files that match. Its last path component is the commit."""
    from huggingface_hub import snapshot_download

    repository = OLD_NAMES.get(repository, repository)
    try:
        return Path(snapshot_download(repository, revision=revision, allow_patterns=patterns))
    except Exception as error:  # the HTTP client's own errors pass through, and each hub release has another client
        cause = str(error).strip().partition("\n")[0] or type(error).__name__
        wanted = f"its revision {revision}" if revision else "it"
        raise InputError(f"'{repository}' is not a folder, and the hub did not give {wanted} ({cause})") from None


def load_tokenizer(name_or_path: str, eos: str | None, pad: str | None) -> tuple[Tokenizer, int | None, int | None]:
    """A text tokenizer with its EOS and pad ids. The pad token is added if it is new."""
    path = Path(name_or_path)
    if not path.exists():
        path = download(name_or_path, ["tokenizer.json"])
    tokenizer = read_tokenizer(path / "tokenizer.json" if path.is_dir() else path)
    tokenizer.post_processor = None  # the layout decides where special tokens go
    if isinstance(tokenizer.decoder, decoders.WordPiece):
        # The published LM1B scores judge "it's", which WordPiece alone decodes as "it ' s".
        tokenizer.decoder = decoders.Sequence([tokenizer.decoder, decoders.Fuse(), decoders.Replace(" ' ", "'")])
    if eos is not None and tokenizer.token_to_id(eos) is None:
        raise InputError(f"tokenizer {name_or_path} has no token {eos!r} to end texts with")
    tokenizer.add_special_tokens([token for token in (eos, pad) if token is not None])
    eos_id, pad_id = (None if token is None else tokenizer.token_to_id(token) for token in (eos, pad))
    return tokenizer, eos_id, pad_id


def read_tokenizer(path: Path) -> Tokenizer:
    text = read_text(path)
    try:
        return Tokenizer.from_str(text)
    except Exception as error:  # the library raises nothing narrower
        raise InputError(f"{path}: not a tokenizer file ({error})") from None
