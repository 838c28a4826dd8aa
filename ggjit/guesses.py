"""Says what to write for a name that someone who knows PyTorch or NumPy guesses, and that ggjit lacks."""

_ADVICE = {
    "tensor asarray array from_numpy as_tensor": "use gg.constant(array), or gg.input(name, shape) for a call's value",
    "rand randn random eye tril triu linspace": "make it with NumPy; arrays mix freely with tensors",
    "zeros_like ones_like full_like empty": "use gg.zeros, gg.ones or gg.full, with x.shape and x.dtype",
    "float16 bfloat16 float32 float64 int32 int64 float long": 'a dtype goes by its name, as in "float32"',
    "cat concatenate": "use gg.concat",
    "split chunk unbind narrow flip": "use slices, as in x[..., :n] and x[..., n:]",
    "permute transpose swapaxes moveaxis movedim": "use gg.permute_dims(x, axes), or x.mT for the last two",
    "view flatten ravel": "use x.reshape",
    "unsqueeze": "use gg.expand_dims",
    "expand repeat tile": "use gg.broadcast_to",
    "embedding index_select": "use gg.take(table, indices, axis=0)",
    "masked_fill": "use gg.where(mask, value, x)",
    "clamp": "use gg.clip",
    "topk": "use gg.top_k",
    "sub mul div neg square": "use Python's operators",
    "mm bmm dot einsum": "use @, and gg.permute_dims",
    "scaled_dot_product_attention": "use gg.attention",
    "nn Module": "a model is a function of tensors; gg.load_onnx reads one that PyTorch has exported",
    "grad no_grad inference_mode": "ggjit computes no gradients",
    "cuda": 'pass devices= to gg.compile, as in devices=["cuda:0"]; gg.devices() lists them',
    "set_num_threads": "pass threads= to gg.compile",
    "load": "use gg.models.load for a language model, gg.load_weights for any weights, or gg.load_onnx",
    "explain profile": "that is a method of the plan that gg.compile returns",
    "SimulatedDevice check_device compare_devices": "it is in gg.testing",
}
ADVICE = {name: advice for names, advice in _ADVICE.items() for name in names.split()}
