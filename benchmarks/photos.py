"""What augmentation costs beside a training step of ResNet-18, at 224 pixels and batch 32.

python benchmarks/photos.py
"""

from functools import partial

import torch

from eralab.data.augment import Augment
from eralab.hardware import has_bf16, keep_freed_memory
from eralab.models.timm import Timm

from measuring import header, row, timed

CASES = {
    "`crop` and `flip`": Augment(crop=0.65, flip=0.5),
    "those, `jitter`, `policy` and `erase`": Augment(crop=0.65, flip=0.5, jitter=0.4, policy=0.3, erase=0.25),
}

if __name__ == "__main__":
    keep_freed_memory()
    images, labels = torch.randint(256, (32, 3, 224, 224)).float(), torch.randint(2, (32,))
    network = Timm("resnet18", (3, 224, 224), 2, [0.0], [1.0], 255)
    optimizer = torch.optim.AdamW(network.parameters(), fused=True)

    def step():
        with torch.autocast("cpu", torch.bfloat16, enabled=has_bf16(images.device)):
            loss = torch.nn.functional.cross_entropy(network(images), labels)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()

    whole = timed(step, 5)
    header("augmentation", "time", f"of a step of {whole:.2f} s")
    for name, augment in CASES.items():
        seconds = timed(partial(augment, images, torch.Generator()), 9)
        row(name, f"{1000 * seconds:.0f} ms", f"{seconds / whole:.1%}")
