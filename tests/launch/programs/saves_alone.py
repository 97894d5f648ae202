"""An async checkpoint in a process of its own, in a world of one."""

import torch
import torch.distributed.checkpoint as checkpoint
from shared import finish, init
from torch.distributed.checkpoint.state_dict_saver import AsyncCheckpointerType

if __name__ == "__main__":
    init()
    saved, loaded = {"weights": torch.ones(2)}, {"weights": torch.zeros(2)}
    checkpoint.async_save(
        saved, checkpoint_id="saved", async_checkpointer_type=AsyncCheckpointerType.PROCESS
    ).result()
    checkpoint.load(loaded, checkpoint_id="saved")
    assert torch.equal(loaded["weights"], saved["weights"])
    finish()
