from pydantic import Field

from harness.method import MaskedDenoiser, Sampler, Settings


class ThresholdSettings(Settings):
    threshold: float = Field(0.9, ge=0, le=1)
    dials = ("threshold",)


class Threshold(Sampler):
    network: MaskedDenoiser
    settings_type = ThresholdSettings

    def sample(self, batch, settings):
        denoise, tokens = self.network.denoiser(batch, settings), self.network.masks(batch)
        while (masked := tokens == self.network.mask_id).any():
            logits = denoise(tokens)
            drawn = self.picker.pick(logits, batch.uniform(self.layout.length), settings.shaping)
            chance = logits.float().softmax(-1).gather(-1, drawn[..., None])[..., 0].where(masked, -1)
            bar = chance.amax(1, keepdim=True).clamp(max=settings.threshold)  # the best mask always passes
            tokens = drawn.where(masked & (chance >= bar), tokens)
        return tokens
