"""Every built-in method at a tiny size, with settings that between them reach each of its graphed regions."""

import json

from toy import PADDED, SHAPE, UNCONDITIONAL

from harness.suite.schema import Suite

PENALTIES = {"frequency_penalty": 1.0, "frequency_deficit": 0.5, "adjacency_penalty": 1.0}
SHAPED = {"temperature": 0.8, "top_k": 5, "top_p": 0.9}
TOKENIZER = {"levels": (1, 3, 6), "latent_width": 16, "codebook_size": 8, "decoder_heads": 2}
AURORA = {"condition_width": 8, "block": 4, "input_rank": 4, "autoencoder": {"depth": 1}}
LCM = {"autoencoder": {"segment": 2, "width": 8, "token_width": 8, "budget_share": 0.4}}
LCM_DENOISER = LCM | {"condition_width": 8}
LCM_TWO_TOWER = LCM_DENOISER | {"context_depth": 1}
LCM_QUANT = LCM_DENOISER | {"quantizer": {"codebooks": 3, "size": 8, "budget_share": 0.25}}
SENTENCES = {"autoencoder": LCM["autoencoder"] | {"sentence_ends": (3, 4), "decoder_depth": 1, "decoder_heads": 1}}
LLAMA = {"norm": "rms", "mlp": "swiglu", "mlp_width": 24, "key_heads": 1, "head_width": 12, "rope_amplitude": 1.2}
DREAM = {"shifted": True, "schedule": "dream", "position_table": True}

CASES = {
    "ncm hard": ("ncm", PADDED, {"tokenizer": TOKENIZER, "head": "tied"}, SHAPED | PENALTIES | {"guidance": 1.0}),
    "ncm soft": (
        "ncm",
        PADDED,
        {"tokenizer": TOKENIZER, "level0": "prompt", "attention": "two_level", "drafts": 0.8},
        {"soft": True, "revisions": 1},
    ),
    "ncm unconditional": ("ncm", UNCONDITIONAL, {"tokenizer": TOKENIZER, "head": "shared", "input_conv": True}, {}),
    "ar": ("ar", PADDED, {"position_table": True}, SHAPED | PENALTIES | {"guidance": 1.0}),
    "ar continuing": ("ar", PADDED, {"continues_prompt": True}, {"temperature": 0}),
    "ar as llama": ("ar", PADDED, LLAMA | {"continues_prompt": True}, {}),
    "ar unconditional": ("ar", UNCONDITIONAL, {}, {}),
    "mdlm ancestral": ("mdlm", PADDED, {}, {"steps": 3, "guidance": 1.0}),
    # Without a position table, all masks have the same logits, and rounding would choose among them.
    "mdlm confidence": (
        "mdlm",
        UNCONDITIONAL,
        {"mask_id": 4, "position_table": True},
        {"steps": 3, "order": "confidence"},
    ),
    "mdlm threshold": (
        "mdlm",
        UNCONDITIONAL,
        {"position_table": True},
        {"threshold": 0.3, "block": 3, "cache": "dual"},
    ),
    "mdlm remasking": ("mdlm", PADDED, {}, {"steps": 3, "remask": 0.9, "remask_schedule": "confidence"}),
    "masked_lm": ("masked_lm", PADDED, LLAMA, {"steps": 2, "order": "margin", "guidance": 1.0}),
    "masked_lm as dream": ("masked_lm", PADDED, DREAM, SHAPED | {"entropy_bound": 9.0, "block": 3, "cache": "prefix"}),
    "masked_lm remasking": ("masked_lm", UNCONDITIONAL, DREAM, {"steps": 2, "remask": 0.5}),
    "duo": ("duo", PADDED, {"condition_width": 8}, SHAPED | PENALTIES | {"steps": 2, "guidance": 1.0}),
    "duo drawn": ("duo", UNCONDITIONAL, {"condition_width": 8}, {"steps": 2, "tail": "draw"}),
    "duo as published": ("duo", PADDED, {"condition_width": 8}, {"steps": 2, "posterior": "full"}),
    "distilled_duo": ("distilled_duo", PADDED, {"condition_width": 8}, {"steps": 2}),
    "fmlm": ("fmlm", PADDED, {"condition_width": 8}, {"steps": 2, "jumps": 2, "guidance": 1.0}),
    "e2d2": ("e2d2", PADDED, {"decoder_depth": 1}, {"steps": 2, "guidance": 1.0}),
    "e2d2 ancestral": ("e2d2", UNCONDITIONAL, {"decoder_depth": 1}, SHAPED | {"order": "ancestral"}),
    "aurora": ("aurora", PADDED, AURORA, {"steps": 2, "solver": "stochastic", "guidance": 1.0}),
    "aurora unconditional": ("aurora", UNCONDITIONAL, AURORA, {"steps": 2}),
    "lcm_base": ("lcm_base", PADDED, SENTENCES, {"guidance": 1.0}),
    "lcm_one_tower": ("lcm_one_tower", UNCONDITIONAL, LCM_DENOISER | {"skip": True}, {"steps": 2}),
    "lcm_two_tower": ("lcm_two_tower", PADDED, LCM_TWO_TOWER | {"denoiser_positions": True}, {"steps": 2}),
    "lcm_quant": ("lcm_quant", PADDED, LCM_QUANT, {"steps": 2, "guidance": 1.0, "reencode": True}),
    "lcm_quant continuous": ("lcm_quant", UNCONDITIONAL, LCM_QUANT | {"target": "continuous"}, {"steps": 2}),
    "speculative": ("speculative", PADDED, {"position_table": True}, SHAPED | {"lookahead": 2, "guidance": 1.0}),
    "speculative greedy": ("speculative", UNCONDITIONAL, {}, {"temperature": 0}),
}

