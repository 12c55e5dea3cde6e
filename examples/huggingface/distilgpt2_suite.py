"""A Hugging Face model as a suite. It needs `pip install transformers`, and downloads 350 MB on its first run.

farm run examples/huggingface/distilgpt2_suite.py -b cpu --depth quick
"""

import torch

import farm

# The tokens of "The quick brown fox jumps over the lazy dog".
TOKENS = [464, 2068, 7586, 21831, 18045, 625, 262, 16931, 3290]


@farm.model
def distilgpt2():
    # Each executor loads this file, and only a few of them build the model.
    from transformers import AutoModelForCausalLM

    module = AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2")
    ids = torch.tensor([TOKENS])
    return module, {"input_ids": ids, "labels": ids, "use_cache": True}
