"""The `config.yaml` of a released NCM model, and our config and settings that mean the same."""

from pathlib import Path
from typing import Any, ClassVar, Literal, Self

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from harness.data.files import read_text
from harness.data.yaml_reader import parse_yaml
from harness.weights.foreign import ForeignOptions

CONFIG = "config.yaml"


class Files(ForeignOptions):
    generator: str = "generator.pt"
    tokenizer: str = "tokenizer.pt"
    bpe_vocab: str | None = None
    bpe_merges: str | None = None


class ContextEncoder(ForeignOptions):
    fixed: ClassVar = {"enabled": False}
    idle = ("n_layer", "vocab_size")


class InputConv(ForeignOptions):
    fixed: ClassVar = {"kernel_size": 3}

    enabled: bool = False


class GeneratorOptions(ForeignOptions):
    fixed: ClassVar = {
        "bias": True,
        "raw_token_prefix": True,
        "attn_pattern": "block_diagonal",
        "use_level_encoding": True,
        "use_rope": True,
    }
    # The sizes among these repeat the tokenizer's, and the shapes of the tensors are checked.
    idle = ("dropout", "use_positional_encoding", "use_flex_attention", "context_length", "vocab_size")

    n_layer: PositiveInt
    n_head: PositiveInt
    n_embd: PositiveInt
    prefix_len: PositiveInt
    prefix_pad_token_id: NonNegativeInt | None = None
    rope_base: PositiveFloat
    use_qk_norm: bool
    query_level0: bool = False
    predict_level0: bool = False
    tie_heads_to_codebook: bool = False
    tie_heads_learn_scale: bool = True
    shared_output_head: bool = False
    shared_head_per_level_bias: bool = True
    untied_head_bias: bool = True
    post_upsample_conv: InputConv = InputConv()
    ctx_encoder: ContextEncoder = ContextEncoder()

    @model_validator(mode="after")
    def _combination_is_implemented(self) -> Self:
        refused = {
            "query_level0 with predict_level0": self.query_level0 and self.predict_level0,
            "tie_heads_to_codebook with shared_output_head": self.tie_heads_to_codebook and self.shared_output_head,
            "tie_heads_learn_scale: false": self.tie_heads_to_codebook and not self.tie_heads_learn_scale,
            "shared_head_per_level_bias: false": self.shared_output_head and not self.shared_head_per_level_bias,
        }
        for option, used in refused.items():
            if used:
                raise ValueError(f"{option} is not implemented")
        return self


class Blend(ForeignOptions):
    fixed: ClassVar = {"enabled": True, "ratio": 0.5, "share_mode": 0, "learnable_ratio": False}


class Levels(ForeignOptions):
    fixed: ClassVar = {"use_manual_levels": True}

    manual_levels: list[PositiveInt] = Field(min_length=2)


class QuantizerOptions(ForeignOptions):
    fixed: ClassVar = {"clss": "multiscale_residual_vector_quantizer", "learned_all_sampling": False}
    idle = ("decay", "epsilon", "commitment_cost", "aux", "ema_scale_by_world_size")

    levels: Levels
    quant_resi: Blend
    learned_l1_sampling: bool
    learned_l1_cascade: bool = False
    learned_l1_cascade_base: int = 4
    learned_l1_cascade_norm: bool = False
    learned_l1_cascade_norm_final: bool = False


class AutoencoderOptions(ForeignOptions):
    fixed: ClassVar = {"compression_factor": 1, "pre_quant_norm_type": "group"}
    idle = ("dropout", "pre_quant_dropout", "checkpoint_path")

    n_layers: PositiveInt  # the decoder's heads, despite the name
    dec_layers: PositiveInt = 1
    embed_dim: PositiveInt
    in_vocab_size: PositiveInt
    context_length: PositiveInt
    vqvae_vocab_size: PositiveInt | list[PositiveInt]
    pre_quant_groupnorm: NonNegativeInt
    use_qk_norm: bool
    enc_positional: bool = True
    dec_positional: bool = False
    vector_quantizer_config: QuantizerOptions

    @model_validator(mode="after")
    def _levels_fill_the_text(self) -> Self:
        if (last := self.vector_quantizer_config.levels.manual_levels[-1]) != self.context_length:
            raise ValueError(f"manual_levels ends at {last}, but context_length is {self.context_length}")
        return self


class SpecialTokens(ForeignOptions):
    eos_token: str | None = None
    pad_token: str | None = None


class TextOptions(ForeignOptions):
    idle = ("name",)

    tokenizer: Literal["hf", "bpe", "sudoku"]
    model_id: str = ""
    vocab_file_path: str = "bpe_vocab_8192.pickle"
    merges_file_path: str = "bpe_merges_8192.pickle"
    special_tokens: SpecialTokens = SpecialTokens()

    @model_validator(mode="after")
    def _names_its_model(self) -> Self:
        if self.tokenizer == "hf" and not self.model_id:
            raise ValueError("an hf tokenizer needs a model_id")
        return self


class TokenizerOptions(ForeignOptions):
    pre_tokenizer: TextOptions
    vqvae: AutoencoderOptions


_STORED = r"^[^:]+:[\w.]+$"  # a file, and the dotted keys of a tensor in it


