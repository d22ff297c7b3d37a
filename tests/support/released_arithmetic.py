"""What the released NCM and DiT files compute, worked out on their own tensor names with none of our modules.

Where the reference data is present, the tests also hold this arithmetic to the outputs of the authors' code.
"""

import torch
import torch.nn.functional as F
import yaml


def _layer(tensors, name):
    return tensors[f"{name}.weight"], tensors.get(f"{name}.bias")


def _linear(tensors, name, x):
    return F.linear(x, *_layer(tensors, name))


def _layer_norm(tensors, name, x, eps):
    return F.layer_norm(x, x.shape[-1:], *_layer(tensors, name), eps)


def _heads(qkv, count):
    """Queries, keys and values, each [..., heads, length, head width]."""
    return [each.unflatten(-1, (count, -1)).transpose(-2, -3) for each in qkv.chunk(3, -1)]


def _rotated(heads, positions, base):
    first, second = heads.chunk(2, -1)
    angles = positions[:, None] * base ** (-torch.arange(first.shape[-1]) / first.shape[-1])
    return torch.cat([first * angles.cos() - second * angles.sin(), first * angles.sin() + second * angles.cos()], -1)


def _attended(queries, keys, values, sees=None):
    return F.scaled_dot_product_attention(queries, keys, values, sees).transpose(-2, -3).flatten(-2)


def dit_logits(weights, heads, tokens, sigma):
    tensors = {name.removeprefix("backbone."): each for name, each in weights.items()}
    angles = sigma.float()[:, None, None] * 10_000 ** (-torch.arange(128) / 128)
    condition = torch.cat([angles.cos(), angles.sin()], -1)
    for layer in ("sigma_map.mlp.0", "sigma_map.mlp.2"):
        condition = F.silu(_linear(tensors, layer, condition))

    def modulated(norm, x, shift, scale):
        return _layer_norm(tensors, norm, x, 1e-5) * (1 + scale) + shift

    x, positions = tensors["vocab_embed.embedding"][tokens], torch.arange(tokens.shape[1])
    for block in (name.removesuffix(".norm1.weight") for name in sorted(tensors) if name.endswith(".norm1.weight")):
        controls = _linear(tensors, f"{block}.adaLN_modulation", condition).chunk(6, -1)
        *pair, values = _heads(
            _linear(tensors, f"{block}.attn_qkv", modulated(f"{block}.norm1", x, *controls[:2])), heads
        )
        mixed = _attended(*(_rotated(each, positions, 10_000) for each in pair), values)
        x = x + controls[2] * _linear(tensors, f"{block}.attn_out", mixed)
        inner = _linear(tensors, f"{block}.mlp.0", modulated(f"{block}.norm2", x, *controls[3:5]))
        x = x + controls[5] * _linear(tensors, f"{block}.mlp.2", F.gelu(inner, approximate="tanh"))
    controls = _linear(tensors, "output_layer.adaLN_modulation", condition).chunk(2, -1)
    return _linear(tensors, "output_layer.linear", modulated("output_layer.norm_final", x, *controls))


