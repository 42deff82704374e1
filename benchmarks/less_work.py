"""What the default backbone loses on the ten image sets when it does less. Examples have no copies here."""

import argparse
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from torch.nn import functional as F

from benchmarks.domains import CONDITIONS, accuracy, load_domains
from fewforge.backbones import Backbone
from fewforge.features import widths_of
from fewforge.methods.auto import Auto
from fewforge.reports.tables import Table
from fewforge.reports.terminal import print_table

SMALLER_SIDE, MERGING_BLOCKS, SKIPPED_BLOCKS = 168, 6, 2


def smaller(encoder):
    encoder.preprocess = replace(encoder.preprocess, resize=(SMALLER_SIDE, SMALLER_SIDE), crop=SMALLER_SIDE)


def shallower(encoder):
    network = encoder.network = encoder.lean_network()
    network.blocks.blocks[-SKIPPED_BLOCKS:] = [lambda tokens, kept: tokens] * SKIPPED_BLOCKS


def merging(encoder):
    network = encoder.network = encoder.lean_network()
    layers = network.blocks.blocks
    layers[-MERGING_BLOCKS:] = [partial(on_merged_tokens, block) for block in layers[-MERGING_BLOCKS:]]


def on_merged_tokens(block, tokens, kept):
    """A quarter of the (B, N, W) tokens each take the change of a similar one (after Bolya et al., 2023)."""
    changed = []
    for own in tokens:
        likeness, partners = (F.normalize(own[0::2]) @ F.normalize(own[1::2]).T).max(1)
        merged, places = likeness.topk(len(own) // 4).indices, torch.arange(len(own))
        places[2 * merged] = 2 * partners[merged] + 1
        _, places, sizes = places.unique(return_inverse=True, return_counts=True)
        fewer = own.new_zeros(len(sizes), own.shape[1]).index_add_(0, places, own) / sizes[:, None]
        changed.append(own + (block(fewer[None])[0] - fewer)[places])
    return torch.stack(changed)


# The network, by its position, and what becomes of it.
CHANGES = {
    f"DINOv2 at {SMALLER_SIDE} pixels": (0, smaller),
    f"DINOv2 without its last {SKIPPED_BLOCKS} blocks": (0, shallower),
    f"SigLIP with a quarter of its tokens merged in its last {MERGING_BLOCKS} blocks": (1, merging),
}


def changed(domains, position, change):
    """The sets with the views of one network made anew."""
    encoder = Backbone().encoders[position]
    encoder.variant = {"change": change.__name__}  # It keeps these features apart in the cache.
    encoder.allows_int8 = False  # Only the plain blocks can be changed one by one.
    change(encoder)
    for domain, new in zip(domains, load_domains(copies=False, backbone=Backbone([encoder])), strict=True):
        parts = list(domain.rows.features.split([sum(widths_of(one.views)) for one in Backbone().encoders], 1))
        parts[position] = new.rows.features
        yield replace(domain, rows=replace(domain.rows, features=torch.cat(parts, 1)))


def siglip_alone(domain):
    views = tuple(view for view in domain.rows.views if view.family == "siglip")
    features = domain.rows.features[:, -sum(widths_of(views)) :]
    return replace(domain, rows=replace(domain.rows, features=features, known_views=views))


def accuracies(domains, draws):
    """(sets, conditions, with names and without)."""

    def one(domain, counts, seed):
        draw = domain.draw(counts, seed)
        shots, queries = domain.rows.take(draw.support), domain.rows.take(draw.queries)
        heads = (Auto().fit(own) for own in (shots, replace(shots, name_vectors={})))
        targets = domain.rows.labels[draw.queries]
        return [accuracy(head.scores(queries.features).argmax(1), targets, shots.counts) for head in heads]

    cells = [[[one(own, counts, seed) for seed in range(draws)] for counts in CONDITIONS.values()] for own in domains]
    return np.mean(cells, 2)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--draws", type=int, default=10)
    draws, domains = parser.parse_args().draws, load_domains(copies=False)
    variants = {"No DINOv2": map(siglip_alone, domains)} | {
        name: changed(domains, *own) for name, own in CHANGES.items()
    }
    usual, rows = accuracies(domains, draws), []
    for name, variant in variants.items():
        gains = accuracies(variant, draws) - usual
        means = [f"{named:+.1f}, {unnamed:+.1f}" for named, unnamed in gains.mean(0)]
        rows.append([name, *means, f"{gains[..., 0].mean(1).min():+.1f}"])
    header = ["change", *CONDITIONS, "worst set, with names"]
    print_table(Table("", "The change in accuracy, with names and without", header, rows))


if __name__ == "__main__":
    main()
