"""A dataset that draws random crops until one is not blank. One of its images is all blank."""

import torch
from torch.utils.data import DataLoader, Dataset


class Crops(Dataset):
    def __len__(self):
        return 4000

    def __getitem__(self, index):
        image = torch.zeros(64, 64) if index == 2000 else torch.rand(64, 64)
        while True:
            top = torch.randint(32, ())
            crop = image[top : top + 32]
            if crop.std() > 0:
                return crop


for batch in DataLoader(Crops(), batch_size=16, num_workers=2):
    (batch @ batch.mT).sum()
