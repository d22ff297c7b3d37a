"""What the clock holds when the sampler does nothing, for 1,024 samples at batch 16.

    python -m benchmarks.overhead

The first row is the harness alone: outputs of three tokens and no prompt. The others add each task's tokenizing and
detokenizing, which the protocol puts on the clock. Every output has its full length.
"""

from benchmarks.common import PLUG_INS, measure, print_table
from harness.suite.file import load_suite


def main() -> None:
    suite = load_suite("speed")
    tasks = {"harness alone": {"kind": "synthetic", "vocab_size": 512, "length": 3}}
    tasks |= {name[4:]: model.task or suite.task for name, model in suite.models.items() if name.startswith("ncm-")}
    models = {name: {"method": f"{PLUG_INS}:Idle", "weights": "random", "task": task} for name, task in tasks.items()}
    rows = measure("speed", {"models": models, "samples": 1024, "repeats": 15, "ceiling": False})
    print_table(["Task", "Milliseconds"], ([row["model"], 1000 * row["seconds"]] for row in rows))


if __name__ == "__main__":
    main()
