"""Small operations. Each has a plain torch definition here, and most have a Triton kernel in `gpu`."""
