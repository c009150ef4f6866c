"""`evaluating.py LIBRARY [TRACE]` trains for 12 steps of 4 samples, and evaluates 40 samples after every fourth."""

import contextlib
import sys
import time

from torch.utils.data import DataLoader

import torch

STEPS, EVERY, BATCH = 12, 4, 4
EVALUATED_BATCH_S = 0.05
TRAIN, TEST = ([{"inputs": torch.ones(8)}] * count for count in (STEPS * BATCH, 40))


class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(8, 1)

    def forward(self, inputs, return_loss=True):  # noqa: ARG002 - Trainer looks for it
        time.sleep(0 if self.training else EVALUATED_BATCH_S)
        return {"loss": self.layer(inputs).square().mean()}


def trainer(step_done):
    from transformers import Trainer, TrainerCallback, TrainingArguments  # noqa: PLC0415 - slow to import

    class Stepping(TrainerCallback):
        def on_step_end(self, *_, **__):
            step_done()

    settings = TrainingArguments(
        "saved",
        per_device_train_batch_size=BATCH,
        per_device_eval_batch_size=BATCH,
        max_steps=STEPS,
        eval_strategy="steps",
        eval_steps=EVERY,
        save_strategy="no",
        use_cpu=True,
        report_to=[],
    )
    Trainer(Net(), settings, train_dataset=TRAIN, eval_dataset=TEST, callbacks=[Stepping()]).train()


def lightning(step_done):
    from pytorch_lightning import LightningModule, Trainer  # noqa: PLC0415

    class Module(LightningModule):
        def __init__(self):
            super().__init__()
            self.net = Net()

        def training_step(self, batch):
            return self.net(**batch)

        def validation_step(self, batch):
            self.log("loss", self.net(**batch)["loss"], batch_size=BATCH)

        def on_train_batch_end(self, *_):
            step_done()

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.1)

    fitter = Trainer(
        accelerator="cpu", max_epochs=1, val_check_interval=EVERY, logger=False, enable_checkpointing=False
    )
    fitter.fit(Module(), DataLoader(TRAIN, BATCH), DataLoader(TEST, BATCH))


def accelerate(step_done):
    from accelerate import Accelerator  # noqa: PLC0415

    accelerator, model = Accelerator(cpu=True), Net()
    loaders = DataLoader(TRAIN, BATCH), DataLoader(TEST, BATCH)
    model, optimizer, train, test = accelerator.prepare(model, torch.optim.SGD(model.parameters(), 0.1), *loaders)
    for step, batch in enumerate(train, 1):
        accelerator.backward(model.train()(**batch)["loss"])
        optimizer.step()
        step_done()
        with torch.no_grad():
            for each in test if step % EVERY == 0 else []:
                accelerator.gather_for_metrics(model.eval()(**each)["loss"])


if __name__ == "__main__":
    with contextlib.ExitStack() as stack:
        profiler = None
        if len(sys.argv) > 2:
            schedule = torch.profiler.schedule(wait=0, warmup=1, active=STEPS - 1, repeat=1)
            profiler = torch.profiler.profile(
                schedule=schedule, on_trace_ready=lambda done: done.export_chrome_trace(sys.argv[2])
            )
            stack.enter_context(profiler)
        globals()[sys.argv[1]](profiler.step if profiler else lambda: None)