class PlainNCM:
    """Latents are [batch, width, length] here, as convolutions take them."""

    def __init__(self, folder):
        config = yaml.safe_load((folder / "config.yaml").read_text())
        self.model, self.vqvae = config["model"], config["tokenizer"]["vqvae"]
        self.quantizer = self.vqvae["vector_quantizer_config"]
        self.levels = self.quantizer["levels"]["manual_levels"]
        self.tensors = torch.load(folder / "tokenizer.pt")["model"] | torch.load(folder / "generator.pt")["model"]
        self.codebooks = [self.tensors[f"vq.embeddings.{level}.weight"] for level in range(len(self.levels))]

    def encode(self, tokens):
        embedded = self.tensors["encoder.wte.weight"][tokens] + self.tensors.get("encoder.wpe.weight", 0)
        residual, codes = F.group_norm(embedded.mT, self.vqvae["pre_quant_groupnorm"]), []
        for level, codebook in enumerate(self.codebooks):
            short = F.adaptive_avg_pool1d(residual, self.levels[level]) if level else self._cascade("down", residual)
            if not level and self.quantizer.get("learned_l1_cascade_norm_final"):
                short = F.group_norm(short, 8)
            codes.append((short.mT[:, :, None] - codebook).norm(dim=-1).argmin(-1))
            residual = residual - self._spread(level, codebook[codes[-1]])
        return torch.cat(codes, 1)

    def decode(self, codes):
        levels = enumerate(codes.split(self.levels, 1))
        x = sum(self._spread(level, self.codebooks[level][own]) for level, own in levels).mT
        x = x + self.tensors.get("decoder.wpe.weight", 0)
        for block in ["middle_block", *(f"extra_blocks.{each}" for each in range(self.vqvae.get("dec_layers", 1) - 1))]:
            x = self._block(f"decoder.{block}", x, self.vqvae["n_layers"])
        return _linear(self.tensors, "decoder.output_layer", _layer_norm(self.tensors, "decoder.ln_f", x, 1e-6))

    def soft_latent(self, prefixes, level0, temperature):
        """The decoder's input after soft decisions, for right-padded prompts. `level0` has given codes, or is None."""
        rows = []
        for row, prefix in enumerate(prefixes):
            prefix, latent = prefix[prefix != self.model.get("prefix_pad_token_id", -1)], 0
            for level, codebook in enumerate(self.codebooks):
                if level or level0 is None:
                    entries = (self._logits(prefix, level, latent) / temperature).softmax(-1) @ codebook
                else:
                    entries = codebook[level0[row]]
                latent = latent + self._spread(level, entries[None])
            rows.append(latent.mT)
        return torch.cat(rows)

    def _logits(self, prefix, level, latent):
        tensors, length = self.tensors, self.levels[level]
        index = level - (not self.model.get("query_level0"))
        x = _linear(tensors, "transformer.wte", tensors["encoder.wte.weight"][prefix])
        if index < 0:
            return _linear(tensors, "lm_head_l0", self._hidden(x, len(prefix))[-length:])
        inputs = F.adaptive_avg_pool1d(latent, length) if level else tensors["l0_queries"].mT
        if f"post_upsample_convs.{index}.weight" in tensors:
            inputs = inputs + F.conv1d(inputs, *_layer(tensors, f"post_upsample_convs.{index}"), padding=1)
        own = _linear(tensors, "transformer.wte", inputs[0].T) + tensors["transformer.wle.weight"][index]
        hidden = self._hidden(torch.cat([x, own]), len(prefix))[-length:]
        if self.model.get("shared_output_head"):
            return _linear(tensors, "lm_heads.head", hidden) + tensors[f"lm_heads.biases.{index}"]
        if self.model.get("tie_heads_to_codebook"):
            codebook = self.codebooks[level]
            norms, products = codebook.square().sum(1), _linear(tensors, f"lm_heads.{index}.proj", hidden) @ codebook.T
            return (2 * products - norms) / norms.mean() * tensors[f"lm_heads.{index}.log_inv_T"].exp()
        return _linear(tensors, f"lm_heads.{index}", hidden)

    def _hidden(self, x, prefix_length):
        positions = torch.cat([torch.arange(prefix_length), torch.arange(len(x) - prefix_length)])
        in_prefix = torch.arange(len(x)) < prefix_length
        sees = in_prefix | ~in_prefix[:, None]
        for index in range(self.model["n_layer"]):
            x = self._block(f"transformer.blocks.{index}", x, self.model["n_head"], positions, sees)
        return _layer_norm(self.tensors, "transformer.ln_f", x, 1e-6)

    def _block(self, name, x, heads, positions=None, sees=None):
        tensors = self.tensors
        qkv = _linear(tensors, f"{name}.attn.c_attn", _layer_norm(tensors, f"{name}.ln_1", x, 1e-6))
        *pair, values = _heads(qkv, heads)
        pair = [
            F.rms_norm(each, each.shape[-1:], tensors[f"{name}.attn.{kind}_norm.weight"], 1e-6)
            for kind, each in zip("qk", pair, strict=True)
        ]
        if positions is not None:
            pair = [_rotated(each, positions, self.model["rope_base"]) for each in pair]
        x = x + _linear(tensors, f"{name}.attn.c_proj", _attended(*pair, values, sees))
        inner = _linear(tensors, f"{name}.mlp.c_fc", _layer_norm(tensors, f"{name}.ln_2", x, 1e-6))
        return x + _linear(tensors, f"{name}.mlp.c_proj", F.gelu(inner))

    def _spread(self, level, entries):
        full = F.interpolate(entries.mT, self.levels[-1], mode="linear") if level else self._cascade("up", entries.mT)
        return (full + F.conv1d(full, *_layer(self.tensors, f"vq.quant_resi.{level}"), padding=1)) / 2

    def _cascade(self, way, x):
        stages = {name.rpartition(".")[0] for name in self.tensors if name.startswith(f"vq.learned_{way}_l1")}
        for index, stage in enumerate(sorted(stages)):
            if index and self.quantizer.get("learned_l1_cascade_norm"):
                x = F.group_norm(x, 8)
            weight, bias = _layer(self.tensors, stage)
            x = (F.conv1d if way == "down" else F.conv_transpose1d)(x, weight, bias, stride=weight.shape[-1])
        return x
