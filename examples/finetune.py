"""Fine-tunes DistilGPT2 with Hugging Face's Trainer. The script knows nothing of tensalloc.

    pip install torch transformers accelerate
    tensalloc profile examples/finetune.py

The first run downloads the model, which is 350 MB. The text is Python's built-in help.
"""

import tempfile
from pydoc_data.topics import topics

from transformers import AutoModelForCausalLM, AutoTokenizer, Trainer, TrainingArguments

MODEL = "distilbert/distilgpt2"

model = AutoModelForCausalLM.from_pretrained(MODEL)
tokenizer = AutoTokenizer.from_pretrained(MODEL)
texts = tokenizer(list(topics.values()), max_length=128, truncation=True).input_ids
dataset = [{"input_ids": text, "labels": text} for text in texts if len(text) == 128]

with tempfile.TemporaryDirectory() as folder:
    arguments = TrainingArguments(
        folder, per_device_train_batch_size=4, max_steps=6, save_strategy="no", report_to="none"
    )
    Trainer(model, arguments, train_dataset=dataset).train()
