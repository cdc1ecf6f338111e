"""Using a trained GPT-2: continuing prompts, and answering questions."""
