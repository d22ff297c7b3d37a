"""AURORA-style latent diffusion."""
