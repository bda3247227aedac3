"""Pretrained modules from the Hugging Face hub, with dropout off. Each comes with two examples of other sizes."""

import torch
import transformers
from huggingface_hub import hf_hub_download

from tests.formats.torch.comparing import normal
from tests.support import need

TEXTS = [
    "The cat sat on the mat.",
    "Hello.",
    "It was the best of times, it was the worst of times, it was the age of wisdom.",
    "A short one.",
    "Padding must make no difference to a row.",
]


def _without_dropout(module):
    for part in module.modules():
        for name, value in vars(part).items():
            if type(value) is float and ("dropout" in name or (name == "p" and isinstance(part, torch.nn.Dropout))):
                setattr(part, name, 0.0)
    return module


def _text(name, kind="AutoModel"):
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    module = getattr(transformers, kind).from_pretrained(name)
    examples = [dict(tokenizer(each, padding=True, return_tensors="pt")) for each in (TEXTS[:2], TEXTS[2:])]
    for example in examples if module.config.is_encoder_decoder else ():
        example["decoder_input_ids"] = example["input_ids"][:, 2:]
    return module, *examples


def _vit():
    module = transformers.AutoModelForImageClassification.from_pretrained("google/vit-base-patch16-224")
    return module, normal(1, 3, 224, 224), normal(2, 3, 224, 224, seed=1)


def _whisper():
    module = transformers.AutoModel.from_pretrained("openai/whisper-tiny").encoder
    return module, normal(1, 80, 3000), normal(2, 80, 3000, seed=1)


def _resnet():
    import timm

    return timm.create_model("resnet18.a1_in1k", pretrained=True), normal(2, 3, 224, 224), normal(8, 3, 96, 128, seed=1)


HUB = {
    "all-MiniLM-L6-v2": lambda: _text("sentence-transformers/all-MiniLM-L6-v2"),
    "distilbert-base-uncased": lambda: _text("distilbert/distilbert-base-uncased"),
    "distilgpt2": lambda: _text("distilbert/distilgpt2", "AutoModelForCausalLM"),
    "t5-small": lambda: _text("google-t5/t5-small", "AutoModelForSeq2SeqLM"),
    "vit-base-patch16-224": _vit,
    "whisper-tiny": _whisper,
    "resnet18": _resnet,
}


def need_the_hub():
    try:
        hf_hub_download("sentence-transformers/all-MiniLM-L6-v2", "model.safetensors")
    except OSError as error:
        need(False, f"MiniLM cannot be downloaded: {error}")


def from_hub(name):
    module, *examples = HUB[name]()
    return _without_dropout(module), *examples
