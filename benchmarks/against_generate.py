"""A pretrained causal model on our tuned engine, beside transformers' `generate`, at batches 1 and 16.

    python -m benchmarks.against_generate [MODEL] [--precision bfloat16] [--length 64] [--repeats 5]

Both are cells of one run, so they have the same prompts, precision and clock, and their repeats alternate. Decoding is
greedy, and both stop when the whole batch has ended.
"""

import argparse
import json
import tempfile
from pathlib import Path

from torch import Tensor

from baselines.causal_lm import CausalLM
from benchmarks.common import print_table, run_here
from harness.method import Batch, Settings
from harness.nn.prompt import Guidance
from harness.store.folder import records

BATCH_SIZES = [1, 16]
PROMPTS = [
    f"Here is a long and detailed {form} about {subject}, written for readers who are new to the subject. First,"
    for form in ("essay", "lecture", "story", "report")
    for subject in ("the tides", "the history of printing", "how bees find flowers", "prime numbers")
]


class Generate(CausalLM):
    """`generate` as it comes, with its dynamic cache."""

    def sample(self, batch: Batch, settings: Settings) -> Tensor:
        state, length, eos = self.begin(batch.prompt, Guidance(0)), self.layout.length, self.layout.eos_id
        ends = {"eos_token_id": [eos, *self.config.other_eos_ids], "pad_token_id": eos}
        text = self.stepper.model.generate(
            state.prompt, attention_mask=state.seen, do_sample=False, max_new_tokens=length, **ends
        )
        new, tokens = text[:, state.prompt.shape[1] :], text.new_full((len(text), length), eos)
        tokens[:, : new.shape[1]] = new
        return tokens


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--precision", default="auto")
    parser.add_argument("--engine", default="tuned")
    parser.add_argument("--length", type=int, default=64)
    parser.add_argument("--repeats", type=int, default=5)
    options = parser.parse_args()
    weights = str(Path(options.model).absolute()) if Path(options.model).exists() else options.model
    ours = {"weights": weights, "settings": {"temperature": 0}}
    task = {"kind": "pairs", "test": "prompts.jsonl", "source": "q", "target": "q", "prompt_length": 32}
    suite = {
        "task": task | {"length": options.length},
        "models": {"ours": ours, "generate": ours | {"method": f"{__file__}:Generate"}},
        "batch_sizes": BATCH_SIZES,
        "batches": 1,
    } | {key: getattr(options, key) for key in ("precision", "engine", "repeats")}
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "prompts.jsonl").write_text("".join(json.dumps({"q": each}) + "\n" for each in PROMPTS))
        (path := Path(folder, "generate.yaml")).write_text(json.dumps(suite))
        cells = {(row["model"], row["batch_size"]): row for row in records(run_here(str(path), {}).results)}
    rows = []
    for size in BATCH_SIZES:
        own, rival = cells["ours", size], cells["generate", size]
        faults = "; ".join(each["reason"] for each in (own, rival) if each["status"] != "ok")
        ratio = None if faults else rival["seconds"] / own["seconds"]
        rows.append(
            [size, own["precision"], own["tokens"], rival["tokens"], own["seconds"], rival["seconds"], ratio, faults]
        )
    print_table(
        ["Batch", "Precision", "Our tokens", "Its tokens", "Our seconds", "Its seconds", "Speed-up", "Faults"], rows
    )


if __name__ == "__main__":
    main()
