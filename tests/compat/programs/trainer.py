"""Fine-tunes DistilBERT with Hugging Face's `Trainer`, on whichever device that chooses."""

import json
import shutil
import sys
from pathlib import Path
from pydoc_data.topics import topics

import transformers
from transformers import (
    AutoModelForSequenceClassification,
    AutoTokenizer,
    Trainer,
    TrainingArguments,
)

NAME = "distilbert/distilbert-base-uncased"
FOLDER = Path(sys.argv[1])
TOKENIZER = AutoTokenizer.from_pretrained(NAME)


def examples(start, count):
    """Sentences of differing lengths, labelled by the topic that they come from."""
    words = [topics[topic].split() for topic in ("types", "execmodel")]
    return [
        {**TOKENIZER(" ".join(words[n % 2][9 * n : 9 * n + 3 + n % 7])), "label": n % 2}
        for n in range(start, start + count)
    ]


def make_trainer(name, **arguments):
    transformers.set_seed(0)
    rates = dict.fromkeys(("dropout", "attention_dropout", "seq_classif_dropout"), 0.0)
    return Trainer(
        AutoModelForSequenceClassification.from_pretrained(NAME, **rates),
        TrainingArguments(FOLDER / name, logging_steps=1, **arguments),
        train_dataset=examples(0, 12),
        eval_dataset=examples(12, 10),
        processing_class=TOKENIZER,
    )


def results(trainer, checkpoint=None):
    trainer.train(checkpoint)
    losses = [entry["loss"] for entry in trainer.state.log_history if "loss" in entry]
    predicted = trainer.predict(trainer.eval_dataset)
    return {
        "device": trainer.model.device.type,
        "losses": [*losses, trainer.evaluate()["eval_loss"]],
        "logits": predicted.predictions.tolist(),
    }


def main():
    found = {"default": results(make_trainer("default", save_steps=3))}
    unsaved = {"save_strategy": "no"}
    found["resumed"] = results(
        make_trainer("resumed", **unsaved), str(FOLDER / "default/checkpoint-3")
    )
    saved = AutoModelForSequenceClassification.from_pretrained(FOLDER / "default/checkpoint-6")
    batch = TOKENIZER.pad(examples(12, 10), return_tensors="pt")
    found["saved"] = saved(batch["input_ids"], batch["attention_mask"]).logits.tolist()
    shutil.rmtree(FOLDER / "default")

    small = {"per_device_train_batch_size": 4, "num_train_epochs": 2, **unsaved}
    found["accumulation"] = results(make_trainer("other", gradient_accumulation_steps=2, **small))
    short = {"num_train_epochs": 2, **unsaved}
    found["checkpointing"] = results(make_trainer("other", gradient_checkpointing=True, **short))
    on_cpu = found["default"]["device"] == "cpu"  # where `bf16` asks to be told so
    # Under Adam, the order of a sum alone can triple eager's own error in bfloat16.
    sgd = {"optim": "sgd", "learning_rate": 0.02, **short}
    found["sgd"] = results(make_trainer("other", **sgd))
    found["bf16"] = results(make_trainer("other", bf16=True, use_cpu=on_cpu, **sgd))
    found["tarry"] = "tarry" in sys.modules
    (FOLDER / "results.json").write_text(json.dumps(found))


if __name__ == "__main__":
    main()
