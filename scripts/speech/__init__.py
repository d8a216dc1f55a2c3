"""Small Parakeet and Qwen3-ASR bundles, converted from transformers with random weights."""
