"""The metrics that training logged through Lightning, kept for a table and a curve."""

from typing import Any

from lightning.pytorch import Callback, Trainer


class History(Callback):
    """`rows` holds the number and metrics of every logged step, those before a resumption included."""

    def __init__(self) -> None:
        self.rows: list[dict[str, float]] = []

    def on_train_batch_end(self, trainer: Trainer, module: Any, loss: Any, step: int, index: int) -> None:
        if module.logs_at(step):
            metrics = {
                name: float(value) for name, value in trainer.callback_metrics.items() if name != "step"
            }
            self.rows.append({"step": step + 1, **metrics})
