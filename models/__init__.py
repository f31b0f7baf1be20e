"""Plain `nn.Module`s, a file each: tensors in, tensors out.

A skeleton is three tensors: `joints` (batch, persons, frames, joints, 3), `confidence` (batch, persons, frames,
joints) and `present` (batch, persons). A video is `frames` (batch, 3, frames, height, width), RGB from 0 to 1.
A classifier returns logits (batch, classes). In training it may return (batch, streams, classes), whose losses are
averaged, or a pair of logits and a penalty for each clip.
"""
