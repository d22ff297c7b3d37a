"""A pretrained causal model on our tuned engine, beside transformers' `generate`, at batches 1 and 16.

    python -m benchmarks.against_generate [MODEL] [--precision bfloat16] [--length 64] [--repeats 5]

Both are cells of one run, so they have the same prompts, precision and clock, and their repeats alternate. Decoding is
greedy, and both stop when the whole batch has ended. The MODEL `random` is SmolLM2-135M's shape with random weights,
for a machine that cannot reach the hub.
"""

import argparse
import json
import tempfile
from pathlib import Path

from torch import Tensor
from transformers import LlamaConfig, LlamaForCausalLM, PreTrainedTokenizerFast

from baselines.causal_lm import CausalLM
from benchmarks.common import print_table, run_here
from harness.method import Batch, Settings
from harness.nn.prompt import Guidance
from harness.store.folder import records
from suites.tasks.synthetic import Synthetic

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


def save_random_weights(folder: Path) -> None:
    sizes = {"num_hidden_layers": 30, "hidden_size": 576, "intermediate_size": 1536, "vocab_size": 49152}
    config = LlamaConfig(**sizes, num_attention_heads=9, num_key_value_heads=3, tie_word_embeddings=True)
    LlamaForCausalLM(config).bfloat16().save_pretrained(folder)
    tokenizer = Synthetic(name="shape", vocab_size=config.vocab_size, length=3).codec().tokenizer
    PreTrainedTokenizerFast(tokenizer_object=tokenizer).save_pretrained(folder)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--precision", default="auto")
    parser.add_argument("--engine", default="tuned")
    parser.add_argument("--length", type=int, default=64)
    parser.add_argument("--repeats", type=int, default=5)
    options = parser.parse_args()
    weights = str(Path(options.model).absolute()) if Path(options.model).exists() else options.model
    weights = "./shape" if weights == "random" else weights
    ours = {"weights": weights, "settings": {"temperature": 0}}
    task = {"kind": "pairs", "test": "prompts.jsonl", "source": "q", "target": "a", "prompt_length": 32}
    suite = {
        "task": task | {"length": options.length},
        "models": {"ours": ours, "generate": ours | {"method": f"{__file__}:Generate"}},
        "batch_sizes": BATCH_SIZES,
        "batches": 1,
    } | {key: getattr(options, key) for key in ("precision", "engine", "repeats")}
    with tempfile.TemporaryDirectory() as folder:
        if options.model == "random":
            save_random_weights(Path(folder, weights))
        Path(folder, "prompts.jsonl").write_text(
            "".join(json.dumps({"q": each, "a": "unused"}) + "\n" for each in PROMPTS)
        )
        (path := Path(folder, "generate.yaml")).write_text(json.dumps(suite))
        cells = {(row["model"], row["batch_size"]): row for row in records(run_here(str(path), {}).results)}
    rows = []
    for size in BATCH_SIZES:
        own, rival = cells["ours", size], cells["generate", size]
        broken = [own] * (own["status"] != "ok") + [rival] * (rival["status"] == "failed")  # its calls are not counted
        faults = "; ".join(each["reason"] for each in broken)
        ratio = None if faults else rival["seconds"] / own["seconds"]
        rows.append(
            [size, own["precision"], own["tokens"], rival["tokens"], own["seconds"], rival["seconds"], ratio, faults]
        )
    print_table(
        ["Batch", "Precision", "Our tokens", "Its tokens", "Our seconds", "Its seconds", "Speed-up", "Faults"], rows
    )


if __name__ == "__main__":
    main()
