"""Finds the sentence nearest in meaning to a question, with MiniLM from the hub. It needs the `onnx` extra."""

from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

import ggjit as gg

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
QUESTION = "How do I make bread?"
SENTENCES = [
    "The train to Lyon leaves at noon.",
    "Knead the dough, let it rise, then bake it for half an hour.",
    "A compiler turns source text into machine code.",
]

tokenizer = Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json"))
tokenizer.enable_padding()
tokenizer.enable_truncation(128)
model = gg.load_onnx(hf_hub_download(REPOSITORY, "onnx/model.onnx"), dims={"batch_size": 8, "sequence_length": 128})

# The model is an ordinary graph, so the pooling and the comparison join it in one plan.
totals = gg.sum(model.outputs["last_hidden_state"] * model.inputs["attention_mask"][..., None], 1)
directions = totals * gg.rsqrt(gg.sum(totals * totals, -1, keepdims=True))
plan = gg.compile(directions[1:] @ directions[0])

texts = tokenizer.encode_batch([QUESTION, *SENTENCES])
similarities = plan(
    input_ids=[text.ids for text in texts],
    attention_mask=[text.attention_mask for text in texts],
    token_type_ids=[text.type_ids for text in texts],
)
print(QUESTION)
for similarity, sentence in zip(similarities, SENTENCES, strict=True):
    print(f"{similarity:6.2f}  {sentence}")
assert similarities.argmax() == 1