CONFIGS = {
    "ncm": {"tokenizer": TOKENIZER | {"budget_share": 0.5}},
    "ar": {},
    "mdlm": {},
    "duo": {"condition_width": 8},
    "distilled_duo": {"condition_width": 8, "distillation_share": 0.5, "first_gap": 0.25, "rounds": 2},
    "fmlm": {"condition_width": 8},
    "e2d2": {"decoder_depth": 1},
    "aurora": AURORA | {"autoencoder": {"depth": 1, "budget_share": 0.5, "embedding_dropout": 0, "latent_dropout": 0}},
    "lcm_base": LCM,
    "lcm_one_tower": LCM_DENOISER,
    "lcm_two_tower": LCM_TWO_TOWER,
    "lcm_quant": LCM_QUANT,
    "speculative": {"draft_share": 0.5},
    "causal_lm": {"architecture": {"model_type": "gpt2"}},
}
# Over CONFIGS, for the tests of learning. Their outputs have 8 tokens, and they set width and depth themselves.
FOR_LEARNING = {
    "ncm": {"tokenizer": TOKENIZER | {"levels": (1, 4, 8), "codebook_size": 16, "budget_share": 0.5}},
    "distilled_duo": {"distillation_share": 0.1, "first_gap": 1 / 64},
    "aurora": {"input_rank": 16, "block": 8, "autoencoder": CONFIGS["aurora"]["autoencoder"] | {"budget_share": 0.25}},
    "lcm_quant": {
        "autoencoder": {"segment": 2, "width": 16, "token_width": 16, "budget_share": 0.2},
        "quantizer": {"codebooks": 2, "size": 64, "budget_share": 0.15},
    },
}
BART = {"model_type": "bart", "d_model": 16} | {
    f"{side}_{key}": size
    for side in ("encoder", "decoder")
    for key, size in {"layers": 1, "attention_heads": 2, "ffn_dim": 16}.items()
}
BERT = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
NEVER_TRAINED = {
    "encoder_decoder": {"architecture": BART},
    "encoder_lm": {"architecture": {"model_type": "bert"} | BERT},
    "masked_lm": {},
}


def tiny_suite(folder, configs=CONFIGS):
    """The methods, on a task whose prompts and targets vary in length."""
    words = ["a", "be", "sea", "d", "if", "go"]
    rows = ({"source": f"{first} {second}", "text": second + first} for first in words for second in words)
    for split in ("train", "validation", "test"):
        (folder / f"{split}.jsonl").write_text("\n".join(map(json.dumps, rows := list(rows))))
    task = {"kind": "pairs", "source": "source", "target": "text", "prompt_length": 8, "length": 6}
    with_steps = "mdlm", "duo", "aurora", "lcm_one_tower", "lcm_two_tower", "encoder_lm", "masked_lm"
    few_steps = {name: {"steps": 2} for name in with_steps}
    return Suite(
        name="tiny",
        task=task | {"data": str(folder), "tokenizer": {"bpe": 258}},
        network={} if configs.keys() <= {"encoder_decoder", "encoder_lm"} else SHAPE,  # their shape is their own
        train={
            "positions": 8 * 8 * 6,
            "batch_size": 8,
            "warmup_steps": 0,
            "prompt_dropout": 0.2,
            "precision": "float32",
        },
        models={name: {"config": own, "settings": few_steps.get(name, {})} for name, own in configs.items()},
    )