class Decoding(ForeignOptions):
    temperature: NonNegativeFloat = 1.0
    top_k: NonNegativeInt = 0
    top_p: float = Field(default=1.0, ge=0, le=1)
    cfg_scale: NonNegativeFloat = 0.0
    soft_decisions: bool = False
    soft_temperature: PositiveFloat = 1.0
    frequency_penalty: NonNegativeFloat = 0.0
    frequency_deficit: NonNegativeFloat = 0.0
    adjacency_penalty: str | None = Field(default=None, pattern=r"^\d+(\.\d*)?, *[1-9]\d*, *\d*\.?\d+$")
    frequency_allowance: str | None = Field(default=None, pattern=_STORED)
    level0_unigram: str | None = Field(default=None, pattern=_STORED)

    @property
    def settings(self) -> dict[str, Any]:
        """Greedy is stated as temperature 0, so that whoever then sets a temperature does get draws."""
        greedy = self.top_k == 1
        settings = {
            "temperature": 0.0 if greedy else self.temperature,
            "top_k": 0 if greedy else self.top_k,
            "top_p": self.top_p or 1.0,
            "guidance": self.cfg_scale,
            "soft": self.soft_decisions,
            "soft_temperature": self.soft_temperature,
            "frequency_penalty": self.frequency_penalty,
            "frequency_deficit": self.frequency_deficit,
        }
        if self.adjacency_penalty:
            strength, window, decay = map(float, self.adjacency_penalty.split(","))
            settings |= {"adjacency_penalty": strength, "adjacency_window": int(window), "adjacency_decay": decay}
        return settings


class Release(ForeignOptions):
    task: Any = None
    checkpoints: Files = Files()
    model: GeneratorOptions
    tokenizer: TokenizerOptions
    generation: Decoding = Decoding()

    @model_validator(mode="after")
    def _level0_has_a_source(self) -> Self:
        if not (self.generation.level0_unigram or self.model.query_level0 or self.model.predict_level0):
            raise ValueError("level 0 needs model.query_level0, model.predict_level0 or generation.level0_unigram")
        return self

    @property
    def task_terms(self) -> dict[str, Any]:
        """The release translates in one direction alone."""
        return {"source": "de", "target": "en"} if self.task == "wmt14" else {}

    @property
    def level0(self) -> str:
        return "unigram" if self.generation.level0_unigram else "queries" if self.model.query_level0 else "prompt"

    @property
    def config(self) -> dict[str, Any]:
        """The keys of an `NCMConfig`."""
        model, autoencoder = self.model, self.tokenizer.vqvae
        quantizer = autoencoder.vector_quantizer_config
        head = "tied" if model.tie_heads_to_codebook else "shared" if model.shared_output_head else "linear"
        cascade = quantizer.learned_l1_sampling and quantizer.learned_l1_cascade
        return {
            "depth": model.n_layer,
            "width": model.n_embd,
            "heads": model.n_head,
            "rope_base": model.rope_base,
            "qk_norm": model.use_qk_norm,
            "level0": self.level0,
            "head": head,
            "head_bias": {"tied": False, "shared": True, "linear": model.untied_head_bias}[head],
            "input_conv": model.post_upsample_conv.enabled,
            "tokenizer": {
                "levels": quantizer.levels.manual_levels,
                "latent_width": autoencoder.embed_dim,
                "codebook_size": autoencoder.vqvae_vocab_size,
                "encoder_positions": autoencoder.enc_positional,
                "encoder_norm_groups": autoencoder.pre_quant_groupnorm,
                "decoder_depth": autoencoder.dec_layers,
                "decoder_heads": autoencoder.n_layers,
                "decoder_positions": autoencoder.dec_positional,
                "decoder_qk_norm": autoencoder.use_qk_norm,
                "level0_sampler": "cascade" if cascade else "single" if quantizer.learned_l1_sampling else "pooled",
                "cascade_base": quantizer.learned_l1_cascade_base,
                "cascade_norm": cascade and quantizer.learned_l1_cascade_norm,
                "cascade_final_norm": cascade and quantizer.learned_l1_cascade_norm_final,
            },
        }

    @property
    def bpe_files(self) -> tuple[str, str]:
        files, text = self.checkpoints, self.tokenizer.pre_tokenizer
        return files.bpe_vocab or text.vocab_file_path, files.bpe_merges or text.merges_file_path

    @property
    def files(self) -> list[str]:
        """Every file that the config points to, relative to its folder."""
        stored = filter(None, [self.generation.level0_unigram, self.generation.frequency_allowance])
        bpe = self.bpe_files if self.tokenizer.pre_tokenizer.tokenizer == "bpe" else ()
        named = (self.checkpoints.generator, self.checkpoints.tokenizer, *bpe)
        return sorted({*named, *(each.partition(":")[0] for each in stored)})


def holds_release(folder: Path) -> bool:
    return (folder / CONFIG).is_file() and bool({"checkpoints", "tokenizer"} & _read_yaml(folder / CONFIG).keys())


def read_release(folder: Path) -> Release:
    """Other blocks of the file describe the authors' data and evaluation, and no part of the model."""
    blocks = {key: value for key, value in _read_yaml(folder / CONFIG).items() if key in Release.model_fields}
    return Release.parse(blocks, str(folder / CONFIG))


def _read_yaml(path: Path) -> dict[str, Any]:
    data = parse_yaml(read_text(path), str(path))
    return data if isinstance(data, dict) else {}
