"""What exists only because TGM has it."""
