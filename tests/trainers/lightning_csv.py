"""Lightning on its defaults where TensorBoard is not installed: metrics.csv, and a checkpoint each epoch.

Its bar is Rich's, which needs a terminal, or with `bar` "tqdm" the one it picks where Rich is not installed.
`epochs` and `epoch_steps` are its lengths.
"""

import importlib.metadata
import sys

import harness

plan = harness.plan()
ABSENT = ["tensorboard", "tensorboardX", "tensorflow", *(["rich"] if plan.get("bar") == "tqdm" else [])]
# Lightning asks both the importer and the packages' metadata what is installed.
sys.modules.update(dict.fromkeys(ABSENT))
find = importlib.metadata.Distribution.from_name
importlib.metadata.Distribution.from_name = lambda name: find(f"absent-{name}" if name in ABSENT else name)

import lightning  # noqa: E402
import torch  # noqa: E402


class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(16, 16)

    def loss(self, batch):
        return torch.nn.functional.mse_loss(self.layer(batch), batch) * steps.loss(1)

    def training_step(self, batch):
        loss = self.loss(harness.load(batch))
        self.log("train_loss", loss)
        self.trainer.should_stop = not steps.compute()
        return loss

    def validation_step(self, batch):
        self.log("val_loss", self.loss(batch))
        steps.evaluate()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.01)


def batches(count):
    return torch.utils.data.DataLoader(torch.randn(2 * count, 16), batch_size=2)


torch.set_num_threads(1)
steps = harness.Steps()
steps.enter_logdir()
lightning.Trainer(max_epochs=plan.get("epochs", 1000)).fit(Model(), batches(plan.get("epoch_steps", 300)), batches(30))
