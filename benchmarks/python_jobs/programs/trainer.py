"""trainer.py WORKERS: Transformers' Trainer on a small BERT. It times its own wait for batches."""

import sys
import time

import torch
from transformers import BertConfig, BertForSequenceClassification, Trainer, TrainingArguments


class Sentences(torch.utils.data.Dataset):
    def __len__(self):
        return 2400

    def __getitem__(self, index):
        time.sleep(0.004)
        words = [hash(str(index * n)) % 1000 for n in range(4000)]
        return {"input_ids": torch.tensor(words[:64]), "labels": index % 2}


class TimedTrainer(Trainer):
    waited_s = 0.0

    def get_batch_samples(self, *arguments, **options):
        began = time.monotonic()
        batches = super().get_batch_samples(*arguments, **options)
        self.waited_s += time.monotonic() - began
        return batches


sizes = {"hidden_size": 64, "num_hidden_layers": 2, "num_attention_heads": 2}
model = BertForSequenceClassification(BertConfig(vocab_size=1000, intermediate_size=128, **sizes))
settings = TrainingArguments(
    "out",
    num_train_epochs=1,
    per_device_train_batch_size=16,
    dataloader_num_workers=int(sys.argv[1]),
    save_strategy="no",
    report_to=[],
    disable_tqdm=True,
)
trainer = TimedTrainer(model, settings, train_dataset=Sentences())
began = time.monotonic()
trainer.train()
print(f"the loop took {time.monotonic() - began:.1f} s, and waited {trainer.waited_s:.2f} s")
