"""Lightning starts a node's other ranks itself, by running this script again."""

import lightning
import torch
from checks import assert_same_everywhere, passed, samples


class Regression(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.line = torch.nn.Linear(4, 1)

    def training_step(self, batch):
        inputs, targets = batch
        return torch.nn.functional.mse_loss(self.line(inputs), targets)

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.1)


model = Regression()
trainer = lightning.Trainer(
    accelerator="cpu", strategy="ddp", num_nodes=2, devices=2, max_epochs=2, barebones=True
)
trainer.fit(model, torch.utils.data.DataLoader(samples(), batch_size=2))
assert (trainer.world_size, trainer.global_step) == (4, 4)
assert_same_everywhere(model.line.weight.detach())
passed("lightning")
torch.distributed.barrier()  # nothing else waits for the ranks that Lightning started
