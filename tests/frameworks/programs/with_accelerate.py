import torch
from accelerate import Accelerator
from checks import assert_same_everywhere, passed, samples

accelerator = Accelerator(cpu=True)
line = torch.nn.Linear(4, 1)
model, optimizer, loader = accelerator.prepare(
    line, torch.optim.SGD(line.parameters(), lr=0.1), torch.utils.data.DataLoader(samples(), batch_size=2)
)
for inputs, targets in loader:
    optimizer.zero_grad()
    accelerator.backward(torch.nn.functional.mse_loss(model(inputs), targets))
    optimizer.step()
assert (accelerator.num_processes, len(loader)) == (4, 2)
assert_same_everywhere(line.weight.detach())
passed("accelerate")
accelerator.end_training()
