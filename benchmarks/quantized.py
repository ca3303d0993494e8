"""Gives a model's `Linear` layers int8 weights, and activations that are scaled in each call."""

import torch
from torch import nn


def in_bytes(x):
    """And the scale of each row."""
    scales = x.abs().amax(1, keepdim=True).clamp_min(1e-12) / 127
    return (x / scales).round().to(torch.int8), scales


class ByteLinear(nn.Module):
    def __init__(self, layer):
        super().__init__()
        self.weight, self.scales = in_bytes(layer.weight.detach())
        self.bias = layer.bias

    def forward(self, x):
        rows, scales = in_bytes(x.flatten(0, -2))
        y = torch._int_mm(rows, self.weight.T) * scales * self.scales.T
        return (y if self.bias is None else y + self.bias).unflatten(0, x.shape[:-1])


def quantize(model):
    for parent in list(model.modules()):
        for name, child in parent.named_children():
            if isinstance(child, nn.Linear):
                setattr(parent, name, ByteLinear(child))
