"""The one sampler of every masked diffusion model."""
