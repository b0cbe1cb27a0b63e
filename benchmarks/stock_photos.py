"""Fine-tuning and prediction as people usually write them, with timm and torchvision in float32.

python benchmarks/stock_photos.py train FOLDER      # which has train/ and val/
python benchmarks/stock_photos.py predict FOLDER
"""

import argparse
import json
import time
from pathlib import Path

import timm
import torch
from torch.utils.data import DataLoader
from torchvision import datasets, transforms

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
WORKERS = {"num_workers": 4, "pin_memory": True} if DEVICE == "cuda" else {}


def answers(network, folder):
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(network))
    images = datasets.ImageFolder(folder, transform)
    network.eval()
    with torch.no_grad():
        labels = [network(inputs.to(DEVICE)).argmax(1).cpu() for inputs, _ in DataLoader(images, 32, **WORKERS)]
    return torch.cat(labels), torch.tensor(images.targets)


def train(folder, epochs):
    """Each epoch's validation accuracy and seconds."""
    changes = [transforms.RandomResizedCrop(224), transforms.RandomHorizontalFlip(), transforms.ToTensor()]
    normalize = transforms.Normalize(timm.data.IMAGENET_DEFAULT_MEAN, timm.data.IMAGENET_DEFAULT_STD)
    images = datasets.ImageFolder(folder / "train", transforms.Compose([*changes, normalize]))
    network = timm.create_model("resnet18", pretrained=True, num_classes=len(images.classes)).to(DEVICE)
    optimizer = torch.optim.AdamW(network.parameters(), 3e-4)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, epochs)
    for _ in range(epochs):
        began = time.perf_counter()
        network.train()
        for inputs, labels in DataLoader(images, 32, shuffle=True, **WORKERS):
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(network(inputs.to(DEVICE)), labels.to(DEVICE)).backward()
            optimizer.step()
        schedule.step()
        yield torch.eq(*answers(network, folder / "val")).float().mean().item(), time.perf_counter() - began


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("task", choices=["train", "predict"])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--epochs", type=int, default=2)
    options = parser.parse_args()
    if options.task == "train":
        print(json.dumps(list(train(options.folder, options.epochs))))
    else:
        print(
            json.dumps(answers(timm.create_model("resnet18", pretrained=True).to(DEVICE), options.folder)[0].tolist())
        )
