"""Trained models of six kinds from transformers, with inputs of two sizes. It needs the `oracles` extra."""

import torch
import transformers

REPOSITORIES = {
    "bert": "google-bert/bert-base-uncased",
    "t5": "google-t5/t5-small",
    "dinov2": "facebook/dinov2-small",
    "detr": "facebook/detr-resnet-50",
    "whisper": "openai/whisper-tiny",
    "wav2vec2": "facebook/wav2vec2-base-960h",
}


def trained(name: str) -> torch.nn.Module:
    return transformers.AutoModel.from_pretrained(REPOSITORIES[name], dtype=torch.float32).eval()


def inputs(name: str, larger: bool = False) -> dict[str, object]:
    def ids(length: int) -> torch.Tensor:
        return torch.randint(1000, 20_000, (1, length + 21 * larger))

    torch.manual_seed(0)
    if name == "bert":
        return {"input_ids": ids(128)}
    if name == "t5":
        return {"input_ids": ids(128), "decoder_input_ids": ids(32), "use_cache": False}
    if name == "whisper":
        return {"input_features": torch.randn(1, 80, 3000), "decoder_input_ids": ids(32), "use_cache": False}
    if name == "wav2vec2":
        return {"input_values": torch.randn(1, 32_000 + 9000 * larger)}
    side = 224 if name == "dinov2" else 384
    return {"pixel_values": torch.randn(1, 3, side, side + 56 * larger)}
